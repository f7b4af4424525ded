"""Versions of a harness on chosen items. They are trials like any other, so none is paid for twice."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any, NamedTuple

import msgspec

from fleetable.agent.transcript import read_events
from fleetable.agent.trial import OUTSIDE
from fleetable.apps.grow.versions import Figures
from fleetable.core.errors import Stopped
from fleetable.core.files import write_whole
from fleetable.core.hashing import digest
from fleetable.core.items import Item
from fleetable.core.messages import Message
from fleetable.core.outcomes import LOST
from fleetable.core.yamlfile import read_yaml, write_yaml
from fleetable.fleets.episode import recorded_opening
from fleetable.fleets.harness.fleet import TRACE, Harness, Trace
from fleetable.journal.records import TrialRecord, read_scores, read_steps, read_trial, set_lost_aside
from fleetable.study.run.execute import Ending
from fleetable.study.run.plan import Job
from fleetable.study.run.trial_runner import TrialRunner
from fleetable.study.run.upgrade import carry_over
from fleetable.study.spec.arms import CONTROL, Arm, arm_files
from fleetable.study.spec.data.prompts import opening
from fleetable.study.spec.design import Design
from fleetable.study.spec.settings import ArmNotes

ARM = "grown"
FILE = "grown.py"
_OUTAGES = ("retries_exhausted", "unavailable", "sandbox_error")


class Result(NamedTuple):
    record: TrialRecord
    trace: Trace
    score: float | None
    """A crash has the worst score of the scale. What a server or a scorer lost has none."""
    merit: float | None
    """The score, with its sign changed if that makes higher better."""
    reason: str

    @property
    def cost(self) -> float:
        """The trial's cost in money, or failing that in tokens or calls."""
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
    """Gives the results of a harness's versions, and has the study's trial runner run those that are missing."""

    def __init__(self, runner: TrialRunner) -> None:
        self._runner = runner
        self._runtime = runner.runtime
        self._design = runner.design
        self._results: dict[str, Result] = {}

    def arm(self, source: str) -> Arm:
        """An arm for this source. It has the identity that the study's own arm will have, so its trials are reused."""
        design = self._design
        path = design.folder.state / "grow" / f"{digest(source)}.py"
        write_whole(path, source)
        write_yaml(path.with_suffix(".yaml"), with_harness(design, str(path)))
        arm = design.read_arm(ARM, path.with_suffix(".yaml"))
        fleet = arm.identity["fleet"] | {"file": FILE}
        files = {FILE if name == str(path) else name: content for name, content in arm.identity["files"].items()}
        return replace(arm, identity=arm.identity | {"fleet": fleet, "files": files}, known_as="")

    async def run(self, arm: Arm, items: Sequence[Item], epoch: int = 0) -> list[Result]:
        """Only the metric scores these trials."""
        design = self._design
        jobs = [Job(arm, item, epoch, design.trial_id(arm, item, epoch), [design.metric]) for item in items]
        if unread := [job for job in jobs if job.trial not in self._results]:
            await self._runner.holding([arm], lambda _: self._complete(arm, unread))
        return [self._results[job.trial] for job in jobs]

    def opening(self, result: Result, item: Item) -> list[Message]:
        messages = opening(self._design.arms[CONTROL].settings.dataset, item.row)
        with self._runtime.store.connect() as connection:
            return recorded_opening(connection, result.record.id, messages)

    def replies(self, result: Result) -> dict[str, list[Message]]:
        """All that the model and the tools said in a trial, by agent."""
        with self._runtime.store.connect() as connection:
            agents = read_events(connection, result.record.id)
        return {
            name: [event.result.message for event in events if event.result and event.step.kind in ("model", "tool")]
            for name, events in agents.items()
            if not name.startswith(OUTSIDE)
        }

    async def _complete(self, arm: Arm, jobs: list[Job]) -> None:
        await carry_over(self._runtime, self._design, arm, jobs)
        to_run, lost, unscored = [], [], []
        for job in jobs:
            found = self._read(job)
            if found is None:
                to_run.append(job)
            elif found.merit is not None:
                self._results[job.trial] = found
            elif found.record.outcome in LOST:
                lost.append(job)
            else:  # its scorer failed, or has not run yet
                unscored.append(job._replace(outcome=found.record.outcome))
        to_run += lost + unscored
        if not to_run:
            return
        await self._runner.reopen(job.trial for job in lost)
        await self._runtime.writer.call(lambda connection: set_lost_aside(connection, [job.trial for job in unscored]))
        await self._runner.run(iter(to_run), len(to_run), _stop_at_an_outage)
        await self._runtime.writer.commit()
        for job in to_run:
            result = self._read(job)
            assert result
            self._results[job.trial] = result

    def _read(self, job: Job) -> Result | None:
        metric = self._design.metric
        with self._runtime.store.connect() as connection:
            record = read_trial(connection, job.trial)
            if record is None:
                return None
            scored = read_scores(connection, job.trial).get(self._design.scorer_key(metric, job.item))
            traces = [step.result for step in read_steps(connection, job.trial) if step.kind == TRACE]
        trace = msgspec.json.decode(traces[0], type=Trace) if traces else Trace()
        sign = sign_of(self._design)
        if trace.fault == "crash":
            worst = min(metric.scale, key=lambda end: sign * end) if metric.scale else None
            return Result(record, trace, worst, -math.inf, record.error)
        if scored is None or scored.value is None:
            return Result(record, trace, None, None, scored.reason if scored else record.error)
        return Result(record, trace, scored.value, sign * scored.value, scored.reason)


def _stop_at_an_outage(job: Job, ending: Ending) -> None:
    if ending.outcome in _OUTAGES:
        raise Stopped(f"{ending.outcome}: {ending.error}\nFix that, and the same command goes on.")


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
