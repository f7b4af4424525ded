"""`fleetable rescore` scores recorded trials again."""

import typer

from fleetable.cli.shared.comparison import run_and_report
from fleetable.cli.shared.options import ArmNames, Json, StudyPath

app = typer.Typer()


@app.command()
def rescore(study: StudyPath, arms: ArmNames = None, as_json: Json = False) -> None:
    """Score recorded trials with the study's present scorers. The agents' model is not called."""
    run_and_report(study, arms or [], as_json, score_only=True)
