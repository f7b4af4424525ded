"""The one runner of trials: a bounded number at once, beside any other process on the same study.

It runs the jobs that it is given. `runner.py` chooses them for a study, and `grow` for a harness's versions.
"""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager
from typing import TYPE_CHECKING

from fleetable.core.errors import FleetableError, InputError, Stopped
from fleetable.core.items import Item
from fleetable.core.outcomes import LOST
from fleetable.core.prompts import using_prompts
from fleetable.journal.records import read_trial, reopen, unfinished
from fleetable.runtime.runtime import Runtime, open_runtime
from fleetable.study.run.batched import BatchedRun, PutDown, uses_batches
from fleetable.study.run.execute import Ending, clear_workspaces, execute
from fleetable.study.run.plan import Job
from fleetable.study.run.progress import Progress, Watcher
from fleetable.study.run.retry import must_start_afresh
from fleetable.study.run.schedule import Schedule
from fleetable.study.spec.arms import Arm
from fleetable.study.spec.design import Design
from fleetable.study.spec.holdout import SeenItems

if TYPE_CHECKING:
    from fleetable.study.run.cluster.pool import Cluster

log = logging.getLogger(__name__)

TICK_SECONDS = 0.2

Choice = Callable[[list[Arm], list[Arm]], list[Arm]]
"""Given the arms that are free, and all that wait, this gives those that can run now."""


class TrialRunner:
    """`open_runner` makes one."""

    def __init__(self, runtime: Runtime, design: Design, cluster: "Cluster | None") -> None:
        self.runtime = runtime
        self.design = design
        self.progress = Progress()
        self._cluster = cluster
        self._seen_items = SeenItems(design.settings)
        self._last_item: Item | None = None
        self._failure: FleetableError | None = None

    async def holding(
        self, arms: Sequence[Arm], work: Callable[[list[Arm]], Awaitable[None]], choose: Choice = lambda free, _: free
    ) -> None:
        """Do `work` on the arms that no other process holds, and then on each other arm once it is free."""
        waiting, has_said = list(arms), False
        while waiting:
            started = time.monotonic()
            with ExitStack() as locks:
                if held := self._lock(waiting, choose, locks):
                    waiting = [arm for arm in waiting if arm not in held]
                    async with self.runtime.writer.leasing(list(map(lock_name, held)), self.runtime.ledger.id):
                        await work(held)
                    continue
            if not has_said:
                log.info("Waiting for another process, which is running %s.", ", ".join(arm.name for arm in waiting))
                has_said = True
            await asyncio.sleep(max(TICK_SECONDS, 10 * (time.monotonic() - started)))  # Choosing may read many trials.

    def _lock(self, waiting: list[Arm], choose: Choice, locks: ExitStack) -> list[Arm]:
        free: dict[Arm, ExitStack] = {}
        for arm in waiting:
            if lock := self.runtime.store.try_lock(lock_name(arm)):
                free[arm] = locks.enter_context(ExitStack())
                free[arm].enter_context(lock)
        held = choose(list(free), waiting)
        for arm in free.keys() - set(held):
            free[arm].close()
        return held

    async def reopen(self, lost: Iterable[str]) -> None:
        """Let lost trials run again from where they stood. One whose steps are of no use starts afresh."""
        trials = set(lost)
        with self.runtime.store.connect() as connection:
            records = [read_trial(connection, trial) for trial in trials]
            afresh = {record.id for record in records if record and must_start_afresh(self.design, record, connection)}
        for trial in afresh:
            clear_workspaces(self.design, trial)
        await self.runtime.writer.call(lambda connection: reopen(connection, afresh, whole=True))
        await self.runtime.writer.call(lambda connection: reopen(connection, trials - afresh, whole=False))

    async def run(
        self,
        jobs: Iterator[Job],
        count: int,
        on_end: Callable[[Job, Ending], None],
        *,
        admit: Callable[[Job], bool] = lambda _: True,
        width: Callable[[], int] | None = None,
    ) -> None:
        """Run up to `count` jobs of arms that are held. A job is drawn only when there is room to start it.

        `admit` can refuse a job at that moment, and `width` can hold fewer in flight than the study allows.
        A stop or a fault in the input, also one that `on_end` raises, ends the other jobs at their next model call.
        """
        self.progress.total += count
        with self.runtime.store.connect() as connection:
            begun = unfinished(connection)
        concurrency, in_batches = self.design.settings.limits.concurrency, uses_batches(self.design)
        most = math.inf if in_batches else concurrency  # A trial that waits for a batch takes no place.
        schedule = Schedule(jobs, admit, (lambda: min(most, width())) if width else lambda: most)

        async def run_job(job: Job, is_taken_up: bool = False) -> None:
            await self._run_job(job, on_end, has_steps=is_taken_up or job.trial in begun)
            schedule.end(job)

        if in_batches:
            batched = BatchedRun(concurrency, count, self.progress.live, self.runtime.writer.commit)
            await batched.run(schedule.draw, run_job, lambda: self._failure is not None)
        else:
            await _work_through(lambda: None if self._failure else schedule.draw(), run_job)
        if self._failure:
            raise self._failure

    def report(self, watch: Watcher) -> None:
        self.progress.spent = self._cluster.spent if self._cluster else self.runtime.ledger.spent
        watch(self.progress)

    def _note_as_seen(self, item: Item) -> None:
        """Keep an item out of any later holdout. Its jobs come one after another, so it is noted once."""
        if item is not self._last_item:
            self._last_item = item
            self._seen_items.queue(self.runtime.writer, item)

    async def _run_job(self, job: Job, on_end: Callable[[Job, Ending], None], *, has_steps: bool) -> None:
        run = self._cluster.execute if self._cluster else execute
        if not self.design.holdout:
            self._note_as_seen(job.item)
        try:
            if job.source:  # Its record may not be on disk yet.
                await self.runtime.writer.commit()
            ending = await run(self.runtime, self.design, job, self.progress.live, has_steps=has_steps)
            self.progress.done += 1
            if ending.outcome in LOST:
                self.progress.lost += 1
            on_end(job, ending)
        except PutDown:
            raise
        except FleetableError as error:
            self._failure = self._failure or error
            self.runtime.ledger.stop(error if isinstance(error, Stopped) else Stopped(str(error)))
        if job.outcome:
            await asyncio.sleep(0)  # scoring alone may never wait, and the writer needs its turn


@asynccontextmanager
async def open_runner(
    design: Design, watch: Watcher | None = None, ray: str | None = None
) -> AsyncIterator[TrialRunner]:
    """Open the study's runtime, under its budget and its prompt version. `ray` is the address of a cluster."""
    if ray and uses_batches(design):
        raise InputError("A batch gathers the calls of one process. Remove `model.batch`, or run without --ray.")
    with using_prompts(design.prompts):
        async with open_runtime(design.folder, design.budget) as runtime:
            await runtime.writer.call(design.remembering())
            cluster = None
            if ray:
                from fleetable.study.run.cluster.bundle import StudyBundle
                from fleetable.study.run.cluster.pool import open_cluster

                cluster = await runtime.cleanup.enter_async_context(open_cluster(ray, runtime, StudyBundle.of(design)))
            runner = TrialRunner(runtime, design, cluster)
            if watch:
                runtime.cleanup.callback(runner.report, watch)
                runtime.cleanup.callback(asyncio.create_task(_keep_reporting(runner, watch)).cancel)
            yield runner


async def _work_through(draw: Callable[[], Job | None], run_job: Callable[[Job], Awaitable[None]]) -> None:
    """Start each job that can be drawn, at first and whenever one ends. A task goes on with the next job itself."""

    def start_all() -> None:
        while job := draw():
            group.create_task(work(job))

    async def work(job: Job | None) -> None:
        while job:
            await run_job(job)
            job = draw()
            start_all()

    async with asyncio.TaskGroup() as group:
        start_all()


async def _keep_reporting(runner: TrialRunner, watch: Watcher) -> None:
    while True:
        await asyncio.sleep(TICK_SECONDS)
        runner.report(watch)


def lock_name(arm: Arm) -> str:
    """Name the lock, and the lease, that a process holds while it runs an arm."""
    return f"arm-{arm.id}"
