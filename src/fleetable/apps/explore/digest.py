"""All that an exploration tried, for a person to read."""

import json
import textwrap
from typing import Any

from fleetable.report.numbers import money


def verdict(found: dict[str, Any]) -> str:
    if not (holdout := found["holdout"]):
        return "No arm that ran to its end did better than the control, so the holdout was not used."
    opening = "Confirmed" if found["confirmed"] else "Not confirmed"
    return f"{opening} on the holdout (look {holdout['looks']}): {holdout['summary']}"


def as_markdown(found: dict[str, Any]) -> str:
    spent = found["spent"]
    parts = [
        "# Exploration",
        verdict(found),
        f"{found['explorer']} made {len(found['tried'])} attempts, and {found['ended']}. That took {spent['tokens']:,} tokens, "
        f"at a cost of {money(spent['usd'])}. The figures below are from the {found['items']:,} items that the agents "
        f"could read, so they flatter the best arm. There, {found['control']}",
    ]
    for one in found["tried"]:
        lines = [f"Found: {one['diagnosis']}", f"Hypothesis: {one['hypothesis'] or 'none'}"]
        lines += [f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in one["changes"].items()]
        lines += [f"Refused: {problem}" for problem in one["refusals"]]
        lines += [f"Failed: {one['error']}"] if one["error"] else []
        parts += [f"## {one['number']}. {one['arm'] or 'No arm'}: {one['state']}", one["summary"] or "Nothing ran."]
        parts.append(textwrap.indent("\n".join(lines), "    "))  # a model's text stays text
    return "\n\n".join(parts) + "\n"
