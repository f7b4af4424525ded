"""Stopping early: `run --sequential` drops an arm once its verdict is known, and `run --race` once another has beaten it."""

import logging
from collections.abc import Sequence

import numpy as np

from fleetable.core.errors import InputError
from fleetable.core.outcomes import LOST
from fleetable.runtime.tally import SHARED_CALLS
from fleetable.study.analysis.evidence import Evidence
from fleetable.study.analysis.sequence import SequentialTest
from fleetable.study.analysis.sharing import never_diverged
from fleetable.study.run.execute import Ending
from fleetable.study.run.plan import Job
from fleetable.study.spec.arms import Arm, distinct
from fleetable.study.spec.design import Design

log = logging.getLogger(__name__)


def check(design: Design, arms: Sequence[Arm], *, race: bool) -> None:
    flag = "--race" if race else "--sequential"
    if design.metric.scale is None:
        raise InputError(
            f"{flag} needs bounded scores. Give the scorer `{design.metric.label}` a `range`.", design.file.path
        )
    if design.metric.needs_rival or len(distinct(arms) if race else arms) < 2:
        raise InputError(
            f"{flag} needs an arm beside the control, and a metric that is not pairwise.", design.file.path
        )


class Stopping:
    """Follows the trials as they end, and admits only those that can still change the answer."""

    def __init__(self, design: Design, arms: Sequence[Arm], *, sequential: bool, race: bool) -> None:
        evidence = Evidence(design)
        results = {arm.id: evidence.results[arm.name] for arm in arms}
        self._design = design
        self._rows = {item.id: row for row, item in enumerate(design.items)}
        self._values = {id: own.scores[design.metric.label] for id, own in results.items()}
        self._settled = {id: own.settled for id, own in results.items()}
        self.ended = sum(own.trials for own in results.values())
        """How many trials of these arms have ended, in this run or before."""
        self._sharers = {id for id, own in results.items() if own.count(SHARED_CALLS)}
        """The arms that have taken a reply from their baselines."""
        self._exercised = {arm.id for arm in arms if _was_exercised(evidence, arm)}
        self._undecided = _sequential_tests(evidence, arms) if sequential else {}
        self._standings = evidence.standings([arm.name for arm in distinct(arms)]) if race else None
        self._values_by_name = {arm.name: self._values[arm.id] for arm in arms}
        self._settled_by_name = {arm.name: self._settled[arm.id] for arm in arms}
        self._decide()
        self._needed = self._find_needed()

    def admit(self, job: Job) -> bool:
        return job.arm.id in self._needed

    def see(self, job: Job, ending: Ending) -> None:
        cell, id = (self._rows[job.item.id], job.epoch), job.arm.id
        label = self._design.metric.label
        if job.outcome is None:
            self.ended += 1
        self._settled[id][cell] = True
        if label in ending.scores:
            score = ending.scores[label]
            self._values[id][cell] = np.nan if score is None else score
        if job.outcome is None and ending.outcome not in LOST and not ending.is_as_baseline:
            self._exercised.add(id)
        is_new_sharer = ending.shared_calls > 0 and id not in self._sharers
        if is_new_sharer:
            self._sharers.add(id)
        if self._decide() or is_new_sharer:
            self._needed = self._find_needed()

    def _decide(self) -> bool:
        """Take in what has ended, and say whether that has settled anything."""
        undecided = len(self._undecided)
        has_moved = self._advance_race()
        for name, test in list(self._undecided.items()):
            arm = self._design.arms[name]
            ours, theirs = arm.id, self._design.arms[arm.notes.baseline].id
            test.advance(self._values[ours], self._values[theirs], self._settled[ours], self._settled[theirs])
            verdict = test.verdict(self._design.metric.better == "higher", self._design.settings.margin)
            is_untried = verdict == "equivalent" and ours not in self._exercised
            if verdict != "inconclusive" and not is_untried:
                del self._undecided[name]
                log.info("%s is %s, after %d items.", name, verdict, test.difference().pairs)
        return has_moved or len(self._undecided) < undecided

    def _advance_race(self) -> bool:
        standings = self._standings
        if standings is None or standings.ending:
            return False
        drops = standings.advance(self._values_by_name, self._settled_by_name)
        for drop in drops:
            self._undecided.pop(drop.arm, None)
            log.info("%s drops out after %d items, beaten by %s.", drop.arm, drop.item_count, drop.beaten_by)
        return bool(drops or standings.ending)

    def _find_needed(self) -> set[str]:
        arms = self._design.arms
        needed = {arms[one].id for name in self._undecided for one in (name, arms[name].notes.baseline)}
        if self._standings and not self._standings.ending:
            left = [arms[name] for name in self._standings.left]
            needed |= {arm.id for arm in left}
            # A baseline that has dropped out still saves more than it costs, while two arms take its replies.
            sources = [source.id for arm in left if arm.id in self._sharers and (source := self._design.source(arm))]
            needed |= {id for id in sources if sources.count(id) > 1}
        return needed


def _sequential_tests(evidence: Evidence, arms: Sequence[Arm]) -> dict[str, SequentialTest]:
    design, scale = evidence.design, evidence.design.metric.scale
    assert scale
    names = [arm.name for arm in arms if (baseline := design.baseline(arm)) and baseline in arms]
    family = evidence.family + len([name for name in names if not evidence.results[name].trials])
    return {name: SequentialTest(evidence.units, scale, family, bold=name in evidence.bold) for name in names}


def _was_exercised(evidence: Evidence, arm: Arm) -> bool:
    results, baseline = evidence.results[arm.name], evidence.results[arm.notes.baseline]
    has_result = results.trials > results.errors.total()
    return has_result and not never_diverged(results, baseline, np.ones(len(results.ended), bool))
