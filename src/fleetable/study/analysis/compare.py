"""The comparison of a study's arms."""

import math
import time
import uuid
from collections import Counter
from contextlib import closing
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from fleetable.core.errors import InputError
from fleetable.core.outcomes import BLAME
from fleetable.journal.budget import settled_runs
from fleetable.journal.marks import put_marks, read_marks
from fleetable.journal.records import arms_tried
from fleetable.journal.store import Store
from fleetable.scoring.judge import Judged
from fleetable.stats.means import Floats, Interval
from fleetable.study.analysis import breakdown, factors, words
from fleetable.study.analysis.accounts import fleet_accounts
from fleetable.study.analysis.corrected import add_corrections
from fleetable.study.analysis.fidelity import fidelity
from fleetable.study.analysis.kept import arm_results, is_large
from fleetable.study.analysis.measure import Measure
from fleetable.study.analysis.results import COSTS, ArmResults
from fleetable.study.analysis.warnings import find_warnings
from fleetable.study.spec import lock
from fleetable.study.spec.arms import CONTROL, Arm, flatten
from fleetable.study.spec.design import Design


class Comparison(dict[str, Any]):
    """What `compare --json` prints. As text, it is the verdicts in words."""

    def __str__(self) -> str:
        return "\n".join([*(arm["summary"] for arm in self["arms"].values()), *self["warnings"]])


class Analysis:
    def __init__(self, design: Design, by: str | None = None) -> None:
        self.design, self._by = design, by
        if by and design.holdout:
            raise InputError("The holdout shows totals only, so it has no subgroups.")
        self.version = lock.verify(design).version
        version = self.version + ":holdout" * design.holdout
        with closing(Store(design.folder.state, create=False)) as store, store.connect() as connection:
            runs = settled_runs(store, connection) if is_large(design) and store.exists else None
            self.results = {name: arm_results(design, arm, connection, runs) for name, arm in design.arms.items()}
            tried, stopped = arms_tried(connection, version), read_marks(connection, f"sequential:{version}")
            if design.holdout and any(result.ended.any() for result in self.results.values()):
                put_marks(connection, "holdout looks", {uuid.uuid4().hex: time.time()})
            self.looks = len(read_marks(connection, "holdout looks"))
        self.sequential = frozenset(name for name, arm in design.arms.items() if arm.id in stopped and name != CONTROL)
        self.baselines = {name: arm.notes.baseline for name, arm in design.arms.items() if name != CONTROL}
        live = {name: design.arms[name].id for name in self.baselines if self.results[name].ended.any()}
        # Every arm that was tried is one more chance of a fluke, also if its file has since been edited or deleted.
        self.family = len(live) + len(tried.keys() - {design.arms[CONTROL].id, *live.values()})
        self.keys_set = {key: None for arm in design.arms.values() for key in flatten(arm.identity)}
        labels = [item.cluster or "" for item in design.items]
        self.clusters = np.unique(labels, return_inverse=True)[1] if design.settings.dataset.cluster else None

    def measure(
        self, values: dict[str, Floats], scale: Interval | None, better: str, margin: float | None = None
    ) -> Measure:
        ended = {name: result.ended for name, result in self.results.items()}
        return Measure(
            values,
            ended,
            self.baselines,
            self.clusters,
            scale,
            better == "higher",
            margin,
            self.family,
            self.sequential if scale else frozenset(),
        )

    @cached_property
    def scores(self) -> dict[str, Measure]:
        settings = self.design.settings
        return {
            scorer.label: self.measure(
                {name: result.scores[scorer.label] for name, result in self.results.items()},
                scorer.scale,
                scorer.better,
                settings.margin if scorer is self.design.metric else None,
            )
            for scorer in settings.scorers
        }

    @property
    def metric(self) -> Measure:
        return self.scores[self.design.metric.label]

    @cached_property
    def comparison(self) -> Comparison:
        design = self.design
        scores = {label: measure.entries() for label, measure in self.scores.items()}
        for judge in (scorer for scorer in design.settings.scorers if isinstance(scorer, Judged)):
            self._describe_judge(judge, scores[judge.label])
        repeats = breakdown.repeats(self)
        costs = {name: self._cost(name).entries() for name in COSTS}
        found = Comparison(
            metric=design.metric.label, control=CONTROL, question=design.settings.question, version=self.version
        )
        found |= {"better": design.metric.better, "margin": design.settings.margin, "is_rate": self.metric.binary}
        found |= {"items": len(design.items), "epochs": design.settings.epochs, "arms_tried": self.family, "arms": {}}
        for name, result in self.results.items():
            entry = self._accounts(result) | scores[design.metric.label][name] | {"bounds": self.metric.bounds(name)}
            entry["scores"] = {label: by_arm[name] for label, by_arm in scores.items()}
            entry["per_trial"] = {cost: by_arm[name] for cost, by_arm in costs.items()}
            entry["repeats"] = {label: by_arm[name] for label, by_arm in repeats.items()}
            found["arms"][name] = entry
        found["holdout"] = {"shown": design.holdout, "looks": self.looks} if design.settings.dataset.holdout else None
        found["sweeps"] = factors.sweeps(self)
        if self._by and factors.is_varied(self, self._by):
            found["by"] = factors.by_level(self, self._by)
        elif self._by:
            found["by"] = {"key": self._by, "groups": breakdown.subgroups(self, self._by)}
        for name, entry in found["arms"].items():
            entry["summary"] = words.summary(name, found)
        found["warnings"] = list(find_warnings(self))
        return found

    def _describe_judge(self, judge: Judged, entries: dict[str, dict[str, Any]]) -> None:
        if judge.pairwise:
            for name in (name for name in self.baselines if entries[name]["scored"]):
                entries[name]["consistency"] = (
                    1 - self.results[name].inconsistent[judge.label] / entries[name]["scored"]
                )
        elif self.scores[judge.label].binary:
            add_corrections(self, judge, entries)

    def _cost(self, name: str) -> Measure:
        values = {arm: result.costs[name] for arm, result in self.results.items()}
        measure = self.measure(values, None, "lower")
        measure.ended = {arm: ~np.isnan(costs) for arm, costs in values.items()}
        measure.binary, measure.scale = False, None  # a cost of 0 is no failed trial
        return measure

    def _accounts(self, result: ArmResults) -> dict[str, Any]:
        trials, spend = int(result.ended.sum()), result.spend
        blame: Counter[str] = Counter()
        for outcome, count in result.outcomes.items():
            blame[BLAME[outcome]] += count
        tokens: dict[str, Any] = msgspec.structs.asdict(spend.usage) if spend.usage else {}
        judge_tokens, judge_usd = result.judging
        return {
            "note": result.arm.notes.note,
            "changes": self._changes(result.arm),
            "trials": trials,
            "pending": result.ended.size - trials,
            "outcomes": dict(result.outcomes.most_common()),
            "blame": dict(blame),
            "calls": spend.calls,
            "tokens": dict.fromkeys(tokens)
            if _unknown(result.unmetered, spend.usage and spend.usage.total)
            else tokens,
            "usd": None if not trials or _unknown(result.unpriced, spend.usd) else spend.usd,
            "judging": {"tokens": judge_tokens, "usd": None if math.isnan(judge_usd) else judge_usd},
            "compactions": result.total("compactions").get("", 0),
            "fidelity": fidelity(result),
            "fleet": fleet_accounts(result, self.results.get(self.baselines.get(result.arm.name, ""))),
            "stacks": result.total("stack:"),
            "denied": result.total("denied:"),
            "flags": result.total("flag:"),
        }

    def _changes(self, arm: Arm) -> dict[str, list[Any]]:
        base = self.design.baseline(arm)
        return factors.changes(self, arm, base) if base else {}


def _unknown(trials_without: int, total: float | None) -> bool:
    return bool(trials_without) and not total
