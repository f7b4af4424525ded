"""`fleetable compare` gives a study's verdict."""

import os
from typing import Annotated

import typer

from fleetable.cli.shared.comparison import say_comparison
from fleetable.cli.shared.options import Holdout, Json, StudyPath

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
    holdout: Holdout = False,
    as_json: Json = False,
) -> None:
    """Give each arm's paired difference from the control, and the verdict."""
    # Nothing here gains from threads, and OpenBLAS would keep one for each core spinning while numpy loads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from fleetable.report.comparison import compare
    from fleetable.study.spec.design import Design

    say_comparison(compare(Design.load(study, holdout=holdout), by, k or ()), as_json)
