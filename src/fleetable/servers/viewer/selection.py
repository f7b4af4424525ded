"""A page's address selects items by filters, and puts them in an order."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fleetable.core.errors import InputError
from fleetable.core.outcomes import BLAME
from fleetable.servers.viewer.search.searches import by_detector
from fleetable.servers.viewer.snapshot import NO_SCORE, SUSPENDED, UNDER_WAY, Mask
from fleetable.servers.viewer.visit import Visit
from fleetable.stats.means import Floats

KEYS = ("q", "arm", "change", "outcome", "flag", "detector", "scorer", "min", "max", "sort")
CHANGES = {"better": np.greater, "worse": np.less, "same": np.equal, "different": np.not_equal}
SORTS = {
    "disagreement": "Most disagreement",
    "lowest": "Lowest score",
    "highest": "Highest score",
    "tokens": "Most tokens",
    "seconds": "Slowest",
    "order": "Order of the run",
}
MAX_QUERY = 500


class Selection:
    """An item is chosen if one of its trials meets every filter. With an `arm`, only that arm's trials count."""

    def __init__(self, visit: Visit) -> None:
        self._visit = visit
        self._snapshot = visit.snapshot
        evidence = visit.snapshot.evidence
        self.filters = {key: visit.text(key) for key in KEYS if visit.text(key)}
        self.arm = visit.choice("arm", evidence.results)
        self.scorer = visit.choice("scorer", evidence.scores, evidence.design.metric.label)
        self.measure = evidence.scores[self.scorer]
        self.tested = [self.arm] if self.arm else list(evidence.results)
        base = evidence.baselines.get(self.arm)
        self.columns = [base, self.arm] if base else list(evidence.results)
        text = visit.text("q")
        if len(text) > MAX_QUERY:
            raise InputError(f"A search takes up to {MAX_QUERY} characters.")
        searches = visit.study.searches
        asked = [(searches.by_text, text), (by_detector, visit.choice("detector", visit.snapshot.layout.detectors))]
        self.searches = [searches.of(visit.snapshot, scan, what) for scan, what in asked if what]
        self.is_partial = any(search.is_first and not search.done.is_set() for search in self.searches)
        self.is_behind = any(s.snapshot is not visit.snapshot or not s.done.is_set() for s in self.searches)

    def gains(self, arm: str) -> Floats:
        """Say for each item how much better this arm did than its baseline, if the item counts for the verdict."""
        measure = self.measure
        if arm not in measure.baselines:
            return np.full(len(measure.means[arm]), np.nan)
        return measure.gains(arm)

    @cached_property
    def rows(self) -> NDArray[np.intp]:
        chosen = np.flatnonzero(np.any([cells.any(axis=1) for cells in self.matches.values()], axis=0))
        keys = [np.nan_to_num(-key[chosen], nan=np.inf) for key in self._sort_keys()]
        return chosen[np.lexsort(keys[::-1])] if keys else chosen

    @cached_property
    def matches(self) -> dict[str, Mask]:
        visit, snapshot = self._visit, self._snapshot
        found = {arm: np.ones(snapshot.layout.shape, bool) for arm in self.tested}
        outcome = visit.choice("outcome", [*BLAME, "agent", "stack", "harness", UNDER_WAY, SUSPENDED])
        wanted = [
            groups.get(name)
            for name, groups in ((outcome, snapshot.outcomes), (visit.text("flag"), snapshot.flags))
            if name
        ]
        wanted += [search.cells() for search in self.searches]
        change = visit.choice("change", CHANGES)
        for arm, cells in found.items():
            for group in wanted:
                cells &= group[arm] if group else False
            cells &= self._has_wanted_score(arm)
            if change:
                gains = self.gains(arm)
                cells &= (CHANGES[change](gains, 0) & ~np.isnan(gains))[:, None]
        return found

    def _has_wanted_score(self, arm: str) -> Mask:
        visit, values = self._visit, self.measure.values[arm]
        if visit.text("flag") == NO_SCORE and visit.text("scorer"):
            return np.isnan(values)
        low, high = visit.number("min"), visit.number("max")
        if low is None and high is None:
            return np.ones(values.shape, bool)
        return (values >= (-np.inf if low is None else low)) & (values <= (np.inf if high is None else high))

    def _sort_keys(self) -> list[Floats]:
        """Return the keys by which rows are sorted, with the largest values first."""
        sort = self._visit.choice("sort", SORTS, "disagreement")
        measure = self.measure
        if sort == "disagreement":  # between arms, and then between any two trials
            means = np.stack([measure.means[arm] for arm in self.columns], axis=1)
            return [_spread(means), _spread(np.hstack([measure.values[arm] for arm in self.columns]))]
        if sort in ("lowest", "highest"):
            sign = 1 if sort == "highest" else -1
            return [np.fmax.reduce([sign * measure.means[arm] for arm in self.tested])]
        if sort == "order":
            return []
        results = self._snapshot.evidence.results
        return [np.fmax.reduce(np.hstack([results[arm].costs[sort] for arm in self.tested]), axis=1)]


def _spread(values: Floats) -> Floats:
    return np.fmax.reduce(values, axis=1) - np.fmin.reduce(values, axis=1)
