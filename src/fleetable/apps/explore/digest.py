"""All that an exploration tried, for a person to read."""

import json
import textwrap

from fleetable.apps.explore.results import Explored, Tried
from fleetable.report.numbers import money


def verdict(found: Explored) -> str:
    if not found.holdout:
        return "No arm that stayed to the end did better than the control, so the holdout was not used."
    opening = "Confirmed" if found.confirmed else "Not confirmed"
    return f"{opening} on the holdout (look {found.holdout['looks']}): {found.holdout['summary']}"


def as_markdown(found: Explored) -> str:
    overview = (
        f"{found.explorer} made {len(found.tried)} attempts, and {found.ended}. "
        f"That took {found.spent['tokens']:,} tokens, at a cost of {money(found.spent['usd'])}. "
        f"The figures below are from the {found.item_count:,} items that the agents could read, "
        f"so they flatter the best arm. There, {found.control}"
    )
    return "\n\n".join(["# Exploration", verdict(found), overview, *map(_section, found.tried)]) + "\n"


def _section(one: Tried) -> str:
    lines = [f"Found: {one.diagnosis}", f"Hypothesis: {one.hypothesis or 'none'}"]
    lines += [f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in one.changes.items()]
    lines += [f"Refused: {problem}" for problem in one.refusals]
    if one.error:
        lines.append(f"Failed: {one.error}")
    heading = f"## {one.number}. {one.arm or 'No arm'}: {one.state}"
    quoted = textwrap.indent("\n".join(lines), "    ")  # a model's text stays text
    return "\n\n".join([heading, one.summary or "Nothing ran.", quoted])
