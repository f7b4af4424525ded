"""This page shows the study's verdicts, and what bears on them."""

import numpy as np

from fleetable.servers.viewer import charts
from fleetable.servers.viewer.diffs import word_diff
from fleetable.servers.viewer.snapshot import Snapshot
from fleetable.servers.viewer.visit import Content, NotFound, Page, Visit


def page(visit: Visit) -> Page:
    snapshot = visit.snapshot
    comparison = snapshot.comparison
    arms = comparison.arms
    return Page(
        "study",
        {
            "axis": charts.difference_axis(comparison),
            "scatter": charts.score_against_cost(comparison),
            "moved": {name: _moved(snapshot, name) for name in snapshot.evidence.baselines},
            "diffs": {name: {key: word_diff(*pair) for key, pair in arm.changes.items()} for name, arm in arms.items()},
            "done": sum(arm.trials for arm in arms.values()),
            "planned": sum(arm.trials + arm.pending for arm in arms.values()),
        },
    )


def plot(visit: Visit) -> Content:
    name = visit.choice("name", visit.snapshot.plots)
    if not name:
        raise NotFound("Name a plot.")
    return Content(visit.snapshot.plots[name], "image/svg+xml")


def _moved(snapshot: Snapshot, arm: str) -> dict[str, int]:
    metric = snapshot.evidence.metric
    gains = metric.differences(arm) * (1 if metric.higher_is_better else -1)
    return {"better": int(np.sum(gains > 0)), "worse": int(np.sum(gains < 0)), "same": int(np.sum(gains == 0))}
