"""A run: all that is missing, a bounded number of trials at once, beside any other process on the same study."""

import asyncio
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from fleetable.agent.trial import TrialState
from fleetable.core.errors import FleetableError, Stopped
from fleetable.core.outcomes import LOST
from fleetable.journal.budget import Budget, Cost
from fleetable.journal.marks import put_marks
from fleetable.journal.records import forget_null_scores, put_arm, read_trial, reopen, unfinished
from fleetable.runtime.runtime import Runtime, open_runtime
from fleetable.study.run import preflight, stopping
from fleetable.study.run.execute import DIVERGED, Ending, execute
from fleetable.study.run.plan import ArmPlan, Job, interleaved, plan_arm
from fleetable.study.run.spans import Spans, tracing
from fleetable.study.spec import lock
from fleetable.study.spec.arms import Arm
from fleetable.study.spec.design import Design

if TYPE_CHECKING:
    from fleetable.study.run.cluster.pool import Cluster

log = logging.getLogger(__name__)

CANARY = 8
TICK_SECONDS = 0.2


@dataclass
class Progress:
    total: int = 0
    done: int = 0
    lost: int = 0
    spent: Cost = field(default_factory=Cost)
    live: dict[str, TrialState] = field(default_factory=dict)


@dataclass(frozen=True)
class RunOptions:
    retry: bool = False
    score_only: bool = False
    sequential: bool = False
    otel: bool = False
    ray: str | None = None
    watch: Callable[[Progress], None] | None = None


class Canary:
    """An arm's first trials. If all are lost, the fault is in the set-up, and the rest would be lost too."""

    def __init__(self) -> None:
        self._first: set[str] = set()
        self._losses: list[Ending] = []
        self.skipped = 0

    def admit(self, job: Job) -> bool:
        if len(self._first) < CANARY:
            self._first.add(job.trial)
        self.skipped += len(self._losses) == CANARY
        return len(self._losses) < CANARY

    def see(self, job: Job, ending: Ending) -> None:
        if job.trial in self._first and ending.outcome in LOST:
            self._losses.append(ending)

    def reason(self, arm: Arm) -> str:
        outcome, error = self._losses[0][:2]
        return f"The first {CANARY} trials of {arm.name} were all lost, so it was stopped. {outcome}: {error}"


async def run(design: Design, arms: Sequence[Arm], options: RunOptions) -> None:
    design.check(arms)
    limits = design.settings.limits
    preflight.check_prices(design, arms)
    if options.sequential:
        stopping.check(design, arms)
    version = lock.verify(design, create=True).version + ":holdout" * design.holdout
    async with open_runtime(design.folder, Budget.of(limits)) as runtime:
        runner = _Runner(runtime, design, version, options)
        if options.otel:
            runner.spans = runtime.cleanup.enter_context(tracing())
        if options.ray:
            from fleetable.study.run.cluster.bundle import StudyBundle
            from fleetable.study.run.cluster.pool import open_cluster

            runner.cluster = await runtime.cleanup.enter_async_context(
                open_cluster(options.ray, runtime, StudyBundle.of(design))
            )
        watching = asyncio.create_task(runner.report_progress())
        try:
            await runner.run(arms)
        finally:
            watching.cancel()
            runner.report()


class _Runner:
    def __init__(self, runtime: Runtime, design: Design, version: str, options: RunOptions) -> None:
        self._runtime, self._design, self._version, self._options = runtime, design, version, options
        self.spans: Spans | None = None
        self.cluster: Cluster | None = None
        self._stopping: stopping.Stopping | None = None
        self._progress = Progress()
        self._canaries: dict[str, Canary] = {}
        self._failure: FleetableError | None = None

    def report(self) -> None:
        if self._options.watch:
            self._progress.spent = self.cluster.spent if self.cluster else self._runtime.ledger.spent
            self._options.watch(self._progress)

    async def report_progress(self) -> None:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            self.report()

    async def run(self, arms: Sequence[Arm]) -> None:
        distinct = list({arm.id: arm for arm in reversed(arms)}.values())[::-1]
        if self._options.sequential:
            marks = {arm.id: True for arm in arms if self._design.baseline(arm)}
            await self._runtime.writer.call(
                lambda connection: put_marks(connection, f"sequential:{self._version}", marks)
            )
            self._stopping = stopping.Stopping(self._design, arms)
        await self._run_arms(distinct)
        if any(scorer.needs_rival for scorer in self._design.settings.scorers):
            self._options = RunOptions(watch=self._options.watch)
            await self._run_arms(distinct)

    async def _run_arms(self, arms: list[Arm]) -> None:
        """Run the arms that no other process holds, then wait for the others, and take over any that is left undone."""
        waiting, told = arms, False
        while waiting:
            with ExitStack() as held:
                locks = [(arm, self._runtime.store.try_lock(f"arm-{arm.id}")) for arm in waiting]
                for taken in filter(None, (taken for _, taken in locks)):
                    held.callback(taken.release)
                waiting = [arm for arm, taken in locks if not taken]
                if mine := [arm for arm, taken in locks if taken]:
                    async with self._runtime.writer.leasing([f"arm-{arm.id}" for arm in mine], self._runtime.ledger.id):
                        await self._run_held(mine)
                    continue
            if not told:
                log.info("Waiting for another process, which is running %s.", ", ".join(arm.name for arm in waiting))
            told = True
            await asyncio.sleep(TICK_SECONDS)
        if dead := [canary.reason(arm) for arm in arms if (canary := self._canaries.get(arm.id)) and canary.skipped]:
            raise Stopped(
                "\n".join([*dead, "Fix that, and the same command goes on. `fleetable probe` tests a server."])
            )

    async def _run_held(self, arms: list[Arm]) -> None:
        runtime, design = self._runtime, self._design
        plans = [self._plan(arm) for arm in arms]
        to_run = [] if self._options.score_only else [plan for plan in plans if plan.to_run]
        await preflight.open_services(runtime, design, [plan.arm for plan in to_run])
        for plan in plans:
            if plan in to_run or plan.outcomes:
                put_arm(runtime.writer, self._version, plan.arm.id, plan.arm.name, plan.arm.identity)
        self._canaries |= {plan.arm.id: Canary() for plan in to_run if plan.arm.settings.model and not plan.outcomes}
        count = sum(plan.to_score for plan in plans) + sum(plan.to_run for plan in to_run)
        self._progress.total += count
        with runtime.store.connect() as connection:
            begun = unfinished(connection)
        jobs = interleaved(design, plans)
        async with asyncio.TaskGroup() as group:
            for _ in range(min(count, design.settings.limits.concurrency)):
                group.create_task(self._work(jobs, begun))
        if self._failure:
            raise self._failure

    def _plan(self, arm: Arm) -> ArmPlan:
        with self._runtime.store.connect() as connection:
            if self._options.retry or self._options.score_only:
                forget_null_scores(connection, arm.id)
            plan = plan_arm(self._design, arm, connection, again=self._options.score_only)
            # An arm that never got going is simply started again.
            never_ran = plan.to_run and len(plan.lost) == plan.outcomes.total() and not self._options.score_only
            if not plan.lost or not (self._options.retry or never_ran):
                return plan
            faults = (
                read_trial(connection, trial) for trial, outcome in plan.lost.items() if outcome == "harness_error"
            )
            diverged = {record.id for record in faults if record and record.error.startswith(DIVERGED)}
            reopen(connection, diverged, whole=True)
            reopen(connection, plan.lost.keys() - diverged, whole=False)
            for trial in diverged:
                preflight.clear_workspaces(self._design, trial)
            return plan_arm(self._design, arm, connection)

    async def _work(self, jobs: Iterator[Job], begun: set[str]) -> None:
        for job in jobs:
            if self._failure:
                return
            if job.outcome is None and not self._admit(job):
                continue
            try:
                run = self.cluster.execute if self.cluster else execute
                ending = await run(self._runtime, self._design, job, self._progress.live, has_steps=job.trial in begun)
            except FleetableError as error:
                self._failure = self._failure or error
                self._runtime.ledger.stop(error if isinstance(error, Stopped) else Stopped(str(error)))
                return
            self._finish(job, ending)
            if job.outcome:
                await asyncio.sleep(0)  # scoring alone may never wait, and the writer needs its turn

    def _admit(self, job: Job) -> bool:
        if self._options.score_only or (self._stopping and not self._stopping.admit(job)):
            return False
        return job.arm.id not in self._canaries or self._canaries[job.arm.id].admit(job)

    def _finish(self, job: Job, ending: Ending) -> None:
        if self._stopping:
            self._stopping.see(job, ending.scores)
        if canary := self._canaries.get(job.arm.id):
            canary.see(job, ending)
        if self.spans and job.outcome is None:
            self.spans.emit(self._runtime.store, job, ending)
        self._progress.done += 1
        self._progress.lost += ending.outcome in LOST
