"""Where a study stands."""

from contextlib import closing
from typing import Any

from fleetable.core.prompts import LATEST
from fleetable.core.records import Record
from fleetable.journal.spending import read_spending
from fleetable.journal.store import Store
from fleetable.study.run.plan import plan_arm
from fleetable.study.spec import lock
from fleetable.study.spec.design import Design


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
    reserved: dict[str, Any]
    """The worst case of the calls that are in flight, or that wait in a batch. It counts against the limits too."""
    unconfirmed: dict[str, Any]
    """The part of `spent` that was in flight when a run died, and so may not have been billed."""
    stopped: str | None
    """Why the latest run stopped early, if it did."""
    limits: dict[str, Any]
    batches: list[BatchStatus]
    """The batches whose replies have not been collected. What they have reserved is part of `reserved`."""


def status(design: Design) -> Status:
    design.check_size(design.arms)
    now, before = lock.current(design), lock.stored(design)
    arms: dict[str, ArmStatus] = {}
    with closing(Store(design.folder.state, create=False)) as store, store.connect() as connection:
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
        spending = read_spending(store, connection)
    limits = design.settings.limits
    return Status(
        version=now.version,
        frozen=before is not None,
        changes=lock.changes(before, now) if before else [],
        prompts={"version": design.prompts, "latest": LATEST},
        arms=arms,
        spent=spending.spent._asdict(),
        reserved=spending.reserved._asdict(),
        unconfirmed=spending.unconfirmed._asdict(),
        stopped=spending.stopped,
        limits={"usd": limits.usd, "tokens": limits.tokens},
        batches=[
            BatchStatus(
                model=batch.model,
                id=batch.id,
                calls=batch.calls,
                submitted=batch.started,
                reserved=batch.held._asdict(),
            )
            for batch in spending.batches
        ],
    )
