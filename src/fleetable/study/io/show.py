"""All that the journal holds of one trial."""

from typing import NamedTuple

from fleetable.agent.transcript import TranscriptEvent, read_events
from fleetable.core.errors import InputError, suggest
from fleetable.core.items import Item
from fleetable.journal.records import ScoreRecord, TrialRecord, by_label, read_scores, read_trial
from fleetable.study.spec.design import Design
from fleetable.study.spec.reading import reading


class Shown(NamedTuple):
    record: TrialRecord | None
    """It is None while the trial is under way."""
    scores: dict[str, ScoreRecord]
    agents: dict[str, list[TranscriptEvent]]


def find_item(design: Design, item_id: str) -> Item:
    """The item that has this id, or else the only one whose id starts with it."""
    items = {item.id: item for item in design.items}
    found = [item_id] if item_id in items else [id for id in items if id.startswith(item_id)]
    if len(found) != 1:
        raise InputError(f"No one item has the id `{item_id}`. {suggest(item_id, list(found or items)[:1000])}")
    return items[found[0]]


def show(design: Design, arm_name: str, item_id: str, epoch: int) -> Shown:
    arm, item = design.arm(arm_name), find_item(design, item_id)
    trial = design.trial_id(arm, item, epoch)
    with reading(design) as connection:
        record = read_trial(connection, trial)
        scores = read_scores(connection, trial)
        agents = read_events(connection, trial)
    if not record and not agents:
        raise InputError(f"The arm {arm.name} has not run on item {item.id}, epoch {epoch}, with today's settings.")
    return Shown(record, by_label(scores, design.scorer_keys(arm, item)), agents)
