"""What built-in scorers know of a trial beyond `Trial`'s public members."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from fleetable.agent.transcript import TranscriptEvent, fleet_events
from fleetable.agent.trial import TrialState
from fleetable.core.folder import Folder
from fleetable.core.messages import Message


@dataclass
class ScoringContext:
    state: TrialState
    opening: Sequence[Message]
    """The task in the control's wording, since an arm's own could give the arm away."""
    has_followups: bool = False
    retry: bool = False
    """Whether a judge is asked anew where the journal holds only unreadable replies."""

    @property
    def folder(self) -> Folder:
        return self.state.runtime.folder

    @cached_property
    def agents(self) -> dict[str, list[TranscriptEvent]]:
        """The steps of each agent, with the first agent first."""
        with self.state.runtime.store.connect() as connection:
            return fleet_events(connection, self.state.log.trial)

    @property
    def events(self) -> list[TranscriptEvent]:
        """The first agent's steps."""
        return next(iter(self.agents.values()), [])

    @cached_property
    def followups(self) -> list[Message]:
        """The first agent's earlier answers, each with the user's turn that followed it."""
        return followups_in(self.events) if self.has_followups else []


def followups_in(events: Sequence[TranscriptEvent]) -> list[Message]:
    """Give each of an agent's answers that the user replied to, followed by that reply."""
    messages = [message for event in events for message in event.messages()]
    before_the_first_reply = len(events[0].inputs) if events else 0
    exchanges = []
    for said, heard in pairwise(messages[before_the_first_reply:]):
        if said.role == "assistant" and heard.role == "user":
            exchanges += [Message("assistant", said.content), heard]
    return exchanges
