"""`fleetable copy` moves a journal to another store."""

from typing import Annotated

import typer

from fleetable.cli.shared import output
from fleetable.cli.shared.options import Json, StudyPath

app = typer.Typer()


@app.command()
def copy(
    study: StudyPath,
    to: Annotated[
        str, typer.Option(metavar="URL", help="Copy to this store: postgresql://user@host/database, or sqlite.")
    ],
    as_json: Json = False,
) -> None:
    """Copy a study's journal to another store, and use that one from now on."""
    from fleetable.core.folder import Folder
    from fleetable.journal.copying import copy_journal
    from fleetable.study.spec.design import find_study

    rows = copy_journal(Folder(find_study(study).parent.absolute()).state, to)
    if as_json:
        output.say_json(rows)
    else:
        output.say(f"Copied {rows['trials']:,} trials and {rows['steps']:,} steps. The original stays.")
