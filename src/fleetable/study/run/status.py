"""Where a study stands."""

from typing import Any

from fleetable.core.prompts import LATEST
from fleetable.journal.budget import charged
from fleetable.study.run.plan import plan_arm, reading
from fleetable.study.spec import lock
from fleetable.study.spec.design import Design


def status(design: Design) -> dict[str, Any]:
    """Give what `status --json` prints."""
    now, before = lock.current(design), lock.stored(design)
    arms = {}
    with reading(design) as connection:
        for name, arm in design.arms.items():
            plan = plan_arm(design, arm, connection)
            arms[name] = {
                "planned": plan.to_run + plan.outcomes.total(),
                "done": plan.outcomes.total(),
                "lost": len(plan.lost),
                **plan.summary(),
                "outcomes": dict(plan.outcomes),
            }
        spent = charged(connection)
    limits = design.settings.limits
    return {
        "version": now.version,
        "frozen": before is not None,
        "changes": lock.changes(before, now) if before else [],
        "prompts": {"version": design.prompts, "latest": LATEST},
        "arms": arms,
        "spent": spent._asdict(),
        "limits": {"usd": limits.usd, "tokens": limits.tokens},
    }
