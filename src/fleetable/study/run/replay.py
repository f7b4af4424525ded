"""Run trials again from the journal, with no model and no tool, to check that the code still does what it did."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection

from fleetable.agent.trial import SCORING, TrialState
from fleetable.journal.budget import Budget
from fleetable.journal.records import TrialRecord, arms_tried, read_recorded, read_trials
from fleetable.journal.steps import Diverged, TrialLog
from fleetable.runtime.runtime import Runtime, open_runtime
from fleetable.study.run.execute import play
from fleetable.study.run.plan import Job
from fleetable.study.spec.arms import Arm
from fleetable.study.spec.design import Design


async def replay(design: Design, arms: Sequence[Arm]) -> dict[str, Any]:
    """The lock is not checked: the point is to see where edited code or settings part from the record."""
    design.check(arms)
    items = {item.id: item for item in design.items}
    replayed, differences = 0, []
    async with open_runtime(design.folder, Budget(tokens=0)) as runtime:  # a replay calls no model
        with runtime.store.connect() as connection:
            for arm in arms:
                for record in _latest(connection, design, arm):
                    replayed += 1
                    job = Job(arm, items[record.item], record.epoch, record.id, (), None)
                    if difference := await _difference(runtime, connection, job, record):
                        differences.append({"arm": arm.name, "item": record.item, "epoch": record.epoch, **difference})
    return {"replayed": replayed, "same": replayed - len(differences), "differences": differences}


def _latest(connection: Connection, design: Design, arm: Arm) -> list[TrialRecord]:
    """The trials of these very settings, or else those of the last arm of this name."""
    tried = arms_tried(connection)
    recorded = arm.id if arm.id in tried else next((id for id, name in reversed(tried.items()) if name == arm.name), "")
    keys = {item.id: design.item_key(arm, item) for item in design.items}
    records = [record._replace(counts=b"") for record, _ in read_trials(connection, recorded) if record.item in keys]
    records.sort(key=lambda record: (record.item_key == keys[record.item], record.finished))
    return list({(record.item, record.epoch): record for record in records}.values())


async def _difference(runtime: Runtime, connection: Connection, job: Job, record: TrialRecord) -> dict[str, Any] | None:
    recorded = read_recorded(connection, record.id)
    log = TrialLog(record.id, None, {key: step for key, step in recorded.items() if not step.agent.startswith(SCORING)})
    try:
        ending = await play(TrialState(runtime, log, job.arm.settings, job.item), job)
        if left := [step for step in log.recorded.values() if step.state != "begun"]:
            raise Diverged(min(left, key=lambda step: step.started), "is in the journal, but was not asked for")
    except Diverged as divergence:
        return {"agent": divergence.step.agent, "step": divergence.step.seq, "problem": str(divergence)}
    if (ending.outcome, ending.output) != (record.outcome, record.output):
        what = (
            "the answer differs"
            if ending.outcome == record.outcome
            else f"it ends {ending.outcome}, not {record.outcome}"
        )
        return {"agent": None, "step": None, "problem": f"all steps match, but {what}"}
    return None
