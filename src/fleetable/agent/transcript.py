"""A trial's conversations, read back from its steps."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import dropwhile, pairwise
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection

from fleetable.agent.context.policy import Compaction
from fleetable.agent.tools.tool import ToolResult
from fleetable.agent.trial import MAIN, OUTSIDE
from fleetable.core.errors import shorten
from fleetable.core.messages import Message, as_text, images_in
from fleetable.journal.browse import StepCount, read_steps_of
from fleetable.journal.images import link_images
from fleetable.journal.records import read_inputs, read_steps
from fleetable.journal.steps import Step
from fleetable.models.calls import Reply

_RESULTS: dict[str, Any] = {"model": Reply, "tool": ToolResult, "compaction": Compaction}


class TranscriptEvent(NamedTuple):
    step: Step
    inputs: list[Message]
    result: Any
    """The step's decoded result, which is None unless the step is done."""

    def messages(self) -> Iterator[Message]:
        yield from self.inputs
        if self.result and self.step.kind in ("model", "tool"):
            yield self.result.message

    @property
    def speaks(self) -> bool:
        """Whether its result is a model's or a tool's message. Most other steps are bookkeeping."""
        return self.step.kind == "tool" or self.step.is_model_call

    @property
    def address(self) -> str:
        return address(self.step)

    def brief(self, limit: int) -> str:
        """Describe in one line a step that is no message."""
        step, kind = self.step, self.step.kind
        if step.state in ("ended", "lost"):
            return shorten(": ".join(filter(None, [kind, *msgspec.json.decode(step.result)])), limit)
        if step.state != "done":
            return f"{kind}: {'under way, or cut short' if step.state == 'begun' else step.state}"
        if kind.startswith("change:"):
            arguments = msgspec.json.encode(self.result["arguments"]).decode()[1:-1]
            line = f"{kind.removeprefix('change:')}.{self.result['method']}({shorten(arguments, limit // 2)})"
            if self.result["result"] is not None:
                line += f" → {msgspec.json.encode(self.result['result']).decode()}"
            return shorten(line, limit)
        return shorten(f"{kind}: {step.result.decode()}", limit)


def owner(agent: str) -> str:
    """The steps of `lead#3` are the lead's."""
    return agent.partition("#")[0]


def address(step: Step) -> str:
    """Number a step within its owner: `3`, or `3.1` for the first of the steps that were set aside before the third."""
    return ".".join([*step.agent.split("#")[1:], str(step.seq)])


def read_events(connection: Connection, trial: str) -> dict[str, list[TranscriptEvent]]:
    """Read each agent's steps, in the order in which the agents began."""
    agents: dict[str, list[TranscriptEvent]] = {}
    for step in read_steps(connection, trial):
        agents.setdefault(step.agent, []).append(_event(connection, step))
    return dict(sorted(agents.items(), key=lambda entry: (entry[0] != MAIN, entry[1][0].step.started)))


def read_agent(connection: Connection, trial: str, agent: str) -> list[TranscriptEvent]:
    """Read one agent's steps with its bookkeeping, without reading the rest of its fleet."""
    return in_order(_event(connection, step) for step in read_steps_of(connection, trial, agent))


def in_order(events: Iterable[TranscriptEvent]) -> list[TranscriptEvent]:
    """Sort one agent's steps. What was set aside comes before the step that it led up to."""
    ordered = sorted(events, key=lambda event: (*map(int, event.address.split(".")), math.inf))
    for at, (call, after) in enumerate(pairwise(ordered[:])):
        if call.step.kind == "model" and call.result and after.step.kind == "compaction" and not after.inputs:
            ordered[at : at + 2] = after, call  # the gateway records a cut only once a call has worked with it
    return ordered


def _event(connection: Connection, step: Step) -> TranscriptEvent:
    kind = _RESULTS.get(step.kind.partition(":")[0], Any)
    result = msgspec.json.decode(step.result, type=kind) if step.state == "done" else None
    event = TranscriptEvent(step, read_inputs(connection, step), result)
    link_images(connection.engine.connect, images_in(event.messages()))
    return event


def fleet_events(connection: Connection, trial: str) -> dict[str, list[TranscriptEvent]]:
    """Read the steps of the fleet's agents, the one that speaks for it first."""
    agents = {
        agent: events
        for agent, events in read_events(connection, trial).items()
        if not agent.startswith(OUTSIDE) and any(event.step.kind == "model" for event in events)
    }
    first = _first({agent: len(events) for agent, events in agents.items()})
    return {first: agents[first]} | agents if first else {}


def speaker(counts: Sequence[StepCount]) -> str | None:
    """Name the agent that `fleet_events` puts first, without reading any step."""
    work = {count.agent: 0 for count in counts if count.kind == "model" and not count.agent.startswith(OUTSIDE)}
    for count in counts:
        if count.agent in work:
            work[count.agent] += count.steps
    return _first(work)


def _first(work: Mapping[str, int]) -> str | None:
    """Choose the main agent, or else the parent that worked longest."""
    return MAIN if MAIN in work else max(work, key=lambda agent: (-agent.count("/"), work[agent]), default=None)


def read_conversations(connection: Connection, trial: str) -> dict[str, list[Message]]:
    return {
        agent: [m for event in events for m in event.messages()]
        for agent, events in fleet_events(connection, trial).items()
    }


def blind_messages(events: Iterable[TranscriptEvent]) -> list[Message]:
    """Return an agent's work from its first reply on. The prompts before that would give the arm away."""
    messages = [message for event in events for message in event.messages()]
    return list(dropwhile(lambda message: message.role != "assistant", messages))


def blind_transcript(agents: dict[str, list[TranscriptEvent]]) -> str:
    """Return the first agent's work as text, without the prompts that would give the arm away."""
    return as_text(blind_messages(next(iter(agents.values()), [])))


class Prompt(NamedTuple):
    """What a model was sent: the head, the bridge and the tail. Its context policy dropped the rest."""

    head: list[Message]
    dropped: list[Message]
    bridge: list[Message]
    tail: list[Message]


def prompt_of(events: Sequence[TranscriptEvent], call: TranscriptEvent) -> Prompt:
    """Rebuild the conversation as it stood at one of an agent's turns. `events` are as `read_agent` gives them."""
    own = [event for event in events if event.step.agent == call.step.agent]
    history: list[Message] = []
    cut = None
    for event in own[: own.index(call)]:
        history += event.inputs
        if event.result and event.step.kind == "compaction":
            cut = event.result
        elif event.result and event.step.kind in ("model", "tool"):
            was_cut_off = event.step.kind == "model" and event.result.stop != "end"
            history.append(replace(event.result.message, tool_calls=()) if was_cut_off else event.result.message)
    history += call.inputs
    if cut is None:
        return Prompt(history, [], [], [])
    return Prompt(history[: cut.head], history[cut.head : cut.resume], cut.bridge, cut.tail(history))
