"""What the journal already holds of a study, and so what is left to do."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from typing import NamedTuple

from sqlalchemy import Connection

from fleetable.core.items import Item
from fleetable.core.outcomes import LOST
from fleetable.journal.records import Outcomes, read_outcomes
from fleetable.scoring.scorer import Scorer
from fleetable.study.spec.arms import Arm
from fleetable.study.spec.design import Design


class Job(NamedTuple):
    """One trial to run, or only to score."""

    arm: Arm
    item: Item
    epoch: int
    trial: str
    scorers: Sequence[Scorer] = ()
    outcome: str | None = None
    """Set when the trial has ended, and only its scores are missing."""
    retry: bool = False
    """Whether a judge whose recorded replies can't be read is asked anew."""
    source: str | None = None
    """The baseline's trial whose replies this one may take."""


@dataclass(eq=False)
class ArmPlan:
    arm: Arm
    recorded: Outcomes
    again: bool = False
    """Whether scored trials are scored again. Scorers in a sandbox are not: a container's own changes are gone."""
    retry: bool = False
    source: Arm | None = None
    to_run: int = 0
    to_score: int = 0
    outcomes: Counter[str] = field(default_factory=Counter)
    lost: dict[str, str] = field(default_factory=dict)

    def summary(self) -> dict[str, int]:
        return {"reuse": self.outcomes.total() - self.to_score, "rescore": self.to_score, "run": self.to_run}


def plan_arm(design: Design, arm: Arm, connection: Connection, *, again: bool = False, retry: bool = False) -> ArmPlan:
    plan = ArmPlan(arm, read_outcomes(connection, arm.id), again, retry, design.source(arm))
    if not plan.recorded:
        plan.to_run = len(design.items) * design.settings.epochs
        return plan
    for item in design.items:
        for job in jobs_of(design, plan, item):
            if job.outcome is None:
                plan.to_run += 1
                continue
            plan.outcomes[job.outcome] += 1
            if job.scorers:
                plan.to_score += 1
            if job.outcome in LOST:
                plan.lost[job.trial] = job.outcome
    return plan


def trials_of(design: Design, arm: Arm, items: Iterable[Item]) -> Iterator[Job]:
    """An arm's trials on these items, whatever the journal holds of them."""
    for item in items:
        for epoch in range(design.settings.epochs):
            yield Job(arm, item, epoch, design.trial_id(arm, item, epoch))


def jobs_of(design: Design, plan: ArmPlan, item: Item) -> Iterator[Job]:
    """Each epoch of an item, with the scorers that have yet to see it."""
    for epoch in range(design.settings.epochs):
        trial = design.trial_id(plan.arm, item, epoch)
        outcome, scored = plan.recorded.get(trial, (None, ()))
        if outcome is None:
            scorers = design.settings.scorers
        elif outcome in LOST:
            scorers = []
        else:
            scorers = [
                scorer
                for scorer in design.settings.scorers
                if (plan.again and not scorer.needs_sandbox)
                or any((key, scorer.revision) not in scored for key in _keys(design, scorer, plan.arm, item))
            ]
        source = design.trial_id(plan.source, item, epoch) if plan.source and scorers else None
        yield Job(plan.arm, item, epoch, trial, scorers, outcome, plan.retry, source)


def _keys(design: Design, scorer: Scorer, arm: Arm, item: Item) -> list[str]:
    """A scorer gives a trial one score, or one against each rival."""
    return [design.scorer_key(scorer, item, rival) for rival in design.rivals(scorer, arm) or [None]]


def interleaved(design: Design, plans: Sequence[ArmPlan], items: Iterable[Item]) -> Iterator[Job]:
    """The jobs, item by item. The arms take turns to go first, so that drift and an early stop hit all alike.

    An arm that shares steps still comes after its source.
    """
    depths = {plan: len(design.sources(plan.arm)) for plan in plans}
    orders = [sorted([*plans[first:], *plans[:first]], key=depths.__getitem__) for first in range(len(plans))]
    for in_turn, item in zip(cycle(orders), items):
        for jobs in zip(*[jobs_of(design, plan, item) for plan in in_turn], strict=True):
            for job in jobs:
                if job.scorers:
                    yield job
