"""`fleetable import` makes a study of existing results."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from fleetable.cli.shared.comparison import run_and_report
from fleetable.cli.shared.options import Encoding, Json

app = typer.Typer()


@app.command("import")
def import_(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new folder for the study.")],
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...", help="Inspect logs or tables. Each is an arm, unless it has a column of arms."
        ),
    ],
    control: Annotated[
        str | None, typer.Option(metavar="ARM", help="By default the one named control, or else the first.")
    ] = None,
    score: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="The metric, and then any others. By default score.")
    ] = None,
    item: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="What pairs the arms. By default item, or id.")
    ] = None,
    arm: Annotated[str, typer.Option(metavar="COLUMN", help="The column that names the arm.")] = "arm",
    cluster: Annotated[str | None, typer.Option(metavar="COLUMN", help="For items that are not independent.")] = None,
    better: Annotated[Literal["higher", "lower"], typer.Option(help="Which scores are.")] = "higher",
    encoding: Encoding = None,
    as_json: Json = False,
) -> None:
    """Make a study of results that you already have, and give the verdict."""
    from fleetable.study.io.importing.convert import import_results
    from fleetable.study.io.importing.tables import Columns

    import_results(
        folder, files, Columns(score or ["score"], item, arm, cluster, encoding), control=control, better=better
    )
    run_and_report(folder, [], as_json)
