"""Running trials whose calls go in batches.

A trial that waits for a batch gives up its place, so `limits.concurrency` bounds only the trials that are at work. In a
study too large to keep in memory, such a trial is put down, and is taken up from its steps once its reply has come.
"""

import asyncio
import contextvars
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial

from fleetable.agent.trial import TrialState
from fleetable.core.errors import Stopped
from fleetable.models.batches.waiting import WAITER, Waiter
from fleetable.study.run.plan import Job
from fleetable.study.spec.design import Design

MAX_LIVE = 4000
"""At most this many trials are in memory. Each takes about 40 KB."""
_NO_CONTEXT = contextvars.Context()
"""A callback would otherwise keep its trial's context, and so the trial, in memory."""

RunJob = Callable[[Job, bool], Awaitable[None]]
"""Runs a trial. It is told whether the trial was put down before."""


def uses_batches(design: Design) -> bool:
    return any(model.batch for arm in design.arms.values() for model in arm.settings.models())


class PutDown(Stopped):
    """A trial left off to wait for a batch."""


class BatchedRun:
    def __init__(
        self, concurrency: int, count: int, live: dict[str, TrialState], commit: Callable[[], Awaitable[None]]
    ) -> None:
        self.places = asyncio.Semaphore(concurrency)
        self.at_work = 0
        """The trials that have a place, or are in line for one."""
        self.live = live
        self.commit = commit
        self.is_too_large = count > MAX_LIVE
        self._running = 0
        self._put_down = 0
        self._ready: deque[tuple[Job, bool]] = deque()
        self._changed = asyncio.Event()

    async def run(self, draw: Callable[[], Job | None], run_job: RunJob, has_failed: Callable[[], bool]) -> None:
        async with asyncio.TaskGroup() as group:
            while True:
                has_room = self._running < MAX_LIVE
                if has_room and self._ready:
                    job, has_reply = self._ready.popleft()
                    if has_reply or not has_failed():  # What is paid for is scored, even if the run must stop.
                        await self._start(group, job, run_job, is_taken_up=True)
                elif has_room and not has_failed() and (job := draw()):
                    await self._start(group, job, run_job, is_taken_up=False)
                elif self._running or self._put_down:
                    self._changed.clear()
                    await self._changed.wait()
                else:
                    return

    async def _start(self, group: asyncio.TaskGroup, job: Job, run_job: RunJob, *, is_taken_up: bool) -> None:
        await self.take_place()
        self._running += 1
        group.create_task(self._run(job, is_taken_up, run_job))

    async def take_place(self) -> None:
        self.at_work += 1
        await self.places.acquire()

    def leave_place(self) -> None:
        self.at_work -= 1
        self.places.release()

    async def _run(self, job: Job, is_taken_up: bool, run_job: RunJob) -> None:
        trial = _Trial(self, job.trial)
        WAITER.set(trial)
        try:
            await run_job(job, is_taken_up)
        except PutDown:
            self._put_down += 1
            # It has one call as a rule. If it has others whose replies come later, it is put down again.
            trial.left_for[-1].add_done_callback(partial(self._take_up, job), context=_NO_CONTEXT)
        finally:
            trial.leave_place()
            self._running -= 1
            self._changed.set()

    def _take_up(self, job: Job, answer: asyncio.Future[bool]) -> None:
        self._put_down -= 1
        self._ready.append((job, answer.result()))
        self._changed.set()


class _Trial(Waiter):
    """How one trial's calls wait."""

    def __init__(self, run: BatchedRun, id: str) -> None:
        self._run = run
        self._id = id
        self._has_place = True
        self._waiting_calls = 0
        self.left_for: list[asyncio.Future[bool]] = []

    def expects_more_calls(self) -> bool:
        return self._run.at_work > 0

    def leave_place(self) -> None:
        if self._has_place:
            self._has_place = False
            self._run.leave_place()

    async def wait(self, answer: asyncio.Future[bool], *, may_leave: bool) -> None:
        if may_leave and self._run.is_too_large and self._is_all_in_the_journal():
            await self._run.commit()  # Meanwhile the trial's other agents get their calls in.
            self.left_for.append(answer)
            raise PutDown("A call is waiting in a batch, and the same command goes on.")
        self._waiting_calls += 1
        self.leave_place()
        try:
            await asyncio.shield(answer)
        finally:
            self._waiting_calls -= 1
        if not self._waiting_calls:
            await self._run.take_place()
            if self._has_place:  # Another of its agents got one meanwhile.
                self._run.leave_place()
            self._has_place = True

    def _is_all_in_the_journal(self) -> bool:
        state = self._run.live[self._id]
        return not (state.has_host_effects or state.has_workspace or state.episodes.has_any)
