"""What continuations are likely to cost, and what they did cost."""

from collections.abc import Iterable, Sequence
from math import isnan, nan
from typing import NamedTuple

import msgspec

from fleetable.apps.forks.origin import Origin, Point
from fleetable.apps.forks.results import ForkCost
from fleetable.apps.forks.runner import Sample
from fleetable.journal.records import ScoreRecord
from fleetable.journal.steps import Step
from fleetable.models.calls import Reply
from fleetable.models.prices import tariff_for
from fleetable.models.settings import ModelSettings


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
    by_position = {len(origin.steps): rest}
    for position in reversed(range(len(origin.steps))):
        by_position[position] = rest = rest.plus(_of_step(origin.steps[position], model))
    return [by_position[point.position] for point in points]


def paid(origin: Origin, samples: Sequence[Sample]) -> ForkCost:
    """A continuation's record counts its kept steps too, since its limits do."""
    kept: dict[Point, Amount] = {}
    total = Amount()
    for continuation, record, score in samples:
        if continuation.point not in kept:
            kept[continuation.point] = _of_steps(origin.kept(continuation.point))
        usage = record.usage
        total = total.plus(Amount.of(record.calls, usage.total if usage else None, record.usd))
        total = total.plus(kept[continuation.point], -1)
        if score:
            total = total.plus(Amount.of(0, score.tokens, score.usd))
    return total.as_cost(len(samples))


def _of_steps(steps: Iterable[Step]) -> Amount:
    total = Amount()
    for step in steps:
        total = total.plus(_of_step(step, None))
    return total


def _of_step(step: Step, model: ModelSettings | None) -> Amount:
    if not (step.is_model_call and step.state == "done"):
        return Amount()
    reply = msgspec.json.decode(step.result, type=Reply)
    usd = reply.usd
    if model:
        tariff = tariff_for(model)
        usd = tariff.cost(reply.usage) if tariff and reply.usage else None
    return Amount.of(1, reply.usage.total if reply.usage else None, usd)
