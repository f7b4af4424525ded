"""A fork of a recorded trial. It can say its likely cost, and run. `load.py` makes one from a request."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
from sqlalchemy import Connection

from fleetable.apps.forks import costs, wording
from fleetable.apps.forks.continuation import Continuation, arm_of_forks, read_continuations
from fleetable.apps.forks.origin import Origin
from fleetable.apps.forks.request import UNCHANGED, ForkRequest
from fleetable.apps.forks.results import ContinuationRow, ForkEstimate, ForkResult
from fleetable.apps.forks.runner import ContinuationRunner, Sample, read_ending
from fleetable.core.errors import shorten
from fleetable.core.hashing import digest
from fleetable.core.outcomes import LOST
from fleetable.journal.marks import put_marks, read_marks
from fleetable.journal.records import ScoreRecord, forget_null_scores
from fleetable.scoring.scorer import Scorer
from fleetable.study.run import preflight
from fleetable.study.run.progress import Watcher
from fleetable.study.run.trial_runner import open_runner
from fleetable.study.spec.arms import Arm
from fleetable.study.spec.design import Design
from fleetable.study.spec.reading import reading

EXCERPT = 600
_MARK = "fork"


class StoredFork(msgspec.Struct):
    """A fork that was begun. It has a result once it has ended."""

    origin: str
    request: dict[str, object]
    result: dict[str, object] | None = None
    is_whole: bool = False
    """Whether each of its continuations has a score, so that running it again pays for nothing."""


@dataclass
class Fork:
    """What a fork at one turn and a search for the decisive turn have in common."""

    design: Design
    request: ForkRequest
    origin: Origin
    scorer: Scorer

    @property
    def id(self) -> str:
        """The same request on the same trial is the same fork."""
        asked = {key: value for key, value in self.request.plain().items() if key not in ("arm", "item")}
        scorer = self.design.scorer_key(self.scorer, self.origin.item)
        return digest(self.origin.record.id, self.origin.record.finished, asked, self.arms[-1].id, scorer)

    @property
    def arms(self) -> list[Arm]:
        """The arms under whose settings its continuations run."""
        other = self.request.with_arm
        return [self.origin.arm, self.design.arm(other)] if other else [self.origin.arm]

    @property
    def recorded_score(self) -> ScoreRecord | None:
        return self.origin.scores.get(self.design.scorer_keys(self.origin.arm, self.origin.item)[self.scorer.label])

    def estimate(self) -> ForkEstimate:
        """Say what is left to pay, if each continuation uses what the trial did from its point on."""
        raise NotImplementedError

    async def _explore(self, runner: ContinuationRunner) -> tuple[list[Sample], ForkResult]:
        """Run the continuations, and return them with the part of the result that is this kind of fork's own."""
        raise NotImplementedError

    async def run(self, watch: Watcher | None = None) -> ForkResult:
        """Run what the journal lacks of this fork. Raises `Refused` if the trial's state can't be brought back."""
        design, results = self.design, []
        design.narrowed([self.origin.item], design.arms.values(), holdout=False).check(self.arms)
        preflight.check_prices(design, self.arms)
        async with open_runner(design, watch) as trials:
            writer = trials.runtime.writer

            async def work(held: list[Arm]) -> None:
                resumed = await writer.call(lambda connection: self._begin(connection, held[0]))
                runner = ContinuationRunner(trials, self.origin, self.scorer, resumed)
                samples, own = await self._explore(runner)
                results.append(self._completed(own, samples, runner))
                await writer.call(lambda connection: self._store(connection, results[0]))

            await trials.holding([arm_of_forks(self.origin.arm, self.origin.record.id)], work)
        return results[0]

    def _begin(self, connection: Connection, arm: Arm) -> set[str]:
        forget_null_scores(connection, arm.id)
        self._store(connection, None)
        return {id for id, continuation in read_continuations(connection).items() if continuation.was_resumed}

    def _store(self, connection: Connection, result: ForkResult | None) -> None:
        is_whole = result is not None and all(one.score is not None for one in result.continuations)
        stored = StoredFork(self.origin.record.id, self.request.plain(), dict(result) if result else None, is_whole)
        put_marks(connection, _MARK, {self.id: stored})

    def _has_ended(self, connection: Connection, continuation: Continuation) -> bool:
        record, _ = read_ending(connection, self.design, self.origin, self.scorer, continuation.id)
        return record is not None and record.outcome not in LOST

    def _estimate(self, amount: costs.Amount, continuations: int, most: int) -> ForkEstimate:
        cost = amount.as_cost(continuations)
        return ForkEstimate(**cost, most_continuations=most, summary=wording.likely_cost(cost, most))

    def _completed(self, own: ForkResult, samples: Sequence[Sample], runner: ContinuationRunner) -> ForkResult:
        origin, score = self.origin, self.recorded_score
        warnings = wording.warnings(self.arms, samples, runner.resumed, runner.outside_tools)
        if origin.has_own_agent:
            warnings.append(wording.OWN_AGENT)
        with reading(self.design) as connection:
            paid = costs.paid(connection, origin, samples)
        return ForkResult(
            arm=origin.arm.name,
            item=origin.item.id,
            epoch=origin.record.epoch,
            metric=self.scorer.label,
            recorded=score.value if score else None,
            **own,
            warnings=warnings,
            paid=paid,
            continuations=list(map(_row, samples)),
        )


def _row(sample: Sample) -> ContinuationRow:
    continuation, record = sample.continuation, sample.record
    return ContinuationRow(
        id=continuation.id,
        agent=continuation.point.agent,
        turn=continuation.point.turn,
        changed=continuation.change != UNCHANGED,
        outcome=record.outcome,
        score=sample.value,
        output=shorten(record.output or record.error, EXCERPT),
    )


def read_forks(connection: Connection, origin: str) -> dict[str, StoredFork]:
    """Read the forks of one trial, by their ids."""
    stored = {id: msgspec.convert(mark, StoredFork) for id, mark in read_marks(connection, _MARK).items()}
    return {id: fork for id, fork in stored.items() if fork.origin == origin}
