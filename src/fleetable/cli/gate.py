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
from fleetable.cli.shared.threats import Allow

app = typer.Typer()


@app.command()
def gate(
    study: StudyPath,
    arm: Annotated[str, typer.Argument(metavar="ARM", help="Test this arm against its baseline.")],
    margin: Margin = None,
    allow: Allow = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write JUnit XML to this file.")] = None,
    markdown: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a Markdown summary to this file.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Exit 0 only if the interval rules out a loss beyond the margin, and no threat could overturn that.

    Missing trials count against the arm.
    """
    from fleetable.core.files import write_whole
    from fleetable.report import gate
    from fleetable.study.analysis.evidence import Evidence
    from fleetable.study.spec.design import Design

    result = gate.gate(Evidence(Design.load(study, [arm])), arm, margin, allow or ())
    if as_json:
        output.say_json(result)
    else:
        output.say(result.summary, "green" if result.passed else "red")
    if junit:
        write_whole(junit, gate.junit(result))
    if markdown:
        write_whole(markdown, gate.markdown(result))
    raise typer.Exit(0 if result.passed else 1)
