"""Continuations run again from the journal, as trials do."""

from collections.abc import Sequence

from fleetable.apps.forks.continuation import read_continuations
from fleetable.core.prompts import using_prompts
from fleetable.journal.budget import Budget
from fleetable.journal.records import read_trial
from fleetable.runtime.runtime import open_runtime
from fleetable.study.run.execute import has_diverged
from fleetable.study.run.replay import Replayed, replay_ended
from fleetable.study.spec.arms import Arm
from fleetable.study.spec.design import Design
from fleetable.study.spec.reading import reading


async def replay_forks(design: Design, arms: Sequence[Arm]) -> Replayed:
    """Replay the continuations that have ended, of these arms' trials as they now stand."""
    names, items = {arm.name for arm in arms}, {item.id: item for item in design.items}
    with reading(design) as connection:
        ended = [
            (one, record)
            for one in read_continuations(connection).values()
            if one.arm in names and one.item in items and (record := read_trial(connection, one.id))
            if one.origin == design.trial_id(design.arms[one.arm], items[one.item], one.epoch)
            if one.change.arm in ("", *design.arms) and not has_diverged(record)
        ]
    differences = []
    if ended:
        with using_prompts(design.prompts):
            async with open_runtime(design.folder, Budget(tokens=0)) as runtime:
                for one, record in ended:
                    if difference := await replay_ended(runtime, one.job(design), record):
                        place = {"arm": one.arm, "item": one.item, "epoch": one.epoch, "continuation": one.id}
                        differences.append(place | difference._asdict())
    return Replayed(replayed=len(ended), same=len(ended) - len(differences), differences=differences)
