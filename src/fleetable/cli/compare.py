"""`fleetable compare` gives a study's verdict."""

from typing import TYPE_CHECKING, Annotated

import typer

from fleetable.cli.shared.comparison import say_comparison
from fleetable.cli.shared.options import Holdout, Json, StudyPath

if TYPE_CHECKING:
    pass

app = typer.Typer()


@app.command()
def compare(
    study: StudyPath,
    by: Annotated[
        str | None,
        typer.Option(metavar="KEY", help="A column, for subgroups; or a key that arms vary, for its interaction."),
    ] = None,
    holdout: Holdout = False,
    as_json: Json = False,
) -> None:
    """Give each arm's paired difference from the control, and the verdict."""
    from fleetable.report.comparison import compare
    from fleetable.study.spec.design import Design

    say_comparison(compare(Design.load(study, holdout=holdout), by), as_json)
