"""`fleetable schema` gives the JSON Schema of the settings files."""

from pathlib import Path
from typing import Annotated

import typer

from fleetable.cli.shared import output
from fleetable.core.errors import InputError, suggest

app = typer.Typer()

FILES = ("study", "arm", "funnel", "coworker")


@app.command()
def schema(
    file: Annotated[
        str | None,
        typer.Argument(metavar="[FILE]", help="Describe a study, arm, funnel or coworker file. The default is study."),
    ] = None,
    write: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the schemas of this folder's files to its .schemas/.")
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="List the files that --write wrote, as one JSON value.")
    ] = False,
) -> None:
    """Print the JSON Schema of a settings file, for editors."""
    if file and write:
        raise InputError("--write finds out which schemas the folder needs. Leave out the name.")
    if file and file not in FILES:
        raise InputError(f"There is no schema `{file}`. {suggest(file, FILES)}")
    from fleetable.apps.schema.files import file_schema, write_schemas

    if write is None:
        output.say_json(file_schema(file or "study"))
        return
    written = write_schemas(write)
    if not written:
        raise InputError("this is no folder with a study.yaml, funnel.yaml or coworker.yaml.", write)
    if as_json:
        output.say_json({"files": list(map(str, written))})
    else:
        output.say(f"Wrote {', '.join(map(str, written))}.")
