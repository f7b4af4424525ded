"""`fleetable ablate` shortens a system prompt."""

from typing import Any

import typer

from fleetable.cli.shared import output
from fleetable.cli.shared.options import Json, Margin, StudyPath
from fleetable.cli.shared.threats import Allow

app = typer.Typer()


@app.command()
def ablate(study: StudyPath, margin: Margin = None, allow: Allow = None, as_json: Json = False) -> None:
    """Find the sections of the system prompt that can go, and confirm the shorter prompt on the holdout."""
    from fleetable.apps.ablate.ablate import ablate
    from fleetable.cli.shared.progress import showing_progress
    from fleetable.core.tasks import run_blocking
    from fleetable.study.run.runner import RunOptions

    with showing_progress() as watch:
        found = run_blocking(ablate(study, margin, RunOptions(watch=watch), allow or ()))
    threatened = [section for section in found["sections"] if section["ruled_out"] and section["blocked_by"]]
    if as_json:
        output.say_json(found)
    else:
        _say_ablation(found, threatened)
    raise typer.Exit(1 if threatened or (found["holdout"] and not found["holdout"].passed) else 0)


def _say_ablation(found: dict[str, Any], threatened: list[dict[str, Any]]) -> None:
    from fleetable.apps.ablate.ablate import SHORTENED
    from fleetable.report.numbers import estimate

    rows = []
    for section in found["sections"]:
        result = "removed" if section["removed"] else "kept"
        if section["blocked_by"]:
            result += f" (threat: {', '.join(section['blocked_by'])})"
        rows.append([" ".join(section["text"].split())[:60], estimate(section), result])
    output.say_table("", ["section", "difference without it [95%]", "result"], rows)
    for section in threatened:
        output.say(section["summary"], "yellow")
    if found["holdout"]:
        output.say("arms/{}.yaml has {after:,} of {before:,} characters.".format(SHORTENED, **found["characters"]))
        output.say(f"On the holdout, {found['holdout'].summary}", "bold")
    elif not threatened:
        output.say("No section can be shown to be safe to remove. More items would tell more.", "bold")
