"""Run trials again from the journal, with no model and no tool, to check that the code still does what it did."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from sqlalchemy import Connection

from fleetable.agent.trial import SCORING, WENT_ON, TrialState
from fleetable.core.outcomes import LOST
from fleetable.core.prompts import using_prompts
from fleetable.core.records import Record
from fleetable.journal.budget import Budget
from fleetable.journal.records import TrialRecord, arms_tried, read_recorded, read_trials
from fleetable.journal.steps import ANY_REQUEST, Diverged, Interruption, Step, TrialLog
from fleetable.runtime.runtime import Runtime, open_runtime
from fleetable.study.run.execute import play
from fleetable.study.run.plan import Job
from fleetable.study.spec.arms import Arm
from fleetable.study.spec.design import Design

_Steps = dict[tuple[str, int], Step]


class Difference(NamedTuple):
    """Where a replay parts from the record. If every step matches, it has no agent and no step."""

    agent: str | None
    step: int | None
    problem: str


class Replayed(Record):
    """What `replay --json` prints."""

    replayed: int
    same: int
    differences: list[dict[str, Any]]
    """Each has the trial's `arm`, `item` and `epoch`, and the fields of `Difference`."""


async def replay(design: Design, arms: Sequence[Arm]) -> Replayed:
    """Replay the trials of these arms. The lock is not checked: the point is to see what an edit changes."""
    design.check(arms)
    items = {item.id: item for item in design.items}
    replayed, differences = 0, []
    with using_prompts(design.prompts):
        async with open_runtime(design.folder, Budget(tokens=0)) as runtime:  # a replay calls no model
            for arm in arms:
                with runtime.store.connect() as connection:
                    records = _latest(connection, design, arm)
                for record in records:
                    replayed += 1
                    job = Job(arm, items[record.item], record.epoch, record.id)
                    if difference := await replay_ended(runtime, job, record):
                        place = {"arm": arm.name, "item": record.item, "epoch": record.epoch}
                        differences.append(place | difference._asdict())
    return Replayed(replayed=replayed, same=replayed - len(differences), differences=differences)


async def replay_ended(runtime: Runtime, job: Job, record: TrialRecord) -> Difference | None:
    """Replay a trial that has ended. It must ask for the same steps, and end in the same way."""
    steps = _fleet_steps(runtime, job)
    if record.outcome in LOST and any(step.state == "lost" for step in steps.values()):
        return await _replay_unfinished(runtime, job, steps)  # The loss stopped each of its agents wherever it stood.
    log = TrialLog(job.trial, None, steps)
    try:
        ending = await play(TrialState(runtime, log, job.arm.settings, job.item), job)
    except Diverged as divergence:
        return _difference(divergence)
    if difference := _step_left_over(log):
        return difference
    if record.outcome in LOST and record.has_flag(WENT_ON):
        return None
    if ending.outcome != record.outcome:
        return Difference(None, None, f"all steps match, but it ends {ending.outcome}, not {record.outcome}")
    if ending.output != record.output:
        return Difference(None, None, "all steps match, but the answer differs")
    return None


async def can_go_on(runtime: Runtime, job: Job) -> bool:
    """Whether a trial that has not ended still asks for every step that it has recorded."""
    return await _replay_unfinished(runtime, job, _fleet_steps(runtime, job)) is None


async def _replay_unfinished(runtime: Runtime, job: Job, steps: _Steps) -> Difference | None:
    return await replay_unfinished(
        TrialState(runtime, UnfinishedLog(job.trial, steps), job.arm.settings, job.item), job
    )


async def replay_unfinished(state: TrialState, job: Job) -> Difference | None:
    """Replay a trial as far as its steps go. The state's log is an `UnfinishedLog`."""
    log = state.log
    with suppress(Diverged):  # either an agent came to the end of its steps, or the log has kept the difference
        await play(state, job)
    return _difference(log.interruption) if isinstance(log.interruption, Diverged) else _step_left_over(log)


def _difference(divergence: Diverged) -> Difference:
    return Difference(divergence.step.agent, divergence.step.seq, str(divergence))


def _step_left_over(log: TrialLog) -> Difference | None:
    left = [step for step in log.recorded.values() if step.state not in ("begun", "lost")]
    if not left:
        return None
    return _difference(Diverged(min(left, key=lambda step: step.started), "is in the journal, but was not asked for"))


class UnfinishedLog(TrialLog):
    """An agent that comes to the end of its recorded steps does not interrupt the others, so all are checked."""

    def __init__(self, trial: str, recorded: _Steps) -> None:
        self._steps = dict(recorded)
        super().__init__(trial, None, recorded)

    @property
    def interruption(self) -> Interruption | None:
        return self._interruption

    @interruption.setter
    def interruption(self, error: Interruption | None) -> None:  # pyright: ignore[reportIncompatibleVariableOverride]
        self._interruption = None if isinstance(error, Diverged) and self._is_next(error.step) else error

    def _is_next(self, asked: Step) -> bool:
        """Whether the journal lacks this step, or holds its beginning and no result."""
        earlier = self._steps.get((asked.agent, asked.seq))
        return earlier is None or (earlier.kind == asked.kind and earlier.request in (asked.request, ANY_REQUEST))


def _fleet_steps(runtime: Runtime, job: Job) -> _Steps:
    with runtime.store.connect() as connection:
        recorded = read_recorded(connection, job.trial)
    return {key: step for key, step in recorded.items() if not step.agent.startswith(SCORING)}


def _latest(connection: Connection, design: Design, arm: Arm) -> list[TrialRecord]:
    """The trials of these very settings, or else those of the last arm of this name."""
    tried = arms_tried(connection)
    arm_id = arm.id
    if arm_id not in tried:
        arm_id = next((id for id, name in reversed(tried.items()) if name == arm.name), "")
    keys = {item.id: design.item_key(arm, item) for item in design.items}
    records = [record._replace(counts=b"") for record, _ in read_trials(connection, arm_id) if record.item in keys]
    # For each item and epoch the last one wins: that of the item as it is now, or else the newest.
    records.sort(key=lambda record: (record.item_key == keys[record.item], record.finished))
    return list({(record.item, record.epoch): record for record in records}.values())
