"""The search for a failed trial's decisive turn, after which the chance of success is lower than before it."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from fleetable.apps.forks import costs, wording
from fleetable.apps.forks.continuation import Continuation
from fleetable.apps.forks.fork import EXCERPT, Fork, read_forks
from fleetable.apps.forks.origin import Point
from fleetable.apps.forks.request import UNCHANGED
from fleetable.apps.forks.results import ForkEstimate, ForkResult, Group, Tested, Tried, Turn, effect_of, group_of
from fleetable.apps.forks.runner import ContinuationRunner, Sample
from fleetable.apps.forks.success import passes
from fleetable.core.errors import Stopped, shorten
from fleetable.models.calls import Reply
from fleetable.stats.bisection import TESTS, Fall, find_fall, most_search_samples, usual_search_samples
from fleetable.stats.independent import stands_at_worst
from fleetable.study.spec.reading import reading

_SEARCH = 0
"""The search's own samples belong to no test. Tests are numbered from 1."""


@dataclass
class Search(Fork):
    success: float

    @property
    def points(self) -> list[Point]:
        """Keeping turn `k` leads from point `k` to point `k + 1`."""
        return [*self.origin.turns, self.origin.end]

    def estimate(self) -> ForkEstimate:
        points, n = self.points, self.request.n
        most = 1 + most_search_samples(len(points)) + TESTS * 2 * n
        with reading(self.design) as connection:
            stored = read_forks(connection, self.origin.record.id).get(self.id)
        if stored and stored.is_whole:
            return self._estimate(costs.Amount(), 0, 0)
        usual = 1 + usual_search_samples(len(points)) + 2 * n
        amount = costs.Amount()
        for remainder in costs.remainders(self.origin, points, self.recorded_score, None):
            amount = amount.plus(remainder, usual / len(points))
        return self._estimate(amount, usual, most)

    async def _explore(self, runner: ContinuationRunner) -> tuple[list[Sample], ForkResult]:
        points = self.points
        drawn: Counter[tuple[int, int]] = Counter()
        samples: list[Sample] = []
        latest: list[list[Sample]] = []
        """The samples of the latest test, on each side."""

        async def draw(indices: Sequence[int], count: int, test: int) -> list[list[bool]]:
            wanted = [
                Continuation.of(self.design, self.origin, points[index], UNCHANGED, (test, drawn[index, test] + number))
                for number, index in itertools.product(range(count), indices)
            ]
            drawn.update({(index, test): count for index in indices})
            new = await runner.run(wanted)
            samples.extend(new)
            sides = [[sample for sample in new if sample.continuation.point == points[index]] for index in indices]
            if test != _SEARCH:
                latest[:] = sides
            return [self._successes_or_stop(side) for side in sides]

        # This one calls no model, and shows that every turn can be restored before any is paid for.
        await draw([len(points) - 1], 1, _SEARCH)
        remainders = costs.remainders(self.origin, points, None, None)
        fall = await find_fall([remainder.calls for remainder in remainders], draw, self.request.n)
        return samples, self._result(fall, latest, samples)

    def _successes(self, samples: Sequence[Sample]) -> list[bool]:
        return [passes(self.scorer, sample.value, self.success) for sample in samples if sample.value is not None]

    def _successes_or_stop(self, samples: Sequence[Sample]) -> list[bool]:
        """With no score at all, the search would go on blind, and could end by naming no turn."""
        if successes := self._successes(samples):
            return successes
        reason = samples[0].score.reason if samples[0].score else samples[0].record.error
        raise Stopped(f"No continuation got a score: {shorten(reason, 600)}\nFix that, and the same command goes on.")

    def _result(self, fall: Fall | None, sides: Sequence[Sequence[Sample]], samples: Sequence[Sample]) -> ForkResult:
        tested = self._tested(fall, sides) if fall else None
        decisive = None
        if tested and fall and fall.is_confirmed and self._stands(*sides):
            decisive = Turn(agent=tested.agent, turn=tested.turn)
        tried = []
        for point in sorted({sample.continuation.point for sample in samples}, key=lambda point: point.position):
            results = self._successes([sample for sample in samples if sample.continuation.point == point])
            tried.append(Tried(agent=point.agent, turn=point.turn, scored=len(results), successes=sum(results)))
        result = ForkResult(success=self.success, decisive=decisive, tested=tested, tried=tried)  # pyright: ignore[reportCallIssue]
        result.summary = wording.found(decisive, tested, tried)
        return result

    def _stands(self, before: Sequence[Sample], after: Sequence[Sample]) -> bool:
        """A fault can withhold a finding, and never make one."""
        padded = [np.array([*self._successes(side), *[np.nan] * len(side)][: len(side)]) for side in (after, before)]
        return stands_at_worst(padded[0], padded[1], (0, 1))

    def _tested(self, fall: Fall, sides: Sequence[Sequence[Sample]]) -> Tested:
        point = self.origin.turns[fall.place]
        step = self.origin.steps[point.position]
        message = msgspec.json.decode(step.result, type=Reply).message
        calls = [f"{call.name}({call.arguments})" for call in message.tool_calls]
        return Tested(
            agent=point.agent,
            turn=point.turn,
            step=step.seq,
            reply=shorten("\n".join([message.content, *calls]).strip(), EXCERPT),
            before=self._group(sides[0]),
            after=self._group(sides[1]),
            effect=effect_of(fall.difference, higher_is_better=True),
        )

    def _group(self, samples: Sequence[Sample]) -> Group:
        outcomes = [sample.record.outcome for sample in samples]
        return group_of(np.array(self._successes(samples), float), outcomes, (0, 1))
