"""The recorded trial that a fork starts from, and the points at which it can be cut."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import msgspec

from fleetable.agent.episodes import UNRESTORABLE
from fleetable.agent.transcript import speaker
from fleetable.agent.trial import GATEWAY, SCORING, workspaces_of
from fleetable.apps.forks.request import Refused
from fleetable.core.errors import InputError, suggest
from fleetable.core.items import Item
from fleetable.core.outcomes import LOST
from fleetable.core.setting_names import setting_name
from fleetable.journal.browse import count_steps
from fleetable.journal.records import ScoreRecord, TrialRecord, read_scores, read_steps, read_trial
from fleetable.journal.step_record import Step, by_key, in_order
from fleetable.study.io.show import find_item
from fleetable.study.spec.arms import Arm
from fleetable.study.spec.design import Design
from fleetable.study.spec.reading import reading

_OUTSIDE_AGENT = "command"
_NOT_RESTORED = {
    "fact": "an agent had recorded a fact by then, and a trial's own knowledge can't be taken back.",
    "harbor_setup": "a Harbor task's containers can't be taken back.",
}
"""The kinds of step whose effects a fork can't bring back."""


class Point(NamedTuple):
    """The moment just before one turn's reply arrived. With no agent, it is the moment just after the last reply."""

    agent: str
    turn: int
    seq: int
    """The turn's first step. Cutting the history to fit is part of a turn, so that step may precede the model call."""
    position: int
    """How many of the trial's steps had been committed."""


@dataclass(frozen=True)
class Origin:
    arm: Arm
    item: Item
    record: TrialRecord
    scores: dict[str, ScoreRecord]
    steps: Sequence[Step]
    """The steps, without the scorers', in the order in which they were committed."""
    speaker: str
    home: Path
    """The folder of its workspaces, as the trial left them."""

    @classmethod
    def load(cls, design: Design, arm_name: str, item_id: str, epoch: int) -> Self:
        arm, item = design.arm(arm_name), find_item(design, item_id)
        if epoch >= design.settings.epochs:
            raise InputError(f"{setting_name('epoch')}: the first is 0, and the last is {design.settings.epochs - 1}.")
        trial = design.trial_id(arm, item, epoch)
        with reading(design) as connection:
            record = read_trial(connection, trial)
            scores = read_scores(connection, trial)
            steps = [step for step in read_steps(connection, trial) if not step.agent.startswith(SCORING)]
            first = speaker(count_steps(connection, trial)) or ""
        which = f"trial of {arm.name} on item {item.id}, epoch {epoch},"
        if record is None:
            raise InputError(f"The {which} has not ended with today's settings. Run the study first.")
        if record.outcome in LOST:
            raise InputError(f"The {which} was lost ({record.outcome}). Take it up with `fleetable run --retry` first.")
        origin = cls(arm, item, record, scores, in_order(steps), first, workspaces_of(design.folder.state, trial))
        origin._refuse_unless_it_has_turns()
        return origin

    def _refuse_unless_it_has_turns(self) -> None:
        settings = self.arm.settings
        if any(step.kind == _OUTSIDE_AGENT for step in self.steps):
            raise Refused("an outside agent keeps its state in its own process, which can't be taken back to a turn.")
        if not settings.fleet.uses_agent_loop or settings.fleet.keeps_files:
            raise Refused(f"a `{settings.fleet.kind}` fleet has state that its journal doesn't hold.")
        if settings.task and self.home.exists():
            raise Refused("the study's `task` runs a sandbox of its own, which can't be taken back to a turn.")
        if not self.turns:
            raise InputError("No model had a turn in this trial, so there is nothing to fork.")

    @cached_property
    def turns(self) -> list[Point]:
        """The point before each turn of each agent, in the order in which the replies arrived."""
        points: list[Point] = []
        counts: dict[str, int] = {}
        recorded = by_key(self.steps)
        for position, step in enumerate(self.steps):
            if is_turn(step):
                first = step.seq
                while (earlier := recorded.get((step.agent, first - 1))) and shapes_the_prompt(earlier):
                    first -= 1
                counts[step.agent] = counts.get(step.agent, 0) + 1
                points.append(Point(step.agent, counts[step.agent], first, position))
        return points

    @property
    def has_own_agent(self) -> bool:
        """Whether an agent from another framework took part, through `team.gateway()`."""
        return any(step.agent.startswith(GATEWAY) for step in self.steps)

    @property
    def end(self) -> Point:
        return Point("", 0, 0, self.turns[-1].position + 1)

    def point(self, agent: str, turn: int) -> Point:
        """An agent may be named without its parents. With no name, it is the one that speaks for the fleet."""
        names = list(dict.fromkeys(point.agent for point in self.turns))
        wanted = agent or self.speaker
        found = [wanted] if wanted in names else [name for name in names if name.endswith(f"/{wanted}")]
        if len(found) != 1:
            problem = f"{setting_name('agent')}: no one agent named `{wanted[:100]}` had a turn in this trial."
            raise InputError(f"{problem} {suggest(wanted[:100], found or names)}")
        own = [point for point in self.turns if point.agent == found[0]]
        if turn > len(own):
            raise InputError(f"{setting_name('turn')}: {found[0]} had turns 1 to {len(own)} in this trial.")
        return own[turn - 1]

    def kept(self, point: Point) -> list[Step]:
        """The steps that a fork at this point starts with. What was still in flight is done anew."""
        return [
            step
            for step in self.steps[: point.position]
            if step.state != "begun" and not (step.agent == point.agent and step.seq >= point.seq)
        ]


def is_turn(step: Step) -> bool:
    return step.kind == "model" and step.state == "done" and "#" not in step.agent


def shapes_the_prompt(step: Step) -> bool:
    """Whether this is a context policy's step, or a call whose prompt the server found too long."""
    if step.kind == "model":
        return step.state == "ended" and msgspec.json.decode(step.result)[0] == "context_overflow"
    return step.kind == "compaction" or step.is_model_call


def refuse_if_known_to_be_lost(kept: Iterable[Step]) -> None:
    for step in kept:
        if step.kind == UNRESTORABLE:
            raise Refused(f"the environment can't be restored: {msgspec.json.decode(step.result)}.")
        if step.kind in _NOT_RESTORED:
            raise Refused(_NOT_RESTORED[step.kind])
