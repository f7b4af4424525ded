"""The one body of evidence: which trials a verdict may rest on, and what threatens it."""

from collections.abc import Sequence
from contextlib import closing
from functools import cached_property, partial

import numpy as np

from fleetable.journal.ledger import settled_runs
from fleetable.journal.store import Store
from fleetable.scoring.judge import TIE
from fleetable.scoring.scorer import Scorer
from fleetable.stats.means import Floats, Labels, Mask
from fleetable.study.analysis import cache, order, sharing, threats
from fleetable.study.analysis.history import History, record_look
from fleetable.study.analysis.measure import Measure
from fleetable.study.analysis.race import Standings
from fleetable.study.analysis.records import RaceResult, Threat
from fleetable.study.analysis.results import ArmResults
from fleetable.study.spec import lock
from fleetable.study.spec.arms import CONTROL, distinct
from fleetable.study.spec.design import Design

OUT_OF_DATE = ("stale", "stack_changed", "code_changed")
"""The threats that go away when the older side runs afresh."""
_REMEDIES_ACROSS_VERSIONS = {
    **dict.fromkeys(OUT_OF_DATE, "`fleetable gate --against COMMIT` runs the older control afresh."),
    "same_trials": "Nothing that its agents see differs between the two versions.",
}
"""An earlier version's arm has no file to edit."""


class Evidence:
    """A study's trials as they stand. Reading them writes nothing to the journal; see `look_at` for the holdout."""

    def __init__(self, design: Design) -> None:
        design.check_size(design.arms)
        self.design = design
        self.version = lock.verify(design).version
        self.baselines = {name: arm.notes.baseline for name, arm in design.arms.items() if arm.notes.baseline != name}
        self._threats_of_runs: dict[tuple[str, str], list[Threat]] = {}
        version = self.version + design.track
        with closing(Store(design.folder.state, create=False)) as store, store.connect() as connection:
            runs = settled_runs(store, connection) if cache.is_large(design) and store.exists else None
            self.results = {
                name: ArmResults.read(design, arm, connection)
                if runs is None
                else cache.cached_results(design, arm, connection, runs)
                for name, arm in design.arms.items()
            }
            self.history = History(connection, version)
            self.sequential = frozenset(filter(self._could_stop_early, self.baselines))
            """The arms that keep a confidence sequence."""
            self.bold = frozenset(filter(self._bets_boldly, self.sequential))
            order_matters = self.sequential or any(results.pending for results in self.results.values())
            self.units = (
                order.planned_units(connection, design, version) if order_matters else order.seeded_units(design)
            )
        self.finished = {name: order.finished_units(self.units, own.ended) for name, own in self.results.items()}

    @cached_property
    def family(self) -> int:
        """How many arms were tried. Each is one more chance of a fluke, also if its file was since edited or deleted."""
        arms = self.design.arms
        ran = [arms[name].id for name in self.baselines if self.results[name].trials]
        return len(ran) + len(self.history.arms_tried - {arms[CONTROL].id, *ran})

    @cached_property
    def clusters(self) -> Labels | None:
        return order.seeded_units(self.design) if self.design.settings.dataset.cluster else None

    @cached_property
    def scores(self) -> dict[str, Measure]:
        """Each scorer's measure, followed by those of its further scores."""
        parts = dict.fromkeys(label for results in self.results.values() for label in results.parts)
        measures = {}
        for scorer in self.design.settings.scorers:
            measures[scorer.label] = self._measure_score(scorer, scorer.label)
            for label in parts:
                if label.startswith(f"{scorer.label}."):
                    measures[label] = self._measure_score(scorer, label)
        self.design.check_margin(self.design.settings.margin, measures[self.design.metric.label].scale)
        return measures

    @property
    def metric(self) -> Measure:
        return self.scores[self.design.metric.label]

    @cached_property
    def race(self) -> RaceResult | None:
        """The latest race on this version, unless one of its arms has since been edited or deleted."""
        names = {arm.id: arm.name for arm in distinct(self.design.arms.values())}
        if not self.history.race or not names.keys() >= set(self.history.race):
            return None
        standings = self.standings([names[id] for id in self.history.race])
        scores = {name: own.scores[self.design.metric.label] for name, own in self.results.items()}
        standings.advance(scores, {name: own.settled for name, own in self.results.items()})
        return standings.result()

    def standings(self, names: Sequence[str]) -> Standings:
        """A race among these arms, at its start."""
        metric, margin = self.design.metric, self.design.settings.margin
        assert metric.scale
        return Standings(names, self.units, metric.scale, margin, higher_is_better=metric.better == "higher")

    def cost(self, unit: str) -> Measure:
        """What a trial took, in `usd`, `tokens` or `seconds`."""
        values = {name: results.costs[unit] for name, results in self.results.items()}
        return Measure(
            values=values,
            ended={name: ~np.isnan(costs) for name, costs in values.items()},
            units=self.units,
            finished=self.finished,
            baselines=self.baselines,
            clusters=self.clusters,
            scale=None,
            higher_is_better=False,
            margin=None,
            family=self.family,
            find_threats=partial(self._threats_to_cost, unit),
            shared=self.design.shares_steps,
            may_be_rate=False,  # a cost of 0 is no failed trial
        )

    def _measure_score(self, scorer: Scorer, label: str) -> Measure:
        scale = scorer.scale if label == scorer.label else None
        return Measure(
            values={name: results.values(label) for name, results in self.results.items()},
            ended={name: results.ended for name, results in self.results.items()},
            units=self.units,
            finished=self.finished,
            baselines=self.baselines,
            clusters=self.clusters,
            scale=scale,
            higher_is_better=scorer.better == "higher",
            margin=self.design.settings.margin if label == self.design.metric.label else None,
            family=self.family,
            find_threats=partial(self._threats_to_score, label),
            sequential=self.sequential if scale else frozenset(),
            bold=self.bold,
            shared=self.design.shares_steps,
            as_baseline=self._ties() if scorer.needs_rival else None,
        )

    def _ties(self) -> dict[str, Floats]:
        """A pairwise score is already relative to the baseline, whatever that one won against its own baseline."""
        return {name: np.where(np.isnan(own.output_lengths), np.nan, TIE) for name, own in self.results.items()}

    def _threats_to_score(self, label: str, arm: str, baseline: str) -> list[Threat]:
        """The metric's threats are shown for the whole arm, so they include the threat to its cost."""
        pair = (self.results[arm], self.results[baseline])
        found = [*self._threats_to_all(arm, baseline), threats.scorer_suspect(label, *pair)]
        is_pairwise = any(scorer.needs_rival and scorer.label == label for scorer in self.design.settings.scorers)
        values = None if is_pairwise else (pair[0].values(label), pair[1].values(label))
        found.append(sharing.not_exercised(*pair, self._counted_rows(arm, baseline), values))
        if label == self.design.metric.label:
            found.append(threats.cost_unknown(*pair, in_money=True))
        return [threat for threat in found if threat]

    def _threats_to_cost(self, unit: str, arm: str, baseline: str) -> list[Threat]:
        found: list[Threat | None] = [*self._threats_to_all(arm, baseline)]
        pair = (self.results[arm], self.results[baseline])
        values = (pair[0].costs[unit], pair[1].costs[unit])
        found.append(sharing.not_exercised(*pair, self._counted_rows(arm, baseline), values))
        if unit != "seconds":
            found.append(threats.cost_unknown(*pair, in_money=unit == "usd"))
        return [threat for threat in found if threat]

    def _threats_to_all(self, arm: str, baseline: str) -> list[Threat]:
        if (arm, baseline) not in self._threats_of_runs:
            rows = self._counted_rows(arm, baseline)
            found = (find(self.results[arm], self.results[baseline], rows) for find in threats.OF_THE_RUNS)
            self._threats_of_runs[arm, baseline] = [threat for threat in found if threat]
            for threat in self._threats_of_runs[arm, baseline] if self.design.spans_versions else ():
                threat.remedy = _REMEDIES_ACROSS_VERSIONS.get(threat.code, threat.remedy)
        return self._threats_of_runs[arm, baseline]

    def _counted_rows(self, arm: str, baseline: str) -> Mask:
        return self.units < min(self.finished[arm], self.finished[baseline])

    def _could_stop_early(self, name: str) -> bool:
        return self.history.could_stop_early(self.results[name].arm, self._oldest_trial(name))

    def _bets_boldly(self, name: str) -> bool:
        return self.history.bets_boldly(self.results[name].arm, self._oldest_trial(name))

    def _oldest_trial(self, name: str) -> float:
        results = self.results[name]
        return float(results.end_times[results.ended].min(initial=np.inf))


def look_at(design: Design) -> Evidence:
    """Read the evidence in order to show it or to act on it. On the holdout, that counts as one more look."""
    evidence = Evidence(design)
    if design.holdout and any(results.trials for results in evidence.results.values()):
        with closing(Store(design.folder.state)) as store:
            store.write(record_look)
        evidence.history.looks += 1
    return evidence
