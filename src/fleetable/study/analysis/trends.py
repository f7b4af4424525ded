"""Whether the metric rises or falls along a sweep.

Each item gets the least-squares slope of its scores over the levels' ranks, and the test is of those slopes' mean.
Ranks suit levels such as 1, 4 and 16 as well as evenly spaced ones.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fleetable.study.analysis.evidence import Evidence
from fleetable.study.analysis.factors import combined_contrast
from fleetable.study.analysis.measure import Measure
from fleetable.study.analysis.records import Contrast, Sweeps, Trend


def trends(evidence: Evidence, sweeps: Sweeps) -> list[Trend]:
    """Test each line of each sweep. These tests are a family of their own, and have no margin."""
    lines = [(key, label, line) for key, own in sweeps.items() for label, line in own.items()]
    metric = replace(evidence.metric, family=len(lines), margin=None)
    return [Trend(key=key, line=label, **_slope(metric, [name for _, name in line])) for key, label, line in lines]


def _slope(metric: Measure, arms: Sequence[str]) -> Contrast:
    """A slope is a multiple of the difference between weighted means of the upper and the lower levels.

    Those means stay within the metric's scale, so missing trials are bounded as they are for any two arms.
    """
    weights = np.arange(len(arms)) - (len(arms) - 1) / 2
    scores = np.array([metric.means[name] for name in arms])
    upper, lower = (np.average(scores[side], axis=0, weights=abs(weights[side])) for side in (weights > 0, weights < 0))
    contrast = combined_contrast(metric, upper, lower, [(name, arms[0]) for name in arms[1:]], arms[0])
    factor = float(abs(weights).sum() / 2 / (weights @ weights))
    for figure in ("diff", "se", "low", "high"):
        if contrast[figure] is not None:
            contrast[figure] *= factor
    return contrast
