"""What a scorer is given, and what it gives back."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from fleetable.agent.transcript import TranscriptEvent, blind_transcript, fleet_events
from fleetable.agent.trial import TrialState
from fleetable.core.items import Row


@dataclass(frozen=True)
class Score:
    """A value of None is no score: the trial is counted as missing, with this reason."""

    value: float | bool | None
    reason: str = ""


class Trial:
    """One finished trial. It doesn't tell which arm it belongs to."""

    def __init__(self, state: TrialState, output: str, outcome: str, task: str) -> None:
        self._state, self._task = state, task
        self._rival: Trial | None = None
        """For a pairwise judge, the control's trial on the same item."""
        self.item: Row = Row(state.item.row)
        self.target: Any = state.item.target
        self.output = output
        self.outcome = outcome

    @cached_property
    def messages(self) -> list[dict[str, Any]]:
        """The first agent's whole conversation, in the OpenAI chat form."""
        return [message.chat() for event in self._events for message in event.messages()]

    @property
    def workspace(self) -> Path | None:
        """The folder as the agents left it. None if the study has none."""
        return self._state.scored_workspace().as_left()

    @cached_property
    def _agents(self) -> dict[str, list[TranscriptEvent]]:
        with self._state.runtime.store.connect() as connection:
            return fleet_events(connection, self._state.log.trial)

    @property
    def _events(self) -> list[TranscriptEvent]:
        return next(iter(self._agents.values()), [])

    @property
    def _transcript(self) -> str:
        return blind_transcript(self._agents) or self.output
