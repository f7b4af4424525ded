"""`fleetable tell` sends a message to a running swarm or research."""

from pathlib import Path
from typing import Annotated

import typer

from fleetable.cli.shared import output

app = typer.Typer()


@app.command()
def tell(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="Send it to the job that printed this folder.")],
    text: Annotated[str, typer.Argument(metavar="MESSAGE", help="Each agent reads this before its next turn.")],
) -> None:
    """Send a message to a running swarm or research."""
    from fleetable.study.run import steering
    from fleetable.study.spec.design import Design

    steering.tell(Design.load(folder), text)
    output.note("Sent. Each agent reads it before its next turn.")
