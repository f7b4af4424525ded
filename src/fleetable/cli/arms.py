"""`fleetable arms` writes arm files."""

from pathlib import Path
from typing import Annotated

import typer

from fleetable.cli.shared import output
from fleetable.cli.shared.options import Json
from fleetable.core.errors import InputError

app = typer.Typer(name="arms", no_args_is_help=True, help="Write arm files.")


@app.command()
def sweep(
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="[STUDY] KEY=A,B,C...",
            help="Write an arm for each combination of these values. The default study is this folder.",
        ),
    ],
    start: Annotated[
        str | None, typer.Option("--from", metavar="ARM", help="Also change what this arm changes.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Write an arm for each value of a key, as in fleet.n=1,4,16."""
    from fleetable.study.spec.sweep import sweep

    paths = [word for word in words if "=" not in word or Path(word[:200]).exists()]
    if len(paths) > 1:
        raise InputError(f"`{paths[1]}` should be KEY=A,B,C, with no spaces outside quotes.")
    study = Path(*paths)
    files = sweep(study, [word for word in words if word not in paths], start)
    if as_json:
        output.say_json({"arms": {name: str(file) for name, file in files.items()}})
        return
    output.say("\n".join([*map(str, files.values()), f"Next: fleetable run {study}"]))
