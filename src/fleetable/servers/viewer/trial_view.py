"""A trial is read from the journal and not the snapshot, so that a page shows a running one as it stands."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any, TypeVar

import msgspec

from fleetable.agent.episodes import STATE, read_state
from fleetable.agent.transcript import TranscriptEvent, owner, read_agent, speaker
from fleetable.agent.trial import ACCOUNT, FLEET, OUTSIDE
from fleetable.apps.forks.fork import read_forks
from fleetable.core.outcomes import LOST
from fleetable.fleets.shared import CHANGE
from fleetable.journal.browse import StepCount, count_steps, read_lost_steps
from fleetable.journal.records import ScoreRecord, by_label, read_scores, read_trial
from fleetable.scoring.detectors.turns import Flag
from fleetable.servers.viewer.flags import judges_flags, run_detectors
from fleetable.servers.viewer.ledgers import LEDGERS
from fleetable.servers.viewer.snapshot import SUSPENDED, UNDER_WAY
from fleetable.servers.viewer.visit import NotFound, Visit
from fleetable.study.analysis.records import Divergence
from fleetable.study.analysis.sharing import divergence_in, is_as_baseline

T = TypeVar("T")

MAX_SCANNED = 300
"""A trial with more turns is not scanned. Detectors read a whole trial, which for a large fleet takes longer than a page may."""


class TrialView:
    def __init__(self, visit: Visit, trial: str, arm: str = "") -> None:
        layout = visit.snapshot.layout
        if trial not in layout.places:
            raise NotFound(
                "No trial of the study as it now stands has this id. Its arm or its item may have been edited."
            )
        place = layout.places[trial]
        self._visit = visit
        self.id = trial
        self.path = f"/trial/{trial}"
        self.arm = arm or place.arm
        self.epoch = place.epoch
        self.item = layout.item(trial)
        self.record = read_trial(visit.connection, trial)
        self.counts: dict[str, Any] = msgspec.json.decode(self.record.counts) if self.record else {}
        self._kept = visit.snapshot.kept(trial) if self.record and self.record.outcome not in LOST else {}

    def once(self, name: str, read: Callable[[], T]) -> T:
        """Read something once for each visit, or once for all visits if the trial has ended for good."""
        if name not in self._kept:
            self._kept[name] = read()
        return self._kept[name]

    @cached_property
    def scores(self) -> dict[str, ScoreRecord]:
        design = self._visit.snapshot.design
        found = read_scores(self._visit.connection, self.id)
        return by_label(found, design.scorer_keys(design.arms[self.arm], self.item))

    @cached_property
    def flags(self) -> list[tuple[str, Flag]]:
        """Each flag is paired with the name of its detector."""
        layout = self._visit.snapshot.layout
        detectors = layout.detectors if self.is_scanned else {}
        found = run_detectors(detectors, layout.design, self._visit.connection, self.id) if detectors else []
        return [*judges_flags(layout.design, self.scores), *found]

    @property
    def is_scanned(self) -> bool:
        return sum(self.agents.values()) <= MAX_SCANNED

    @property
    def standing(self) -> str:
        """Say where a trial stands that has not ended."""
        snapshot = self._visit.snapshot
        if not (self.id in snapshot.begun or self._steps):
            return "not run"
        return UNDER_WAY if self.arm in snapshot.running_arms else SUSPENDED

    @cached_property
    def losses(self) -> list[TranscriptEvent]:
        """These steps were lost to a server or a sandbox, whether a worker, a guard or a judge took them."""
        return self.once(
            "losses",
            lambda: [TranscriptEvent(step, [], None) for step in read_lost_steps(self._visit.connection, self.id)],
        )

    @cached_property
    def final_state(self) -> Any:
        """This is the state in which the trial left its environment, or None."""
        return read_state(self._visit.connection, self.id) if any(s.kind == STATE for s in self._steps) else None

    @property
    def divergence(self) -> Divergence | None:
        return divergence_in(self.counts)

    @property
    def is_as_baseline(self) -> bool:
        return is_as_baseline(self.counts)

    @cached_property
    def forks(self) -> int:
        return len(read_forks(self._visit.connection, self.id))

    def worker_of(self, call: TranscriptEvent) -> str | None:
        """Name the worker that a `delegate` call started. Its number was drawn in a step within the call."""
        agent = owner(call.step.agent)
        if "roster" not in self.states:
            return None
        draws = self.once(
            f"draws of {agent}", lambda: [e for e in self.events(agent) if e.step.kind == f"{CHANGE}roster"]
        )
        numbers = (
            draw.result["result"] for draw in draws if draw.result and draw.address.startswith(f"{call.address}.")
        )
        return next((name for number in numbers if (name := f"{agent}/worker-{number}") in self.agents), None)

    def counted(self, prefix: str) -> dict[str, Any]:
        return {name.removeprefix(prefix): count for name, count in self.counts.items() if name.startswith(prefix)}

    @property
    def figures(self) -> dict[str, float]:
        """These are the fleet's own figures, without its curves."""
        return {name: value for name, value in self.counted(ACCOUNT).items() if isinstance(value, int | float)}

    @property
    def _steps(self) -> list[StepCount]:
        return self.once("steps", lambda: count_steps(self._visit.connection, self.id))

    @cached_property
    def agents(self) -> dict[str, int]:
        """This maps each of the fleet's agents to its number of turns."""
        return {s.agent: s.steps for s in self._steps if s.kind == "model" and not s.agent.startswith(OUTSIDE)}

    @property
    def outsiders(self) -> list[str]:
        """These others took steps too: judges, simulated users, and the command that runs an outside agent."""
        return list(dict.fromkeys(s.agent for s in self._steps if s.agent and s.agent not in self.agents))

    @cached_property
    def speaker(self) -> str:
        return speaker(self._steps) or FLEET

    @cached_property
    def states(self) -> list[str]:
        """These are the names of the state that the agents shared."""
        return list(dict.fromkeys(s.kind.removeprefix(CHANGE) for s in self._steps if s.kind.startswith(CHANGE)))

    @property
    def is_fleet(self) -> bool:
        return len(self.agents) > 1 or bool(self.states or self.ledgers)

    @cached_property
    def ledgers(self) -> list[str]:
        fleet = self._visit.snapshot.design.arms[self.arm].settings.fleet
        kinds = {s.kind for s in self._steps}
        return [kind for kind, ledger in LEDGERS.items() if kind in kinds and ledger.is_kept_by(fleet)]

    @cached_property
    def started(self) -> float:
        return self._steps[0].started if self._steps else 0

    @property
    def tabs(self) -> list[tuple[str, str]]:
        found = [("/fleet", "Agents"), ("", "Transcript")]
        if "board" in self.states:
            found.append(("/board", "Board"))
        found += [(f"/{LEDGERS[kind].title.lower()}", LEDGERS[kind].title) for kind in self.ledgers]
        if self.states:
            found.append(("/changes", "Shared state"))
        return found

    def events(self, agent: str) -> list[TranscriptEvent]:
        return read_agent(self._visit.connection, self.id, agent)


def folded(events: Sequence[TranscriptEvent]) -> list[tuple[bool, list[TranscriptEvent]]]:
    """Split events into stretches of conversation (True) and of bookkeeping (False), which pages fold away."""
    return [(is_conversation, list(stretch)) for is_conversation, stretch in groupby(events, _is_conversation)]


def _is_conversation(event: TranscriptEvent) -> bool:
    step = event.step
    is_own = step.agent == owner(step.agent) and (event.speaks or step.kind == "compaction")
    return is_own or bool(event.inputs) or step.state in ("ended", "lost")
