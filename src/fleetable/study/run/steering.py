"""A person's message to a swarm or to research that is under way."""

import logging
from pathlib import Path
from typing import NamedTuple

import msgspec

from fleetable.agent import inbox
from fleetable.agent.transcript import owner
from fleetable.core.errors import InputError
from fleetable.core.outcomes import LOST
from fleetable.journal.browse import read_steps_like
from fleetable.journal.records import read_trial
from fleetable.study.run.real_work import is_real_work
from fleetable.study.spec.arms import CONTROL
from fleetable.study.spec.design import Design
from fleetable.study.spec.reading import reading

log = logging.getLogger(__name__)

MAX_MESSAGE = 8000


class Told(NamedTuple):
    text: str
    heard_by: int
    """The number of agents that have read it."""


def tell(design: Design, text: str) -> None:
    """Leave a message that each agent reads before its next turn. A job that has stopped reads it when it goes on."""
    if not is_real_work(design.settings):
        raise InputError("only `swarm` and `research` take messages. One would spoil a study.", design.folder.root)
    if not 0 < len(text.strip()) <= MAX_MESSAGE:
        raise InputError(f"A message takes 1 to {MAX_MESSAGE:,} characters.")
    if has_ended(design):
        raise InputError("this job has ended, so no agent would read the message.", design.folder.root)
    design.folder.state.mkdir(exist_ok=True)
    inbox.send(design.folder.state, text.strip().encode(errors="replace").decode())


def has_ended(design: Design) -> bool:
    with reading(design) as connection:
        record = read_trial(connection, _trial(design))
    return record is not None and record.outcome not in LOST


def messages(design: Design) -> list[Told]:
    """All that was sent, in order."""
    if not (sent := inbox.sent(design.folder.state)):
        return []
    heard: dict[str, int] = {}
    with reading(design) as connection:
        for step in read_steps_like(connection, _trial(design), "told"):
            if step.state == "done":
                agent = owner(step.agent)
                heard[agent] = heard.get(agent, 0) + len(msgspec.json.decode(step.result))
    return [Told(text, sum(count > number for count in heard.values())) for number, text in enumerate(sent)]


def warn_of_unheard(folder: Path) -> None:
    if inbox.sent(folder / ".fleetable"):
        for told in messages(Design.load(folder)):
            if not told.heard_by:
                log.warning("This message came after every agent's last turn, so none read it: %s", told.text)


def _trial(design: Design) -> str:
    return design.trial_id(design.arms[CONTROL], design.items[0], 0)
