"""`fleetable import` makes a study of existing results."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from fleetable.cli.shared import output
from fleetable.cli.shared.comparison import run_and_report, say_comparison
from fleetable.cli.shared.options import Encoding, Json
from fleetable.core.errors import InputError, describe

app = typer.Typer()


@app.command("import")
def import_(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Write the study to this new folder.")],
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...",
            help="Read a bundle, or these tables or results of Inspect, promptfoo or lm-evaluation-harness.",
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
    """Make a study of results that you already have, or of a bundle, and give the verdict."""
    from fleetable.study.io.bundle.opening import is_bundle
    from fleetable.study.io.importing.convert import import_results
    from fleetable.study.io.importing.tables import Columns

    if any(map(is_bundle, files)):
        if len(files) > 1 or control or score or item or cluster:
            raise InputError("A bundle is a whole study. Import it alone, and without options for tables.")
        _open_bundle(files[0], folder, as_json)
        return
    import_results(folder, files, Columns(score or (), item, arm, cluster, encoding), control=control, better=better)
    run_and_report(folder, [], as_json)


def _open_bundle(path: Path, folder: Path, as_json: bool) -> None:
    from fleetable.core.folder import Untrusted
    from fleetable.report.comparison import compare
    from fleetable.study.io.bundle.opening import open_bundle
    from fleetable.study.spec.design import Design

    manifest = open_bundle(path, folder)
    output.note(
        f"Opened {manifest.trials:,} trials that fleetable {manifest.fleetable} bundled. None of the study's code ran."
    )
    try:
        say_comparison(compare(Design.load(folder)), as_json)
    except Untrusted as error:
        output.note(f"The verdict can't be shown yet. {error}")
        if as_json:
            output.say_json(manifest)
    except (ValueError, LookupError, TypeError) as error:
        problem = f"its journal holds values that fleetable didn't write ({describe(error)})."
        raise InputError(f"{problem} Delete {folder}, and get the bundle again.", path) from None
    else:
        output.note(
            f"Read its files. `fleetable replay {folder}` then runs its code, and confirms each trial with no key."
        )
