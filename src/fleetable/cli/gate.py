"""`fleetable gate` passes or fails an arm, for use in CI."""

from pathlib import Path
from typing import Annotated

import typer

from fleetable.cli.shared import output
from fleetable.cli.shared.options import (
    Json,
    Margin,
    StudyPath,
)

app = typer.Typer()


@app.command()
def gate(
    study: StudyPath,
    arm: Annotated[str, typer.Argument(metavar="ARM")],
    margin: Margin = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write JUnit XML.")] = None,
    markdown: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a Markdown summary.")] = None,
    as_json: Json = False,
) -> None:
    """Exit 0 only if the interval rules out a loss beyond the margin. Missing trials count against the arm."""
    from fleetable.core.files import write_whole
    from fleetable.study.analysis import gate
    from fleetable.study.analysis.compare import Analysis
    from fleetable.study.spec.design import Design

    result = gate.gate(Analysis(Design(study, [arm])), arm, margin)
    output.say_json(result) if as_json else output.say(result["summary"], "green" if result["passed"] else "red")
    for path, form in ((junit, gate.junit), (markdown, gate.markdown)):
        if path:
            write_whole(path, form(result))
    raise typer.Exit(0 if result["passed"] else 1)
