"""`fleetable compare` gives the verdict of a study, of two of its versions, or of several studies."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from fleetable.cli.shared import output
from fleetable.cli.shared.comparison import say_comparison
from fleetable.cli.shared.options import Holdout, Json
from fleetable.cli.shared.versions import Against, Version
from fleetable.core.errors import InputError

if TYPE_CHECKING:
    from fleetable.report.overview import Studies
    from fleetable.study.analysis.records import Comparison

app = typer.Typer()


@app.command()
def compare(
    study: Annotated[
        list[Path], typer.Argument(metavar="STUDY...", help="Use the study in this folder. Several make one table.")
    ],
    by: Annotated[
        str | None,
        typer.Option(
            metavar="KEY",
            help="Split into subgroups by this column or expression, or test the interaction of this key that arms vary.",
        ),
    ] = None,
    k: Annotated[
        list[int] | None,
        typer.Option("--k", metavar="K", help="Give pass@k and pass^k for this k. Repeat it for more."),
    ] = None,
    against: Against = None,
    version: Version = None,
    format: Annotated[
        Literal["text", "markdown", "latex"], typer.Option(help="Print the tables in this form.")
    ] = "text",
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw a forest plot in this .png, .svg or .pdf file.")
    ] = None,
    holdout: Holdout = False,
    as_json: Json = False,
) -> None:
    """Give each arm's paired difference from the control, and the verdict."""
    # Nothing here gains from threads, and OpenBLAS would keep one for each core spinning while numpy loads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from fleetable.report.comparison import compare
    from fleetable.study.spec.design import Design
    from fleetable.study.spec.earlier.versions import across_versions

    if as_json and format != "text":
        raise InputError("Give either --json or --format.")
    if len(study) > 1 and (by or k or against):
        raise InputError("--by, --k and --against are for one study at a time.")
    designs = {name: Design.load(path, holdout=holdout) for name, path in _named(study).items()}
    found = {name: compare(across_versions(design, against, version), by, k or ()) for name, design in designs.items()}
    if len(study) > 1:
        _say_several(found, format, as_json)
    else:
        _say_one(next(iter(found.values())), format, as_json)
    if plot:
        from fleetable.report.forest import write_forest

        write_forest(found, plot)
        output.note(f"Plot: {plot}")


def _named(paths: list[Path]) -> dict[str, Path]:
    """Each study by its folder's name, or by its whole path where two names are the same."""
    from fleetable.study.spec.design import find_study

    names = [find_study(path).resolve().parent.name for path in paths]
    return {name if names.count(name) == 1 else str(path): path for name, path in zip(names, paths, strict=True)}


def _say_one(comparison: "Comparison", format: str, as_json: bool) -> None:
    from fleetable.report import latex, markdown

    if format == "text":
        say_comparison(comparison, as_json)
    else:
        output.stdout().write((latex if format == "latex" else markdown).comparison(comparison))


def _say_several(studies: "Studies", format: str, as_json: bool) -> None:
    from fleetable.report import overview

    if as_json:
        output.say_json({"studies": studies})
    elif format == "text":
        output.say_table(*overview.table(studies))
        output.say("\n".join([*overview.sentences(studies), overview.NOTE]))
    else:
        output.stdout().write(overview.as_latex(studies) if format == "latex" else overview.as_markdown(studies))
