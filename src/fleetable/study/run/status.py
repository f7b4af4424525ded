"""Where a study stands, and what freezing it would mean."""

from typing import Any

from fleetable.core.tasks import run_blocking
from fleetable.journal.budget import charged
from fleetable.study.run.plan import plan_arm, reading
from fleetable.study.spec import lock
from fleetable.study.spec.design import Design


def status(design: Design) -> dict[str, Any]:
    now, before = lock.current(design), lock.stored(design)
    arms = {}
    with reading(design) as connection:
        for name, arm in design.arms.items():
            plan = plan_arm(design, arm, connection)
            arms[name] = {
                "planned": plan.to_run + plan.outcomes.total(),
                "done": plan.outcomes.total(),
                "lost": len(plan.lost),
            }
            arms[name] |= plan.summary() | {"outcomes": dict(plan.outcomes)}
        spent = charged(connection)
    limits = design.settings.limits
    return {
        "version": now.version,
        "frozen": before is not None,
        "changes": now.changes_since(before) if before else [],
        "arms": arms,
        "spent": spent._asdict(),
        "limits": {"usd": limits.usd, "tokens": limits.tokens},
    }


def freeze(design: Design) -> dict[str, Any]:
    design.check(design.select([]))
    found = status(design)
    for source in {str(source): source for arm in design.arms.values() for source in arm.settings.tools}.values():
        run_blocking(source.freeze(design.folder))
    lock.write(design, lock.current(design))
    return found | {"frozen": True}
