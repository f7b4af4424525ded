"""A passage is one text that a trial holds, as a reader sees it and not as it is stored."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection

from fleetable.agent.episodes import STATE
from fleetable.agent.transcript import address, owner
from fleetable.core.items import cell_text, cell_value
from fleetable.core.messages import Message
from fleetable.core.outcomes import LOST
from fleetable.journal.browse import read_endings, read_messages, read_reasons, stream_steps
from fleetable.journal.steps import Step


class Passage(NamedTuple):
    trial: str
    agent: str
    step: str
    """This and `agent` are empty for a trial's answer, its error and its scores' reasons."""
    what: str
    text: str


class _Turn(msgspec.Struct):
    message: Message


_read_turn = msgspec.json.Decoder(_Turn).decode


def read_passages(connection: Connection, trials: Collection[str]) -> Iterator[Passage]:
    """Read these trials' steps in the order in which they began, and then their endings."""
    said: set[tuple[str, int]] = set()
    for steps in stream_steps(connection, trials, STATE):
        messages = read_messages(connection, {digest for step in steps for digest in step.inputs.split()})
        for step in steps:
            place = (step.trial, owner(step.agent), address(step))
            for what, text in _texts_of_step(step, [messages[digest] for digest in step.inputs.split()]):
                if text:
                    said.add((step.trial, hash(text)))
                    yield Passage(*place, what, text)
    for trial, what, text in _texts_of_endings(connection, trials):
        if text and (trial, hash(text)) not in said:  # An answer is most often the last reply again.
            yield Passage(trial, "", "", what, text)


def _texts_of_step(step: Step, inputs: list[Message]) -> Iterator[tuple[str, str]]:
    for message in inputs:
        yield from _texts_of_message(message)
    if step.state in ("ended", "lost"):
        yield "error", msgspec.json.decode(step.result)[-1]
    elif step.state == "done" and step.kind == STATE:
        yield "final state", "\n".join(_lines(msgspec.json.decode(step.result)))
    elif step.state == "done" and (step.is_model_call or step.kind == "tool"):
        yield from _texts_of_message(_read_turn(step.result).message)


def _texts_of_message(message: Message) -> Iterator[tuple[str, str]]:
    yield "reasoning", message.reasoning
    yield {"tool": "tool result", "assistant": "reply"}.get(message.role, f"{message.role} message"), message.content
    for call in message.tool_calls:
        arguments = cell_value(call.arguments)
        yield "tool call", "\n".join([call.name, *_lines(call.arguments if arguments is None else arguments)])


def _texts_of_endings(connection: Connection, trials: Collection[str]) -> Iterator[tuple[str, str, str]]:
    for trial, outcome, output, error in read_endings(connection, trials):
        yield trial, "last words" if outcome in LOST else "answer", output
        yield trial, "error", error
    for trial, name, reason in read_reasons(connection, trials):
        yield trial, f"reason of {name}", reason


def _lines(value: Any) -> Iterator[str]:
    """Give each key and value in some JSON without its quotes and escapes."""
    waiting = [("", value)]
    while waiting:
        key, value = waiting.pop()
        if isinstance(value, dict | list) and value:
            if key:
                yield f"{key}:"
            waiting += reversed(value.items() if isinstance(value, dict) else [("", entry) for entry in value])
        else:
            yield f"{key}: {cell_text(value)}" if key else cell_text(value)
