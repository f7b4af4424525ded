"""The report's folder."""

import base64
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from fleetable.core.files import write_whole
from fleetable.core.items import cell_text
from fleetable.core.messages import as_task
from fleetable.core.prompts import clip
from fleetable.journal.records import read_trial
from fleetable.report import plots
from fleetable.report.frame import page_template
from fleetable.report.tables import tables
from fleetable.report.world import world_plot
from fleetable.study.analysis import words
from fleetable.study.analysis.compare import Analysis
from fleetable.study.run.plan import reading
from fleetable.study.spec.data.prompts import opening

EXAMPLES = 4
"""In each direction, for each arm."""
EXCERPT = 1500


def write_report(analysis: Analysis) -> Path:
    """Writes the page, its plots and the comparison as JSON. Returns the page."""
    folder, comparison = analysis.design.file.path.parent / "report", analysis.comparison
    images = {}
    for name, draw in {"world": partial(world_plot, analysis), **plots.PLOTS}.items():
        files = None if name == "curves" and "world" in images else plots.render(draw, comparison)  # it shows the same
        for kind in ("png", "svg"):
            if files:
                write_whole(folder / f"{name}.{kind}", files[kind])
            else:
                (folder / f"{name}.{kind}").unlink(missing_ok=True)
        if files:
            images[name] = base64.b64encode(files["svg"]).decode()
    examples = {name: list(_largest_differences(analysis, name, base)) for name, base in analysis.baselines.items()}
    values = {
        "study": comparison,
        "tables": list(tables(comparison)),
        "images": images,
        "examples": examples,
        "words": words,
    }
    write_whole(folder / "compare.json", msgspec.json.format(msgspec.json.encode(dict(comparison))))
    write_whole(folder / "index.html", page_template(__package__, "report.html").render(values))
    return folder / "index.html"


def _largest_differences(analysis: Analysis, name: str, base: str) -> Iterator[dict[str, Any]]:
    design, metric = analysis.design, analysis.metric
    diffs = np.nan_to_num(metric.means[name] - metric.means[base])
    order = np.argsort(diffs, kind="stable")
    chosen = [int(i) for i in order[::-1][:EXAMPLES] if diffs[i] > 0] + [
        int(i) for i in order[:EXAMPLES] if diffs[i] < 0
    ]
    with reading(design) as connection:
        for index in chosen:
            item, sides = design.items[index], []
            for arm in (base, name):
                epoch = int(np.nanargmin(abs(metric.values[arm][index] - metric.means[arm][index])))  # its most typical
                record = read_trial(connection, design.trial_id(design.arms[arm], item, epoch))
                sides.append(
                    {
                        "arm": arm,
                        "score": metric.means[arm][index],
                        "output": clip(record.output, EXCERPT) if record else "",
                    }
                )
            asked = opening(design.settings.dataset, item.row)
            yield {
                "id": item.id,
                "gain": (diffs[index] > 0) == metric.higher_is_better,
                "input": clip(as_task(asked), EXCERPT),
                "target": clip(cell_text(item.target), 400),
                "sides": sides,
            }
