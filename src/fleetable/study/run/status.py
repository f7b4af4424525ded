"""Where a study stands."""

from typing import Any

from fleetable.core.prompts import LATEST
from fleetable.core.records import Record
from fleetable.journal.batches import read_batches
from fleetable.journal.ledger import charged
from fleetable.study.run.plan import plan_arm
from fleetable.study.spec import lock
from fleetable.study.spec.design import Design
from fleetable.study.spec.reading import reading


class ArmStatus(Record):
    planned: int
    done: int
    lost: int
    reuse: int
    rescore: int
    run: int
    outcomes: dict[str, int]


class BatchStatus(Record):
    model: str
    id: str | None
    """The vendor's id. It is null while the batch is being submitted, or if no answer came to that."""
    calls: int
    submitted: float
    reserved: dict[str, Any]


class Status(Record):
    """What `status --json` and `freeze --json` print."""

    version: str
    frozen: bool
    changes: list[str]
    prompts: dict[str, int]
    """The study's prompt `version`, and the `latest` one."""
    arms: dict[str, ArmStatus]
    spent: dict[str, Any]
    limits: dict[str, Any]
    batches: list[BatchStatus]
    """The batches whose replies have not been collected. What they have reserved is part of `spent`."""


def status(design: Design) -> Status:
    design.check_size(design.arms)
    now, before = lock.current(design), lock.stored(design)
    arms: dict[str, ArmStatus] = {}
    with reading(design) as connection:
        for name, arm in design.arms.items():
            plan = plan_arm(design, arm, connection)
            arms[name] = ArmStatus(
                planned=plan.to_run + plan.outcomes.total(),
                done=plan.outcomes.total(),
                lost=len(plan.lost),
                reuse=plan.outcomes.total() - plan.to_score,
                rescore=plan.to_score,
                run=plan.to_run,
                outcomes=dict(plan.outcomes),
            )
        spent = charged(connection)
        waiting = [batch for batch in read_batches(connection) if not batch.is_collected]
    limits = design.settings.limits
    return Status(
        version=now.version,
        frozen=before is not None,
        changes=lock.changes(before, now) if before else [],
        prompts={"version": design.prompts, "latest": LATEST},
        arms=arms,
        spent=spent._asdict(),
        limits={"usd": limits.usd, "tokens": limits.tokens},
        batches=[
            BatchStatus(
                model=batch.model,
                id=batch.id,
                calls=batch.calls,
                submitted=batch.started,
                reserved=batch.held._asdict(),
            )
            for batch in waiting
        ],
    )
