"""A snapshot holds a study at one moment in arrays, so that no page has to read every trial."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import closing
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fleetable.apps.grow.versions import read_versions
from fleetable.core.items import Item, cell_text
from fleetable.core.outcomes import BLAME, LOST
from fleetable.journal.browse import read_begun, read_failures, read_leases
from fleetable.journal.ledger import is_alive
from fleetable.journal.spending import read_spending
from fleetable.journal.store import Store
from fleetable.report.comparison import comparison_of, other_warnings
from fleetable.report.tables import tables
from fleetable.servers.viewer.charts import report_plots
from fleetable.servers.viewer.flags import code_detectors
from fleetable.servers.viewer.snippets import folded
from fleetable.study.analysis.evidence import Evidence
from fleetable.study.analysis.label_sample import Pool
from fleetable.study.analysis.sharing import diverged
from fleetable.study.run.trial_runner import lock_name
from fleetable.study.spec.design import Design

KEPT_TRIALS = 4
UNDER_WAY = "under way"
SUSPENDED = "suspended"
"""Such a trial has begun, and no process is running its arm."""
NO_SCORE = "no score"

Mask = NDArray[np.bool_]
Cells = dict[str, Mask]
"""Cells mark some of the trials, with a mask of items by epochs for each arm."""


class TrialPosition(NamedTuple):
    arm: str
    row: int
    epoch: int


class Layout:
    """The layout places each current trial by arm, item and epoch. Held-out trials have no place, so no page shows them."""

    def __init__(self, design: Design) -> None:
        design.check_size(design.arms)
        self.design = design
        self.shape = (len(design.items), design.settings.epochs)
        self.rows = {item.id: row for row, item in enumerate(design.items)}
        self.detectors = code_detectors(design)
        first: dict[str, str] = {}
        self.twin = {name: first.setdefault(arm.id, name) for name, arm in design.arms.items()}
        """Arms with the same settings share their trials, which have their place under the first."""
        self.places = {
            design.trial_id(design.arms[name], item, epoch): TrialPosition(name, row, epoch)
            for name in first.values()
            for row, item in enumerate(design.items)
            for epoch in range(design.settings.epochs)
        }

    @cached_property
    def row_texts(self) -> list[str]:
        """Each item's id and cells, as a search reads them."""
        return [folded("\n".join([item.id, *map(cell_text, item.row.values())])) for item in self.design.items]

    def trial(self, arm: str, row: int, epoch: int) -> str:
        return self.design.trial_id(self.design.arms[arm], self.design.items[row], epoch)

    def item(self, trial: str) -> Item:
        return self.design.items[self.places[trial].row]

    def cells(self, trials: Iterable[str]) -> Cells:
        found = {name: np.zeros(self.shape, bool) for name in set(self.twin.values())}
        for arm, row, epoch in filter(None, map(self.places.get, trials)):
            found[arm][row, epoch] = True
        return {name: found[twin] for name, twin in self.twin.items()}


class Snapshot:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.design = layout.design
        self.made = time.time()
        self.versions = read_versions(self.design)
        self.evidence = Evidence(self.design)
        self.comparison = comparison_of(self.evidence)
        self.warnings = other_warnings(self.comparison)
        self.tables = list(tables(self.comparison))
        self.plots = report_plots(self.evidence, self.comparison)
        with closing(Store(self.design.folder.state, create=False)) as store, store.connect() as connection:
            self.spending = read_spending(store, connection)
            self.failures = read_failures(connection)
            self.begun = read_begun(connection) & layout.places.keys()
            held = {name for name, holder in read_leases(connection).items() if is_alive(store, holder)}
        self.running_arms = {name for name, arm in self.design.arms.items() if lock_name(arm) in held}
        self.under_way = {trial for trial in self.begun if layout.places[trial].arm in self.running_arms}
        self.lost = layout.cells(trial for trial, outcome in self.failures.items() if outcome in LOST)
        self.flags = self._flags()
        self.outcomes = self._outcomes()
        self.kept: Callable[[str], dict[str, Any]] = lru_cache(KEPT_TRIALS)(lambda _: {})
        """This caches what pages have read of a finished trial, since a large fleet's steps are slow to read."""

    def _outcomes(self) -> dict[str, Cells]:
        """Group the trials by outcome, and also by blame."""
        trials: defaultdict[str, list[str]] = defaultdict(list)
        for trial, outcome in self.failures.items():
            trials[outcome].append(trial)
            trials[BLAME[outcome]].append(trial)
        failed = self.layout.cells(self.failures)
        results = self.evidence.results
        found = {"completed": {name: result.ended & ~failed[name] for name, result in results.items()}}
        found |= {name: self.layout.cells(ids) for name, ids in sorted(trials.items())}
        found |= {
            UNDER_WAY: self.layout.cells(self.under_way),
            SUSPENDED: self.layout.cells(self.begun - self.under_way),
        }
        return _not_empty(found)

    def _flags(self) -> dict[str, Cells]:
        found: defaultdict[str, Cells] = defaultdict(lambda: self.layout.cells(()))
        for arm, result in self.evidence.results.items():
            for count, values in result.counts.items():
                kind, _, name = count.partition(":")
                if flag := {"flag": name, "denied": "denied", "compactions": "compacted"}.get(kind):
                    found[flag][arm] = found[flag][arm] | (values > 0)
            found[NO_SCORE][arm] = result.settled & ~self.lost[arm] & np.isnan(list(result.scores.values())).any(axis=0)
            found["diverged"][arm] = diverged(result)
        return _not_empty(dict(sorted(found.items())))

    @cached_property
    def pool(self) -> Pool:
        """The trials that can be labelled."""
        usable = {name: (own.ended & ~self.lost[name]).tolist() for name, own in self.evidence.results.items()}
        return Pool({trial: arm for trial, (arm, row, epoch) in self.layout.places.items() if usable[arm][row][epoch]})


def _not_empty(groups: dict[str, Cells]) -> dict[str, Cells]:
    return {name: cells for name, cells in groups.items() if any(mask.any() for mask in cells.values())}
