"""One trial, whole."""

from typing import NamedTuple

from fleetable.agent.transcript import TranscriptEvent, read_events
from fleetable.core.errors import InputError, suggest
from fleetable.journal.records import ScoreRecord, TrialRecord, read_scores, read_trial
from fleetable.study.run.plan import reading
from fleetable.study.spec.design import Design


class Shown(NamedTuple):
    record: TrialRecord | None
    """None while the trial is under way."""
    scores: dict[str, ScoreRecord]
    agents: dict[str, list[TranscriptEvent]]


def show(design: Design, arm_name: str, item_id: str, epoch: int) -> Shown:
    arm, items = design.arm(arm_name), {item.id: item for item in design.items}
    found = [item_id] if item_id in items else [id for id in items if id.startswith(item_id)]
    if len(found) != 1:
        raise InputError(f"No one item has the id `{item_id}`. {suggest(item_id, list(found or items)[:1000])}")
    item = items[found[0]]
    trial = design.trial_id(arm, item, epoch)
    with reading(design) as connection:
        record, scores, agents = (
            read_trial(connection, trial),
            read_scores(connection, trial),
            read_events(connection, trial),
        )
    if not record and not agents:
        raise InputError(f"The arm {arm.name} has not run on item {item.id}, epoch {epoch}, with today's settings.")
    keys = {scorer.label: design.scorer_key(scorer, item) for scorer in design.settings.scorers}
    return Shown(record, {label: scores[key] for label, key in keys.items() if key in scores}, agents)
