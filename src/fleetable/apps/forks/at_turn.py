"""A fork at one turn: continuations with and without a change, and the difference between them."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from fleetable.apps.forks import costs, wording
from fleetable.apps.forks.continuation import Continuation
from fleetable.apps.forks.fork import Fork
from fleetable.apps.forks.origin import Point
from fleetable.apps.forks.request import UNCHANGED
from fleetable.apps.forks.results import ForkEstimate, ForkResult, Group, effect_of, group_of, is_rate
from fleetable.apps.forks.runner import ContinuationRunner, Sample
from fleetable.stats.independent import independent, stands_at_worst
from fleetable.stats.means import Floats
from fleetable.study.spec.reading import reading


@dataclass
class ForkAtTurn(Fork):
    point: Point

    def estimate(self) -> ForkEstimate:
        own, other = self.arms[0].settings.model, self.arms[-1].settings.model
        (unchanged,) = costs.remainders(self.origin, [self.point], self.recorded_score, None)
        changed = unchanged
        if other != own:
            (changed,) = costs.remainders(self.origin, [self.point], self.recorded_score, other)
        with reading(self.design) as connection:
            left = [one for one in self._continuations() if not self._has_ended(connection, one)]
        count = sum(one.change == UNCHANGED for one in left)
        amount = costs.Amount().plus(unchanged, count).plus(changed, len(left) - count)
        return self._estimate(amount, len(left), len(left))

    def _continuations(self) -> list[Continuation]:
        """The two groups take turns, so that drift and an early stop hit both alike."""
        changes = dict.fromkeys([UNCHANGED, self.request.change])
        return [
            Continuation.of(self.design, self.origin, self.point, change, number)
            for number in range(self.request.n)
            for change in changes
        ]

    async def _explore(self, runner: ContinuationRunner) -> tuple[list[Sample], ForkResult]:
        samples = await runner.run(self._continuations())
        unchanged = [sample for sample in samples if sample.continuation.change == UNCHANGED]
        changed = [sample for sample in samples if sample.continuation.change != UNCHANGED]
        result = ForkResult(agent=self.point.agent, turn=self.point.turn, change=None)  # pyright: ignore[reportCallIssue]
        result.unchanged, result.changed, result.effect = self._group(unchanged), None, None
        if changed:
            difference = independent(_values(changed), _values(unchanged), self.scorer.scale)
            result.change = msgspec.to_builtins(self.request.change)
            result.changed = self._group(changed)
            result.effect = effect_of(difference, higher_is_better=self.scorer.better == "higher")
            if result.effect.verdict != "inconclusive" and not self._stands(changed, unchanged):
                result.effect.verdict = "inconclusive"
        result.summary = wording.at_turn(result, self.scorer.label, rate=is_rate(_values(samples), self.scorer.scale))
        return samples, result

    def _stands(self, changed: Sequence[Sample], unchanged: Sequence[Sample]) -> bool:
        """A fault can withhold a verdict, and never make one."""
        values = [np.array([sample.value for sample in group], float) for group in (changed, unchanged)]
        return stands_at_worst(values[0], values[1], self.scorer.scale)

    def _group(self, samples: Sequence[Sample]) -> Group:
        return group_of(_values(samples), [sample.record.outcome for sample in samples], self.scorer.scale)


def _values(samples: Sequence[Sample]) -> Floats:
    return np.array([sample.value for sample in samples if sample.value is not None], float)
