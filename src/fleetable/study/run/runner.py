"""`fleetable run`: choose what is missing of a study, and give it to the trial runner."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection

from fleetable.core.errors import Stopped
from fleetable.journal.records import forget_null_scores, put_arm
from fleetable.study.analysis.history import record_race, record_sequential
from fleetable.study.analysis.order import planned_items, record_plan
from fleetable.study.run import preflight, stopping
from fleetable.study.run.batched import uses_batches
from fleetable.study.run.canary import Canary
from fleetable.study.run.changed_files import ChangedFiles
from fleetable.study.run.execute import Ending
from fleetable.study.run.plan import ArmPlan, Job, interleaved, plan_arm, trials_of
from fleetable.study.run.progress import Progress as Progress
from fleetable.study.run.progress import Watcher
from fleetable.study.run.rescoring import MovedScores
from fleetable.study.run.retry import disturbed_trials, forget_games_against
from fleetable.study.run.schedule import slow_start
from fleetable.study.run.spans import Spans, tracing
from fleetable.study.run.trial_runner import TrialRunner, open_runner
from fleetable.study.run.upgrade import carry_over
from fleetable.study.spec import lock
from fleetable.study.spec.arms import Arm, distinct
from fleetable.study.spec.design import Design
from fleetable.study.spec.holdout import SeenItems


@dataclass(frozen=True)
class RunOptions:
    retry: bool = False
    score_only: bool = False
    sequential: bool = False
    otel: bool = False
    ray: str | None = None
    watch: Watcher | None = None
    race: bool = False

    @property
    def stops_early(self) -> bool:
        return self.sequential or self.race


async def run(design: Design, arms: Sequence[Arm], options: RunOptions) -> None:
    """Run and score the trials of these arms that the journal lacks. A study that has no lock is frozen first."""
    design.check(arms)
    preflight.check_prices(design, arms)
    if options.stops_early:
        stopping.check(design, arms, race=options.race)
    version = lock.verify(design, create=True).version + design.track
    async with open_runner(design, options.watch, options.ray) as runner:
        spans = runner.runtime.cleanup.enter_context(tracing()) if options.otel else None
        await runner.runtime.writer.call(lambda connection: _record_start(connection, design, version, arms, options))
        files = ChangedFiles(runner.runtime, design, arms)
        runner.runtime.cleanup.callback(files.warn)
        first = _Pass(runner, version, options, None, spans, files)
        await first.run(arms)
        # A pairwise judge had to skip each trial that ended before its rival's. Arms that share their trials may
        # have different rivals, so each has a pass of its own.
        if any(scorer.needs_rival for scorer in design.settings.scorers):
            again = RunOptions(score_only=options.score_only)
            for arm in arms:
                await _Pass(runner, version, again, first.early_stop, spans, files).run([arm])


def _record_start(
    connection: Connection, design: Design, version: str, arms: Sequence[Arm], options: RunOptions
) -> None:
    """Record, before any trial runs, what the evidence will need to know of this run."""
    record_plan(connection, design, version)
    if options.stops_early:
        record_sequential(connection, version, filter(design.baseline, arms))
    if options.race:
        record_race(connection, version, distinct(arms))
    if not design.holdout:
        SeenItems(design.settings).record_reused(connection, design.items)


class _Pass:
    """One pass over the study's plan."""

    def __init__(
        self,
        runner: TrialRunner,
        version: str,
        options: RunOptions,
        early_stop: stopping.Stopping | None,
        spans: Spans | None,
        files: ChangedFiles,
    ) -> None:
        self._runner = runner
        self._runtime = runner.runtime
        self._design = runner.design
        self._version = version
        self._options = options
        self.early_stop = early_stop
        self._arms: Sequence[Arm] = ()
        self._spans = spans
        self._canaries: dict[str, Canary] = {}
        self._moved = MovedScores()
        self._files = files
        self._in_batches = uses_batches(runner.design)
        self._stopped: set[str] = set()
        """The ids of the arms that their canaries have stopped."""

    async def run(self, arms: Sequence[Arm]) -> None:
        self._arms, arms = arms, distinct(arms)
        await self._runner.holding(arms, self._run_held, self._can_run)
        self._moved.report()
        reasons = [canary.reason(arm) for arm in arms if (canary := self._canaries.get(arm.id)) and canary.has_refused]
        if reasons:
            remedy = "Fix that, and the same command goes on. `fleetable probe` tests a server."
            raise Stopped("\n".join([*reasons, remedy]))

    def _can_run(self, free: list[Arm], waiting: list[Arm]) -> list[Arm]:
        """Choose among the arms that no other process holds. A race needs them all, and an arm needs its sources."""
        elsewhere = [arm for arm in waiting if arm not in free]
        if self._options.race:
            return [] if elsewhere else free
        sources = {arm: {source.id for source in self._design.sources(arm)} for arm in free}
        needed = [arm for arm in elsewhere if any(arm.id in ids for ids in sources.values())]
        if not needed or self._options.score_only:
            return free
        with self._runtime.store.connect() as connection:
            unfinished = {arm.id for arm in needed if plan_arm(self._design, arm, connection).to_run}
        return [arm for arm in free if unfinished.isdisjoint(sources[arm])]

    async def _run_held(self, arms: list[Arm]) -> None:
        plans = [await self._plan(arm) for arm in arms]
        to_run = [] if self._options.score_only else [plan for plan in plans if plan.to_run]
        await preflight.open_services(self._runtime, self._design, [plan.arm for plan in to_run])
        for plan in plans:
            arm = plan.arm
            if plan in to_run or plan.outcomes:
                put_arm(self._runtime.writer, self._version, arm.id, arm.name, arm.identity)
            if plan in to_run and arm.settings.model and not plan.outcomes:
                self._canaries[arm.id] = Canary()
        count = sum(plan.to_score for plan in plans) + sum(plan.to_run for plan in to_run)
        with self._runtime.store.connect() as connection:
            items = planned_items(connection, self._design, self._version)
        options = self._options
        if options.stops_early:
            self.early_stop = stopping.Stopping(
                self._design, self._arms, sequential=options.sequential, race=options.race
            )
        jobs, width = interleaved(self._design, plans, items), self._width if options.stops_early else None
        await self._runner.run(jobs, count, self._see, admit=self._admit, width=width)

    def _width(self) -> int:
        assert self.early_stop
        return slow_start(self.early_stop.ended, in_batches=self._in_batches)

    async def _plan(self, arm: Arm) -> ArmPlan:
        design, options = self._design, self._options
        if arm.can_run:
            await carry_over(self._runtime.reading_from(arm.folder), design, arm, trials_of(design, arm, design.items))
        with self._runtime.store.connect() as connection:
            if options.retry or options.score_only:
                forget_null_scores(connection, arm.id)
            plan = plan_arm(design, arm, connection, again=options.score_only, retry=options.retry)
        # An arm that never got going is simply started again.
        never_ran = plan.to_run and len(plan.lost) == plan.outcomes.total() and not options.score_only
        again = set(plan.lost) if options.retry or never_ran else set()
        if options.retry:
            with self._runtime.store.connect() as connection:
                again |= disturbed_trials(design, arm, connection)
        if not again:
            return plan
        await self._runtime.writer.call(lambda connection: forget_games_against(design, arm, again, connection))
        await self._runner.reopen(again)
        with self._runtime.store.connect() as connection:
            return plan_arm(design, arm, connection, retry=options.retry)

    def _admit(self, job: Job) -> bool:
        if job.outcome:  # it only needs scores
            return True
        if self._options.score_only or (self.early_stop and not self.early_stop.admit(job)):
            return False
        if self._stopped and self._needs_a_stopped_arm(job.arm):
            return False
        if job.arm.id in self._canaries and not self._canaries[job.arm.id].admit(job):
            self._stopped.add(job.arm.id)
            return False
        return True

    def _needs_a_stopped_arm(self, arm: Arm) -> bool:
        """A race can't advance without one of its arms, and an arm would pay for what its source should give it."""
        return self._options.race or any(source.id in self._stopped for source in self._design.sources(arm))

    def _see(self, job: Job, ending: Ending) -> None:
        self._moved.see(ending)
        self._files.note(job.arm)
        if self.early_stop:
            self.early_stop.see(job, ending)
        if canary := self._canaries.get(job.arm.id):
            canary.see(job, ending)
        if self._spans and job.outcome is None:
            self._spans.emit(self._runtime.store, job, ending)
