"""`run --sequential`: an arm is dropped once its verdict is known."""

import logging
from collections.abc import Sequence as Listed

import numpy as np

from fleetable.core.errors import InputError
from fleetable.study.analysis.compare import Analysis
from fleetable.study.analysis.sequence import Sequence
from fleetable.study.run.plan import Job
from fleetable.study.spec.arms import Arm
from fleetable.study.spec.design import Design

log = logging.getLogger(__name__)


def check(design: Design, arms: Listed[Arm]) -> None:
    if design.metric.scale is None:
        raise InputError(
            f"--sequential needs bounded scores. Give the scorer `{design.metric.label}` a `range`.", design.file.path
        )
    if design.metric.needs_rival or len(arms) < 2:
        raise InputError(
            "--sequential needs an arm beside the control, and a metric that is not pairwise.", design.file.path
        )


class Stopping:
    def __init__(self, design: Design, arms: Listed[Arm]) -> None:
        analysis, metric = Analysis(design), design.metric
        assert metric.scale
        self._design = design
        self._rows = {item.id: index for index, item in enumerate(design.items)}
        self._values = {arm.id: analysis.results[name].scores[metric.label] for name, arm in design.arms.items()}
        self._ended = {arm.id: analysis.results[name].settled.copy() for name, arm in design.arms.items()}
        family = analysis.family + sum(
            not analysis.results[arm.name].ended.any() for arm in arms if design.baseline(arm)
        )
        self._open = {
            arm.name: (arm.id, base.id, Sequence(len(design.items), analysis.clusters, metric.scale, family))
            for arm in arms
            if (base := design.baseline(arm))
        }
        self._decide()

    def admit(self, job: Job) -> bool:
        return any(job.arm.id in (arm, base) for arm, base, _ in self._open.values())

    def see(self, job: Job, scores: dict[str, float | None]) -> None:
        cell, label = (self._rows[job.item.id], job.epoch), self._design.metric.label
        self._ended[job.arm.id][cell] = True
        if label in scores:
            self._values[job.arm.id][cell] = np.nan if scores[label] is None else scores[label]
        self._decide()

    def _decide(self) -> None:
        for name, (arm, base, sequence) in list(self._open.items()):
            sequence.advance(self._values[arm], self._values[base], self._ended[arm], self._ended[base])
            verdict, _ = sequence.verdict(self._design.metric.better == "higher", self._design.settings.margin)
            if verdict != "inconclusive":
                del self._open[name]
                log.info("%s is %s, after %d items.", name, verdict, sequence.difference().pairs)
