"""An arm against its baseline, read in the planned order, so that stopping early leaves the error rates whole."""

import numpy as np

from fleetable.stats.means import ALPHA, Floats, Interval, Labels, Mask, item_means
from fleetable.stats.paired import Difference
from fleetable.stats.sequential import ConfidenceSequence
from fleetable.stats.verdicts import Verdict, decide


def rows_by_unit(units: Labels) -> list[Labels]:
    """The rows of each unit's items, in the planned order."""
    order = np.argsort(units, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(units[order])) + 1)


class SequentialTest:
    def __init__(self, units: Labels, scale: Interval, family: int, *, bold: bool = False) -> None:
        """`units` gives each item's place in the plan, and `family` is the number of arms that share alpha."""
        self._units = rows_by_unit(units)
        self._family = max(1, family)
        self._next_unit = 0
        largest_unit = max(map(len, self._units))
        self._sequence = ConfidenceSequence(scale[1] - scale[0], ALPHA / self._family, largest_unit, bold=bold)

    def advance(self, arm: Floats, baseline: Floats, arm_ended: Mask, baseline_ended: Mask) -> None:
        """Take in whole units, up to the first that is unfinished: quick trials may be unlike slow ones."""
        while self._next_unit < len(self._units):
            rows = self._units[self._next_unit]
            if not (arm_ended[rows].all() and baseline_ended[rows].all()):
                return
            self._next_unit += 1
            diffs = item_means(arm[rows]) - item_means(baseline[rows])
            if pairs := int((~np.isnan(diffs)).sum()):
                self._sequence.add(float(np.nansum(diffs)), pairs)

    def difference(self) -> Difference:
        sequence = self._sequence
        if not sequence.items:
            return Difference(0, method="sequential")
        return Difference(sequence.items, sequence.mean, None, sequence.interval, sequence.p, "sequential")

    @property
    def p_adjusted(self) -> float | None:
        return min(1.0, self._sequence.p * self._family) if self._sequence.items else None

    def verdict(self, higher_is_better: bool, margin: float | None) -> Verdict:
        interval = self.difference().interval
        return decide(interval, self.p_adjusted, higher_is_better=higher_is_better, margin=margin, strict=interval)
