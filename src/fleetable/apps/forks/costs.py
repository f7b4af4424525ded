"""What continuations are likely to cost, and what they did cost."""

from collections.abc import Callable, Sequence
from math import isnan, nan
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection

from fleetable.agent.trial import SCORING
from fleetable.apps.forks.origin import Origin, Point
from fleetable.apps.forks.results import ForkCost
from fleetable.apps.forks.runner import Sample
from fleetable.journal.records import ScoreRecord, read_steps
from fleetable.journal.steps import Step
from fleetable.models.calls import Reply
from fleetable.models.prices import tariff_for
from fleetable.models.settings import ModelSettings
from fleetable.runtime.prices import cost_at_todays_price
from fleetable.study.spec.arms import Arm


class Amount(NamedTuple):
    """What is not known is NaN, so that it makes any sum unknown."""

    calls: float = 0
    tokens: float = 0
    usd: float = 0

    @classmethod
    def of(cls, calls: int, tokens: int | None, usd: float | None) -> "Amount":
        return cls(calls, nan if tokens is None else tokens, nan if usd is None else usd)

    def plus(self, other: "Amount", times: float = 1) -> "Amount":
        if not times:
            return self
        return Amount(*(own + times * more for own, more in zip(self, other, strict=True)))

    def as_cost(self, continuations: int) -> ForkCost:
        tokens = None if isnan(self.tokens) else round(self.tokens)
        usd = None if isnan(self.usd) else max(0.0, self.usd)
        return ForkCost(continuations=continuations, calls=round(self.calls), tokens=tokens, usd=usd)


def remainders(
    origin: Origin, points: Sequence[Point], score: ScoreRecord | None, model: ModelSettings | None
) -> list[Amount]:
    """What the trial used from each point on, with its scorer. `model` is the one that would be paid in its place."""
    rest = Amount.of(0, score.tokens, score.usd) if score else Amount()
    by_position, price = {len(origin.steps): rest}, _likely_price(origin.arm, model)
    for position in reversed(range(len(origin.steps))):
        by_position[position] = rest = rest.plus(_of_step(origin.steps[position], price))
    return [by_position[point.position] for point in points]


def paid(connection: Connection, origin: Origin, samples: Sequence[Sample]) -> ForkCost:
    """Add up the continuations' own calls. Their records count the kept steps too, since their limits do."""
    total = Amount()
    for continuation, _, score in samples:
        kept = {(step.agent, step.seq) for step in origin.kept(continuation.point)}
        for step in read_steps(connection, continuation.id):
            if (step.agent, step.seq) not in kept and not step.agent.startswith(SCORING):
                total = total.plus(_of_step(step))
        if score:
            total = total.plus(Amount.of(0, score.tokens, score.usd))
    return total.as_cost(len(samples))


def _of_step(step: Step, price: Callable[[Reply], float | None] = lambda reply: reply.usd) -> Amount:
    if not (step.is_model_call and step.state == "done"):
        return Amount()
    reply = msgspec.json.decode(step.result, type=Reply)
    return Amount.of(1, reply.usage.total if reply.usage else None, price(reply))


def _likely_price(arm: Arm, model: ModelSettings | None) -> Callable[[Reply], float | None]:
    """What a recorded reply would cost today, from this model or else from the arm's own."""
    if model:
        tariff = tariff_for(model)
        return lambda reply: tariff.cost(reply.usage) if tariff and reply.usage else None
    if arm.repriced:
        models = list(arm.settings.model_copy(update={"scorers": []}).models())
        return lambda reply: cost_at_todays_price(models, reply.usage, reply.usd)
    return lambda reply: reply.usd
