"""`fleetable show` prints one trial."""

from typing import TYPE_CHECKING, Annotated

import typer

from fleetable.cli.shared import output
from fleetable.cli.shared.options import Json, StudyPath

if TYPE_CHECKING:
    pass

app = typer.Typer()


@app.command()
def show(
    study: StudyPath,
    arm: Annotated[str, typer.Argument(metavar="ARM")],
    item: Annotated[str, typer.Argument(metavar="ITEM", help="An item's id, or the start of one.")],
    epoch: Annotated[int, typer.Option(metavar="N", min=0, help="Counted from 0.")] = 0,
    as_json: Json = False,
) -> None:
    """Print a trial's transcript."""
    from fleetable.cli.shared import transcript
    from fleetable.study.io import show
    from fleetable.study.spec.design import Design

    shown = show.show(Design(study, [arm]), arm, item, epoch)
    output.say_json(transcript.as_data(shown)) if as_json else transcript.say(shown)
