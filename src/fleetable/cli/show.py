"""`fleetable show` prints one trial."""

from typing import Annotated

import typer

from fleetable.cli.shared import output
from fleetable.cli.shared.options import Json, StudyPath

app = typer.Typer()


@app.command()
def show(
    study: StudyPath,
    arm: Annotated[str, typer.Argument(metavar="ARM", help="Show a trial of this arm.")],
    item: Annotated[
        str, typer.Argument(metavar="ITEM", help="Show the item with this id, or whose id starts like this.")
    ],
    epoch: Annotated[int, typer.Option(metavar="N", min=0, help="Show this epoch. The first is 0.")] = 0,
    as_json: Json = False,
) -> None:
    """Print a trial's transcript."""
    from fleetable.cli.shared import transcript
    from fleetable.study.io import show
    from fleetable.study.spec.design import Design

    shown = show.show(Design.load(study, [arm]), arm, item, epoch)
    if as_json:
        output.say_json(transcript.as_data(shown))
    else:
        transcript.say(shown)
