"""`run --sequential` drops an arm once its verdict is known."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fleetable.core.errors import InputError
from fleetable.study.analysis.evidence import Evidence
from fleetable.study.analysis.sequence import SequentialTest
from fleetable.study.run.plan import Job
from fleetable.study.spec.arms import Arm
from fleetable.study.spec.design import Design

log = logging.getLogger(__name__)


def check(design: Design, arms: Sequence[Arm]) -> None:
    if design.metric.scale is None:
        raise InputError(
            f"--sequential needs bounded scores. Give the scorer `{design.metric.label}` a `range`.", design.file.path
        )
    if design.metric.needs_rival or len(arms) < 2:
        raise InputError(
            "--sequential needs an arm beside the control, and a metric that is not pairwise.", design.file.path
        )


class _Undecided(NamedTuple):
    """An arm whose verdict is not known yet, by its id and that of its baseline."""

    arm: str
    baseline: str
    test: SequentialTest


class Stopping:
    """Follows the trials as they end, and admits only those that an undecided arm still needs."""

    def __init__(self, design: Design, arms: Sequence[Arm]) -> None:
        evidence, metric = Evidence(design), design.metric
        assert metric.scale
        self._design = design
        self._rows = {item.id: row for row, item in enumerate(design.items)}
        self._values = {results.arm.id: results.scores[metric.label] for results in evidence.results.values()}
        self._settled = {results.arm.id: results.settled for results in evidence.results.values()}
        baselines = {arm.name: baseline for arm in arms if (baseline := design.baseline(arm))}
        family = evidence.family + len([name for name in baselines if not evidence.results[name].trials])
        self._undecided = {
            name: _Undecided(design.arms[name].id, baseline.id, SequentialTest(evidence.units, metric.scale, family))
            for name, baseline in baselines.items()
        }
        self._decide()

    def admit(self, job: Job) -> bool:
        return any(job.arm.id in (pair.arm, pair.baseline) for pair in self._undecided.values())

    def see(self, job: Job, scores: dict[str, float | None]) -> None:
        cell = (self._rows[job.item.id], job.epoch)
        label = self._design.metric.label
        self._settled[job.arm.id][cell] = True
        if label in scores:
            self._values[job.arm.id][cell] = np.nan if scores[label] is None else scores[label]
        self._decide()

    def _decide(self) -> None:
        for name, (arm, baseline, test) in list(self._undecided.items()):
            test.advance(self._values[arm], self._values[baseline], self._settled[arm], self._settled[baseline])
            verdict = test.verdict(self._design.metric.better == "higher", self._design.settings.margin)
            if verdict != "inconclusive":
                del self._undecided[name]
                log.info("%s is %s, after %d items.", name, verdict, test.difference().pairs)
