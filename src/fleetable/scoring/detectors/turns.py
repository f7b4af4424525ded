"""What a detector reads: the replies of all agents in one order, each with its calls and their results."""

import heapq
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from fleetable.agent.transcript import TranscriptEvent
from fleetable.agent.trial import MAIN, workspaces_of
from fleetable.core.folder import Folder
from fleetable.core.images import Image
from fleetable.core.messages import Message, ToolCall, images_in


@dataclass(slots=True)
class Action:
    name: str
    arguments: dict[str, Any]
    result: str | None = None
    """The call's result, or None if the log has none."""
    failed: bool = False


@dataclass(slots=True)
class Turn:
    agent: str
    step: int
    """The step's number in `fleetable show`. In an imported log it is the message's position, from 0."""
    text: str
    actions: list[Action] = field(default_factory=list)
    heard: str = ""
    """What the agent was told since its last turn. System prompts are left out: they could give the arm away."""
    workspace: str = MAIN
    images: list[Image] = field(default_factory=list)
    """The images whose markers are in what it heard and in its results."""

    @property
    def is_program(self) -> bool:
        """Some frameworks give a program's output as the message of an agent."""
        return bool(re.search("terminal|executor|proxy", self.agent, re.I))


class Flag(NamedTuple):
    agent: str
    step: int
    reason: str

    def __str__(self) -> str:
        return f"{self.agent}, step {self.step}: {self.reason}"

    @classmethod
    def parse(cls, text: str) -> "Flag":
        """Read a flag back from the stored reason of a score."""
        found = re.fullmatch(r"(.*?), step (\d+): (.*)", text, re.DOTALL)
        assert found
        return cls(found[1], int(found[2]), found[3])


def turns_of(messages: Iterable[tuple[str, int, Message]], workspace: str = MAIN) -> list[Turn]:
    """Make turns of one conversation, in which each message comes with its speaker and its step."""
    turns: list[Turn] = []
    waiting: dict[str, Action] = {}
    heard: list[Message] = []
    for agent, step, message in messages:
        if message.role == "assistant":
            actions = [Action(call.name, _arguments(call)) for call in message.tool_calls]
            waiting |= {call.id: action for call, action in zip(message.tool_calls, actions, strict=True)}
            told = "\n".join(one.marked_text() for one in heard)
            turns.append(Turn(agent, step, message.content, actions, told, workspace, list(images_in(heard))))
            heard = []
        elif message.role == "tool" and (action := waiting.pop(message.call_id, None)):
            action.result, action.failed = message.marked_text(), message.is_error
            turns[-1].images += message.images
        elif message.role != "system":
            heard.append(message)
    return turns


def trial_turns(agents: dict[str, list[TranscriptEvent]], folder: Folder, trial: str) -> list[Turn]:
    """Merge the turns of a trial's agents, in the order in which their replies arrived."""
    timed = []
    workspaces = workspaces_of(folder.state, trial)
    for agent, events in agents.items():
        arrived = {event.step.seq: event.step.finished for event in events}
        turns = turns_of(_messages(agent, events), _workspace_of(agent, workspaces))
        if turns and agent == MAIN:  # Its opening is the task, in the arm's own words.
            turns[0].heard = ""
        timed.append([(arrived.get(turn.step, 0), turn) for turn in turns])
    return [turn for _, turn in heapq.merge(*timed, key=lambda entry: entry[0])]


def _messages(agent: str, events: list[TranscriptEvent]) -> Iterator[tuple[str, int, Message]]:
    for event in events:
        imported = event.step.kind == "model" and event.result and event.result.stack.protocol == "imported"
        if imported or event.step.kind == "given":  # One step holds the whole conversation.
            yield from ((agent, position, message) for position, message in enumerate(event.messages()))
            continue
        # A reply among a step's inputs is an item's chat history, which no agent of this trial wrote.
        yield from ((agent, event.step.seq, message) for message in event.inputs if message.role != "assistant")
        if event.result and event.step.kind in ("model", "tool"):
            yield agent, event.step.seq, event.result.message


def _workspace_of(agent: str, workspaces: Path) -> str:
    """A private workspace is named after its agent, whose children work there too."""
    name = agent.replace("/", "+")
    while name and not (workspaces / name).is_dir():
        name = name.rpartition("+")[0]
    return name or MAIN


def _arguments(call: ToolCall) -> dict[str, Any]:
    try:
        return msgspec.json.decode(call.arguments or "{}", type=dict)
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return {"unreadable": call.arguments}
