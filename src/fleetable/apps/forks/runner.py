"""Runs a fork's continuations, within the study's budget and its limit on trials at once."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace
from sqlalchemy import Connection

from fleetable.agent.episodes import NotRestored
from fleetable.agent.rebuild import ToolRerun
from fleetable.agent.trial import TrialState
from fleetable.apps.forks.changes import AtTheFork, changed_steps
from fleetable.apps.forks.continuation import MARK, Continuation, arm_of_forks
from fleetable.apps.forks.origin import Origin, Point, refuse_if_known_to_be_lost
from fleetable.apps.forks.request import UNCHANGED, Change, Refused
from fleetable.apps.forks.restore import Restoration
from fleetable.core.errors import FleetableError, Stopped
from fleetable.core.outcomes import LOST
from fleetable.journal import schema
from fleetable.journal.browse import count_steps
from fleetable.journal.marks import queue_mark
from fleetable.journal.records import ScoreRecord, TrialRecord, read_scores, read_trial
from fleetable.journal.rows import insert_new
from fleetable.journal.step_record import by_key
from fleetable.journal.steps import Diverged
from fleetable.runtime.epochs import reseeded
from fleetable.scoring.scorer import Scorer
from fleetable.study.run.execute import execute, has_diverged
from fleetable.study.run.plan import Job
from fleetable.study.run.replay import UnfinishedLog, replay_unfinished
from fleetable.study.run.trial_runner import TrialRunner
from fleetable.study.spec.design import Design


class Sample(NamedTuple):
    """A continuation that has ended."""

    continuation: Continuation
    record: TrialRecord
    score: ScoreRecord | None

    @property
    def value(self) -> float | None:
        return self.score.value if self.score else None


def read_ending(
    connection: Connection, design: Design, origin: Origin, scorer: Scorer, id: str
) -> tuple[TrialRecord | None, ScoreRecord | None]:
    """Read a continuation's record, and the score that today's scorer gave it."""
    record = read_trial(connection, id)
    if record is None:
        return None, None
    key = design.scorer_keys(arm_of_forks(origin.arm, origin.record.id), origin.item)[scorer.label]
    score = read_scores(connection, id).get(key)
    return record, score if score and score.revision == scorer.revision else None


class ContinuationRunner:
    def __init__(self, trials: TrialRunner, origin: Origin, scorer: Scorer, resumed: set[str]) -> None:
        """`resumed` holds the continuations that an earlier run took up after a stop."""
        self._trials = trials
        self._runtime = trials.runtime
        self._design = trials.design
        self._origin = origin
        self._scorer = scorer
        self._room = asyncio.Semaphore(trials.design.settings.limits.concurrency)
        self._failure: FleetableError | None = None
        self._needs_restoring: dict[Point, bool] = {}
        self._checked: set[tuple[Point, Change]] = set()
        self.resumed = resumed
        self.outside_tools: set[str] = set()
        """The tools outside the sandbox whose recorded calls had to run again."""

    async def run(self, continuations: Sequence[Continuation]) -> list[Sample]:
        """Run those that have yet to end. A stop or a refusal ends the others at their next model call."""
        for continuation in continuations:
            await self._check(continuation)
        self._trials.progress.unit = "continuations"
        self._trials.progress.total += len(continuations)
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(self._run_in_turn(continuation)) for continuation in continuations]
        if self._failure:
            raise self._failure
        return [sample for task in tasks if (sample := task.result())]

    async def _check(self, continuation: Continuation) -> None:
        """Refuse what can be refused before anything runs, by replaying the kept steps."""
        point, change = continuation.point, continuation.change
        if point not in self._needs_restoring:
            refuse_if_known_to_be_lost(self._origin.kept(point))
            reruns = await self._restoration(continuation).plan()
            self._needs_restoring[point] = bool(reruns)
            self.outside_tools |= {one.tool for one in reruns if isinstance(one, ToolRerun) and not one.in_sandbox}
        if change != UNCHANGED and (point, change) not in self._checked:
            await self._check_change(continuation)
            self._checked.add((point, change))

    async def _check_change(self, continuation: Continuation) -> None:
        point, change, job = continuation.point, continuation.change, continuation.job(self._design)
        log = UnfinishedLog(job.trial, by_key(changed_steps(self._origin.kept(point), point, change)))
        if difference := await replay_unfinished(TrialState(self._runtime, log, job.arm.settings, job.item), job):
            problem = f"with this change, the trial takes other steps before the fork: {difference.problem}."
            raise Refused(f"{problem} Fork at an earlier turn, or run it as an arm.")
        context = job.arm.settings.context
        if change.message and isinstance(context, AtTheFork) and not context.was_heard:
            raise Refused(f"code writes the prompt of that turn of {point.agent}, so no message can be added to it.")

    def _restoration(self, continuation: Continuation) -> Restoration:
        job = replace(continuation, change=UNCHANGED).job(self._design)
        return Restoration(self._runtime, self._origin, continuation.point, job)

    async def _run_in_turn(self, continuation: Continuation) -> Sample | None:
        async with self._room:
            if self._failure:
                return None
            try:
                sample = await self._run(continuation)
            except FleetableError as error:
                self._failure = self._failure or error
                self._runtime.ledger.stop(error if isinstance(error, Stopped) else Stopped(str(error)))
                return None
        progress = self._trials.progress
        progress.done += 1
        if sample.record.outcome in LOST:
            progress.lost += 1
        return sample

    async def _run(self, continuation: Continuation) -> Sample:
        record, score = self._read(continuation)
        if record and record.outcome in LOST:
            await self._trials.reopen([continuation.id])
            record = None
        if not (record and score):
            job = continuation.job(self._design)._replace(scorers=[self._scorer])
            if record is None:
                await self._prepare(continuation)
            await self._execute(continuation, job._replace(outcome=record.outcome if record else None))
            record, score = self._read(continuation)
        assert record
        if has_diverged(record):
            reason = record.error.partition(": ")[2]
            raise Refused(reason.removesuffix(NotRestored.remedy).removesuffix(Diverged.remedy).strip())
        if record.has_flag("restarted") and continuation.id not in self.resumed:
            raise Refused("the agent behind `team.gateway()` asked other things when its code ran again.")
        return Sample(continuation, record, score)

    async def _execute(self, continuation: Continuation, job: Job) -> None:
        with reseeded(continuation.seed):
            await execute(self._runtime, self._design, job, self._trials.progress.live, has_steps=True)
        await self._runtime.writer.commit()

    def _read(self, continuation: Continuation) -> tuple[TrialRecord | None, ScoreRecord | None]:
        with self._runtime.store.connect() as connection:
            return read_ending(connection, self._design, self._origin, self._scorer, continuation.id)

    async def _prepare(self, continuation: Continuation) -> None:
        """The files come back first, and then all kept steps commit together. So a stop between them loses nothing."""
        writer, point = self._runtime.writer, continuation.point
        with self._runtime.store.connect() as connection:
            has_begun = bool(count_steps(connection, continuation.id))
        if has_begun:
            self.resumed.add(continuation.id)
        else:
            kept = self._origin.kept(point)
            if self._needs_restoring[point]:
                kept = await self._restoration(continuation).restore()
            for step in changed_steps(kept, point, continuation.change):
                writer.put(insert_new(schema.steps), step._replace(trial=continuation.id))
        queue_mark(writer, MARK, continuation.id, replace(continuation, was_resumed=has_begun))
        await writer.commit()
