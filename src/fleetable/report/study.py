"""A study's report: its verdicts, plots and tables, and the items on which the arms differ most."""

import io
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection

from fleetable.core.images import Image
from fleetable.core.items import cell_text
from fleetable.core.messages import as_task, images_in
from fleetable.core.prompts import clip
from fleetable.journal.records import read_trial
from fleetable.report.comparison import other_warnings
from fleetable.report.tables import tables
from fleetable.report.writer import Draw, ReportFiles
from fleetable.study.analysis.evidence import Evidence
from fleetable.study.analysis.records import Comparison
from fleetable.study.spec.data.prompts import opening
from fleetable.study.spec.reading import reading

EXAMPLES = 4
"""The page shows this many items in each direction, for each arm."""
EXCERPT = 1500
THUMBNAIL_SIDE = 480

_FILES = ReportFiles(page="index.html", data="compare.json", package="fleetable.report", template="report.html")


class _Answer(NamedTuple):
    arm: str
    score: float
    output: str


class _Example(NamedTuple):
    id: str
    is_gain: bool
    input: str
    thumbnails: list[str]
    target: str
    answers: list[_Answer]


def write_report(evidence: Evidence, comparison: Comparison) -> Path:
    """Write the study's `report` folder, and return its page."""
    with reading(evidence.design) as connection:
        examples = {name: list(_largest_differences(evidence, name, connection)) for name in evidence.baselines}
    return _FILES.write(
        _folder(evidence),
        comparison,
        study_plots(evidence, comparison),
        study=comparison,
        warnings=other_warnings(comparison),
        tables=list(tables(comparison)),
        examples=examples,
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


def _largest_differences(evidence: Evidence, name: str, connection: Connection) -> Iterator[_Example]:
    design, metric = evidence.design, evidence.metric
    diffs = np.nan_to_num(metric.differences(name))
    order = np.argsort(diffs, kind="stable")
    higher = [row for row in order[::-1][:EXAMPLES] if diffs[row] > 0]
    lower = [row for row in order[:EXAMPLES] if diffs[row] < 0]
    for row in map(int, higher + lower):
        item = design.items[row]
        task = opening(design.settings.dataset, item.row)
        yield _Example(
            id=item.id,
            is_gain=bool(diffs[row] > 0) == metric.higher_is_better,
            input=clip(as_task(task), EXCERPT),
            thumbnails=list(map(_thumbnail, images_in(task))),
            target=clip(cell_text(item.target), 400),
            answers=[_typical_answer(evidence, arm, row, connection) for arm in (evidence.baselines[name], name)],
        )


def _thumbnail(image: Image) -> str:
    """A small copy as a data URL, since the page is one file that people send around."""
    import PIL.Image

    try:
        with PIL.Image.open(io.BytesIO(image.data)) as picture:
            picture.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
            return Image.of(picture).data_url()
    except OSError:  # A file that is damaged past its header is left to the browser.
        return image.data_url()


def _typical_answer(evidence: Evidence, arm: str, row: int, connection: Connection) -> _Answer:
    """The arm's answer to an item, from the epoch whose score is nearest to the mean."""
    design, metric = evidence.design, evidence.metric
    score = float(metric.means[arm][row])
    epoch = int(np.nanargmin(abs(metric.values[arm][row] - score)))
    record = read_trial(connection, design.trial_id(design.arms[arm], design.items[row], epoch))
    return _Answer(arm, score, clip(record.output, EXCERPT) if record else "")
