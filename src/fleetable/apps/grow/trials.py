"""Versions of a harness on chosen items. They are trials like any other, so none is paid for twice."""

import asyncio
import math
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from statistics import fmean
from typing import Any, NamedTuple

import msgspec

from fleetable.agent.transcript import read_events
from fleetable.agent.trial import OUTSIDE
from fleetable.apps.grow.versions import Figures
from fleetable.core.errors import FleetableError, Stopped
from fleetable.core.files import write_whole
from fleetable.core.hashing import digest
from fleetable.core.items import Item
from fleetable.core.messages import Message
from fleetable.core.outcomes import LOST
from fleetable.core.tasks import gather
from fleetable.core.yamlfile import read_yaml, write_yaml
from fleetable.fleets.harness.fleet import TRACE, Harness, Trace
from fleetable.journal.records import TrialRecord, read_scores, read_steps, read_trial, reopen, set_lost_aside
from fleetable.runtime.runtime import Runtime
from fleetable.study.run.execute import DIVERGED, execute
from fleetable.study.run.plan import Job
from fleetable.study.run.preflight import clear_workspaces
from fleetable.study.run.runner import TICK_SECONDS, Progress
from fleetable.study.spec.arms import CONTROL, Arm, arm_files, load_arm
from fleetable.study.spec.design import Design
from fleetable.study.spec.settings import ArmNotes

ARM = "grown"
FILE = "grown.py"
_OUTAGES = ("retries_exhausted", "sandbox_error")


class Result(NamedTuple):
    record: TrialRecord
    trace: Trace
    score: float | None
    """A crash has the worst score of the scale. What a server or a scorer lost has none."""
    merit: float | None
    """The score, turned so that more is better."""
    reason: str

    @property
    def cost(self) -> float:
        """In money, or failing that in tokens or calls."""
        return self.record.usd or (self.record.usage.total if self.record.usage else self.record.calls)


def like(design: Design, name: str = CONTROL) -> dict[str, Any]:
    """What an arm's file changes, for another arm to build on."""
    path = arm_files(design.file.path.parent)[name]
    return {
        key: value for key, value in (read_yaml(path).data if path else {}).items() if key not in ArmNotes.model_fields
    }


def with_harness(design: Design, file: str) -> dict[str, Any]:
    """The control's file, with this harness as its fleet."""
    fleet = design.arms[CONTROL].settings.fleet
    return like(design) | {
        "fleet": (fleet.plain() if isinstance(fleet, Harness) else {"kind": "harness"}) | {"file": file}
    }


class Trials:
    def __init__(self, runtime: Runtime, design: Design, progress: Progress) -> None:
        self._runtime, self._design, self._progress = runtime, design, progress
        self._results: dict[str, Result] = {}

    def arm(self, source: str) -> Arm:
        """It has the identity that the study's own arm will have with this source, and so hands its trials on."""
        design = self._design
        path = design.folder.state / "grow" / f"{digest(source)}.py"
        write_whole(path, source)
        write_yaml(path.with_suffix(".yaml"), with_harness(design, name := str(path)))
        arm = load_arm(ARM, path.with_suffix(".yaml"), design.settings, design.file, design.folder)
        arm.identity["fleet"]["file"], arm.identity["files"][FILE] = FILE, arm.identity["files"].pop(name)
        arm.id = digest(arm.identity)
        return arm

    async def run(self, arm: Arm, items: Sequence[Item], epoch: int = 0) -> list[Result]:
        trials = {self._design.trial_id(arm, item, epoch): item for item in items}
        missing = [trial for trial in trials if trial not in self._results]
        self._progress.total += len(missing)
        waiting = iter(missing)

        async def work() -> None:
            try:
                for trial in waiting:
                    self._results[trial] = await self._one(Job(arm, trials[trial], epoch, trial, (), None))
                    self._progress.done += 1
            except FleetableError as error:
                self._runtime.ledger.stop(error)
                raise

        if missing:
            async with self._holding(arm):
                await gather([work() for _ in range(min(len(missing), self._design.settings.limits.concurrency))])
        return [self._results[trial] for trial in trials]

    def replies(self, result: Result) -> dict[str, list[Message]]:
        """All that the model and the tools said, by agent."""
        with self._runtime.store.connect() as connection:
            agents = read_events(connection, result.record.id)
        return {
            name: [event.result.message for event in events if event.result and event.step.kind in ("model", "tool")]
            for name, events in agents.items()
            if not name.startswith(OUTSIDE)
        }

    @asynccontextmanager
    async def _holding(self, arm: Arm) -> AsyncIterator[None]:
        """`run` may be at the same trials just now."""
        while not (lock := self._runtime.store.try_lock(name := f"arm-{arm.id}")):
            await asyncio.sleep(TICK_SECONDS)
        try:
            async with self._runtime.writer.leasing([name], self._runtime.ledger.id):
                yield
        finally:
            lock.release()

    async def _one(self, job: Job) -> Result:
        runtime, found = self._runtime, self._read(job)
        if found and found.merit is not None:
            return found
        if found and found.record.outcome in LOST:
            if diverged := found.record.error.startswith(DIVERGED):
                clear_workspaces(self._design, job.trial)
            await runtime.writer.call(lambda db: reopen(db, [job.trial], whole=diverged))
        elif found:  # its scorer failed, or had not yet run
            await runtime.writer.call(lambda db: set_lost_aside(db, [job.trial]))
        job = job._replace(scorers=[self._design.metric])
        await execute(runtime, self._design, job, self._progress.live, has_steps=True)
        await runtime.writer.commit()
        result = self._read(job)
        assert result
        if result.record.outcome in _OUTAGES:
            raise Stopped(f"{result.record.outcome}: {result.record.error}\nFix that, and the same command goes on.")
        return result

    def _read(self, job: Job) -> Result | None:
        metric = self._design.metric
        with self._runtime.store.connect() as connection:
            if not (record := read_trial(connection, job.trial)):
                return None
            scored = read_scores(connection, job.trial).get(self._design.scorer_key(metric, job.item))
            traces = [step.result for step in read_steps(connection, job.trial) if step.kind == TRACE]
        trace, sign = msgspec.json.decode(traces[0], type=Trace) if traces else Trace(), sign_of(self._design)
        if trace.fault == "crash":
            return Result(record, trace, metric.scale and metric.scale[sign < 0], -math.inf, record.error)
        if scored is None or scored.value is None:
            return Result(record, trace, None, None, scored.reason if scored else record.error)
        return Result(record, trace, scored.value, sign * scored.value, scored.reason)


def sign_of(design: Design) -> int:
    return 1 if design.metric.better == "higher" else -1


def figures(results: Sequence[Result]) -> Figures:
    records = [result.record for result in results if result.merit is not None]
    return Figures(
        len(records),
        _mean(result.score for result in results if result.score is not None),
        _mean(record.calls for record in records),
        _mean(record.usage and record.usage.total for record in records),
        _mean(record.usd for record in records),
    )


def _mean(values: Iterable[Any]) -> float | None:
    known = list(values)
    return fmean(known) if known and None not in known else None
