"""`fleetable run`: choose what is missing of a study, and give it to the trial runner."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection

from fleetable.core.errors import Stopped
from fleetable.journal.records import forget_null_scores, put_arm
from fleetable.study.analysis.history import record_sequential
from fleetable.study.analysis.order import planned_items, record_plan
from fleetable.study.run import preflight, stopping
from fleetable.study.run.canary import Canary
from fleetable.study.run.changed_files import ChangedFiles
from fleetable.study.run.execute import Ending
from fleetable.study.run.plan import ArmPlan, Job, interleaved, plan_arm, trials_of
from fleetable.study.run.progress import Progress as Progress
from fleetable.study.run.progress import Watcher
from fleetable.study.run.rescoring import MovedScores
from fleetable.study.run.retry import disturbed_trials, forget_games_against
from fleetable.study.run.spans import Spans, tracing
from fleetable.study.run.trial_runner import TrialRunner, open_runner
from fleetable.study.run.upgrade import carry_over
from fleetable.study.spec import lock
from fleetable.study.spec.arms import Arm, distinct
from fleetable.study.spec.design import Design
from fleetable.study.spec.holdout import HOLDOUT, SeenItems


@dataclass(frozen=True)
class RunOptions:
    retry: bool = False
    score_only: bool = False
    sequential: bool = False
    otel: bool = False
    ray: str | None = None
    watch: Watcher | None = None


async def run(design: Design, arms: Sequence[Arm], options: RunOptions) -> None:
    """Run and score the trials of these arms that the journal lacks. A study that has no lock is frozen first."""
    design.check(arms)
    preflight.check_prices(design, arms)
    if options.sequential:
        stopping.check(design, arms)
    version = lock.verify(design, create=True).version
    if design.holdout:
        version += HOLDOUT
    async with open_runner(design, options.watch, options.ray) as runner:
        spans = runner.runtime.cleanup.enter_context(tracing()) if options.otel else None
        await runner.runtime.writer.call(lambda connection: _record_start(connection, design, version, arms, options))
        early_stop = stopping.Stopping(design, arms) if options.sequential else None
        files = ChangedFiles(runner.runtime, design, arms)
        runner.runtime.cleanup.callback(files.warn)
        await _Pass(runner, version, options, early_stop, spans, files).run(arms)
        # A pairwise judge had to skip each trial that ended before its rival's. Arms that share their trials may
        # have different rivals, so each has a pass of its own.
        if any(scorer.needs_rival for scorer in design.settings.scorers):
            for arm in arms:
                await _Pass(runner, version, RunOptions(score_only=options.score_only), early_stop, spans, files).run(
                    [arm]
                )


def _record_start(
    connection: Connection, design: Design, version: str, arms: Sequence[Arm], options: RunOptions
) -> None:
    """Record, before any trial runs, what the evidence will need to know of this run."""
    record_plan(connection, design, version)
    if options.sequential:
        record_sequential(connection, version, filter(design.baseline, arms))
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
        self._early_stop = early_stop
        self._spans = spans
        self._canaries: dict[str, Canary] = {}
        self._moved = MovedScores()
        self._files = files

    async def run(self, arms: Sequence[Arm]) -> None:
        arms = distinct(arms)
        await self._runner.holding(arms, self._run_held)
        self._moved.report()
        reasons = [canary.reason(arm) for arm in arms if (canary := self._canaries.get(arm.id)) and canary.has_refused]
        if reasons:
            remedy = "Fix that, and the same command goes on. `fleetable probe` tests a server."
            raise Stopped("\n".join([*reasons, remedy]))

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
        await self._runner.run(filter(self._admit, interleaved(self._design, plans, items)), count, self._see)

    async def _plan(self, arm: Arm) -> ArmPlan:
        design, options = self._design, self._options
        await carry_over(self._runtime, design, arm, trials_of(design, arm, design.items))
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
        if self._options.score_only or (self._early_stop and not self._early_stop.admit(job)):
            return False
        return job.arm.id not in self._canaries or self._canaries[job.arm.id].admit(job)

    def _see(self, job: Job, ending: Ending) -> None:
        self._moved.see(ending)
        self._files.note(job.arm)
        if self._early_stop:
            self._early_stop.see(job, ending.scores)
        if canary := self._canaries.get(job.arm.id):
            canary.see(job, ending)
        if self._spans and job.outcome is None:
            self._spans.emit(self._runtime.store, job, ending)
