"""`fleetable rescore` scores recorded trials again."""

from pathlib import Path

import typer

from fleetable.cli.shared import waiting
from fleetable.cli.shared.comparison import run_and_report, say_comparison
from fleetable.cli.shared.options import ArmNames, Json, StudyPath
from fleetable.cli.shared.versions import Against, Version
from fleetable.core.errors import InputError

app = typer.Typer()


@app.command()
def rescore(
    study: StudyPath, arms: ArmNames = None, against: Against = None, version: Version = None, as_json: Json = False
) -> None:
    """Score recorded trials with the study's present scorers. The agents' model is not called."""
    if against is None and version is None:
        run_and_report(study, arms or [], as_json, score_only=True)
    elif arms:
        raise InputError("--against takes every arm that both versions have. Name no arms.")
    else:
        _rescore_versions(study, against, version, as_json)


def _rescore_versions(study: Path, against: str | None, version: str | None, as_json: bool) -> None:
    from fleetable.cli.shared.progress import showing_progress
    from fleetable.report.comparison import compare
    from fleetable.study.run import runner
    from fleetable.study.spec.design import Design
    from fleetable.study.spec.earlier.versions import across_versions

    design = across_versions(Design.load(study), against, version)
    with showing_progress() as watch:
        waiting.work(runner.run(design, design.select([]), runner.RunOptions(score_only=True, watch=watch)), as_json)
    say_comparison(compare(design), as_json)
