"""A study's report: its verdicts, plots and tables, and the items on which the arms differ most."""

import io
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

from sqlalchemy import Connection

from fleetable.core.files import write_whole
from fleetable.core.images import Image
from fleetable.report.comparison import other_warnings
from fleetable.report.examples import Example, example, gains_and_losses
from fleetable.report.methods import paragraph
from fleetable.report.tables import tables
from fleetable.report.writer import Draw, ReportFiles
from fleetable.study.analysis.evidence import Evidence
from fleetable.study.analysis.records import Comparison
from fleetable.study.spec.reading import reading

EXAMPLES = 4
"""The page shows this many items in each direction, for each arm."""
THUMBNAIL_SIDE = 480

_FILES = ReportFiles(page="index.html", data="compare.json", package="fleetable.report", template="report.html")


def write_report(evidence: Evidence, comparison: Comparison) -> Path:
    """Write the study's `report` folder, and return its page."""
    with reading(evidence.design) as connection:
        examples = {name: list(_largest_differences(evidence, name, connection)) for name in evidence.baselines}
    methods = paragraph(evidence, comparison)
    write_whole(_folder(evidence) / "methods.txt", f"{methods}\n")
    return _FILES.write(
        _folder(evidence),
        comparison,
        study_plots(evidence, comparison),
        study=comparison,
        warnings=other_warnings(comparison),
        tables=list(tables(comparison)),
        examples=examples,
        thumbnail=_thumbnail,
        methods=methods,
        code=sorted({str(code) for results in evidence.results.values() for code in results.code}),
    )


def update_report(evidence: Evidence, comparison: Comparison) -> Path:
    """Write the report unless it already shows this comparison, since drawing takes seconds."""
    folder = _folder(evidence)
    if _FILES.is_current(folder, comparison) and (folder / "effect.png").is_file():
        return folder / _FILES.page
    return write_report(evidence, comparison)


def study_plots(evidence: Evidence, comparison: Comparison) -> dict[str, Draw]:
    from fleetable.report import plots
    from fleetable.report.world import world_plot

    world = cache(partial(world_plot, evidence, comparison))
    return {
        "world": world,
        "effect": partial(plots.effect, comparison),
        "cost": partial(plots.cost, comparison),
        "sweep": partial(plots.sweep, comparison),
        "curves": lambda: None if world() else plots.curves(comparison),  # a world's own plot shows its curves
    }


def _folder(evidence: Evidence) -> Path:
    return evidence.design.file.path.parent / "report"


def _largest_differences(evidence: Evidence, name: str, connection: Connection) -> Iterator[Example]:
    gains, losses = gains_and_losses(evidence, name)
    yield from (example(evidence, name, row, connection, is_gain=True) for row in gains[:EXAMPLES])
    yield from (example(evidence, name, row, connection, is_gain=False) for row in losses[:EXAMPLES])


def _thumbnail(image: Image) -> str:
    """A small copy as a data URL, since the page is one file that people send around."""
    import PIL.Image

    try:
        with PIL.Image.open(io.BytesIO(image.data)) as picture:
            picture.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
            return Image.of(picture).data_url()
    except OSError:  # A file that is damaged past its header is left to the browser.
        return image.data_url()
