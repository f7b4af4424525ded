"""`fleetable import` makes a study of existing results."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from fleetable.cli.shared.comparison import run_and_report
from fleetable.cli.shared.options import Encoding, Json

app = typer.Typer()


@app.command("import")
def import_(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Write the study to this new folder.")],
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...",
            help="Read these tables, or results of Inspect, promptfoo or lm-evaluation-harness. Each holds one arm or more.",
        ),
    ],
    control: Annotated[
        str | None,
        typer.Option(
            metavar="ARM", help="Make this arm the control. The default is the one named control, or else the first."
        ),
    ] = None,
    score: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN", help="Read a score from this column. The first is the metric. A table's default is score."
        ),
    ] = None,
    item: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="Pair the arms by this column. The default is item, or else id."),
    ] = None,
    arm: Annotated[str, typer.Option(metavar="COLUMN", help="Read the arm's name from this column.")] = "arm",
    cluster: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Group items that are not independent by this column.")
    ] = None,
    better: Annotated[
        Literal["higher", "lower"], typer.Option(help="Say whether higher or lower scores are better.")
    ] = "higher",
    encoding: Encoding = None,
    as_json: Json = False,
) -> None:
    """Make a study of results that you already have, and give the verdict."""
    from fleetable.study.io.importing.convert import import_results
    from fleetable.study.io.importing.tables import Columns

    import_results(folder, files, Columns(score or (), item, arm, cluster, encoding), control=control, better=better)
    run_and_report(folder, [], as_json)
