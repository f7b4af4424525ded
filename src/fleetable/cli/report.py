"""`fleetable report` writes a study's page and plots."""

import typer

from fleetable.cli.shared import output
from fleetable.cli.shared.options import Json, StudyPath

app = typer.Typer()


@app.command()
def report(study: StudyPath, as_json: Json = False) -> None:
    """Write the plots and a self-contained page."""
    from fleetable.report.comparison import comparison_of
    from fleetable.report.study import write_report
    from fleetable.study.analysis.evidence import Evidence
    from fleetable.study.spec.design import Design

    evidence = Evidence(Design.load(study))
    page = write_report(evidence, comparison_of(evidence))
    if as_json:
        output.say_json({"page": str(page)})
    else:
        output.say(str(page))
