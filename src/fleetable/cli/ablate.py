"""`fleetable ablate` shortens a system prompt."""

import typer

from fleetable.cli.shared import output
from fleetable.cli.shared.options import Json, Margin, StudyPath

app = typer.Typer()


@app.command()
def ablate(study: StudyPath, margin: Margin = None, as_json: Json = False) -> None:
    """Find the sections of the system prompt that can go, and confirm the shorter prompt on the holdout."""
    from fleetable.apps.ablate.ablate import SHORTENED, ablate
    from fleetable.cli.shared.progress import showing_progress
    from fleetable.core.tasks import run_blocking
    from fleetable.study.analysis.words import estimate
    from fleetable.study.run.runner import RunOptions

    with showing_progress() as watch:
        found = run_blocking(ablate(study, margin, RunOptions(watch=watch)))
    holdout = found["holdout"]
    if as_json:
        output.say_json(found)
    else:
        rows = [
            [" ".join(s["text"].split())[:60], estimate(s), "removed" if s["removed"] else "kept"]
            for s in found["sections"]
        ]
        output.say_table("", ["section", "difference without it [95%]", "result"], rows)
        if holdout:
            output.say("arms/{}.yaml has {after:,} of {before:,} characters.".format(SHORTENED, **found["characters"]))
        output.say(
            f"On the holdout, {holdout['summary']}"
            if holdout
            else "No section can be shown to be safe to remove. More items would tell more.",
            "bold",
        )
    raise typer.Exit(1 if holdout and not holdout["passed"] else 0)
