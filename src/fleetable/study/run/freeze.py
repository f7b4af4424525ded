"""`fleetable freeze`: accept a study's changed inputs, and on request the latest prompts."""

from pathlib import Path

from fleetable.core.prompts import LATEST
from fleetable.core.tasks import run_blocking
from fleetable.journal.provenance import put_prompt_version
from fleetable.runtime.model_keys import record_terms
from fleetable.study.run.plan import trials_of
from fleetable.study.run.status import Status, status
from fleetable.study.run.trial_runner import open_runner
from fleetable.study.run.upgrade import carry_over
from fleetable.study.spec import lock
from fleetable.study.spec.arms import Arm, distinct
from fleetable.study.spec.design import UPGRADED, Design, has_journal
from fleetable.study.spec.reading import reading


def freeze(path: Path, *, upgrade: bool = False) -> Status:
    """Write the lock, and give the study's status with what changed. It calls no model."""
    design = Design.load(path, prompts=LATEST if upgrade else None)
    design.check(design.select([]))
    before, now = lock.stored(design), lock.current(design)
    sources = {str(source): source for arm in design.arms.values() for source in arm.settings.tools}
    for source in sources.values():
        run_blocking(source.freeze(design.folder))
    if before and has_journal(design.folder):  # a judge's earlier price and timeout stand only in the old lock
        with reading(design) as connection:
            record_terms(connection, before.settings)
    # The lock comes first, so that the next run finishes an upgrade that was cut short.
    lock.write(design, now)
    if upgrade:
        run_blocking(_carry_over_all(design))
    found = status(design)
    found["changes"] = lock.changes(before, now) if before else []
    return found


async def _carry_over_all(design: Design) -> None:
    async with open_runner(design) as runner:

        async def carry_over_held(arms: list[Arm]) -> None:
            for arm in arms:
                await carry_over(runner.runtime, design, arm, trials_of(design, arm, design.all_items))

        await runner.runtime.writer.call(lambda connection: put_prompt_version(connection, UPGRADED, design.prompts))
        await runner.holding(distinct(design.arms.values()), carry_over_held)
