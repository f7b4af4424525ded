"""`fleetable compare` gives a study's verdict."""

import os
from typing import Annotated, Literal

import typer

from fleetable.cli.shared import output
from fleetable.cli.shared.comparison import say_comparison
from fleetable.cli.shared.options import Holdout, Json, StudyPath
from fleetable.core.errors import InputError

app = typer.Typer()


@app.command()
def compare(
    study: StudyPath,
    by: Annotated[
        str | None,
        typer.Option(
            metavar="KEY",
            help="Split into subgroups by this column or expression, or test the interaction of this key that arms vary.",
        ),
    ] = None,
    k: Annotated[
        list[int] | None,
        typer.Option("--k", metavar="K", help="Give pass@k and pass^k for this k. Repeat it for more."),
    ] = None,
    format: Annotated[
        Literal["text", "markdown", "latex"], typer.Option(help="Print the tables in this form.")
    ] = "text",
    holdout: Holdout = False,
    as_json: Json = False,
) -> None:
    """Give each arm's paired difference from the control, and the verdict."""
    # Nothing here gains from threads, and OpenBLAS would keep one for each core spinning while numpy loads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from fleetable.report import latex, markdown
    from fleetable.report.comparison import compare
    from fleetable.study.spec.design import Design

    if as_json and format != "text":
        raise InputError("Give either --json or --format.")
    comparison = compare(Design.load(study, holdout=holdout), by, k or ())
    if format == "text":
        say_comparison(comparison, as_json)
    else:
        output.stdout().write((latex if format == "latex" else markdown).comparison(comparison))
