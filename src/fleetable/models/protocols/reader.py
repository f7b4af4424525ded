"""What the protocols' readers share: a reply is gathered in parts, whole or from a stream."""

import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import msgspec

from fleetable.core.messages import Message, ToolCall
from fleetable.core.usage import Usage
from fleetable.models.calls import Reply, Stack, Stop
from fleetable.models.failures import Failure


@dataclass
class CallParts:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)

    def add(self, arguments: Any) -> None:
        """Some servers send an object where the protocol says text."""
        if arguments is not None:
            self.arguments.append(arguments if isinstance(arguments, str) else msgspec.json.encode(arguments).decode())


class Reader(ABC):
    def __init__(self, protocol: str) -> None:
        self.stack = Stack(protocol)
        self.text: list[str] = []
        self.reasoning: list[str] = []
        self.calls: list[CallParts] = []
        self.native: list[dict[str, Any]] = []
        self.stop: Stop | None = None
        """It is unset until the server says that the reply is over."""
        self.usage: Usage | None = None
        self.billed: float | None = None
        self.hour_cache_write = 0
        self.paused = False
        """Whether the server broke off its own use of tools, for the client to have it go on."""
        self.last_event_at = 0.0
        """The time of the last stream event, on the monotonic clock."""

    @abstractmethod
    def read_whole(self, body: dict[str, Any]) -> None: ...

    @abstractmethod
    def read_event(self, event: dict[str, Any]) -> None: ...

    def read_error(self, text: str) -> bool:
        """Take in an error that really tells what the model did, and say whether this was one."""
        return False

    def end_with_bad_call(self, attempt: str) -> None:
        """End with a call that the server couldn't parse. It has no name, so the gate tells the model of its mistake."""
        self.calls.append(CallParts(arguments=[attempt]))
        self.stop = "end"

    def reply(self, *, may_pause: bool = False) -> Reply:
        if self.stop is None or (self.paused and not may_pause):
            raise Failure("garbled", "the reply ended before the model had finished", maybe_billed=True)
        thought, text = split_thinking("".join(self.text))
        calls = tuple(_finished(self.calls))
        # A model that chooses to say nothing still writes a token to end its turn.
        is_empty = not (thought or text or calls or any(self.reasoning) or self.native)
        if is_empty and self.stop == "end" and not (self.usage and self.usage.output):
            raise Failure("garbled", "the reply is empty, and the model wrote no token", maybe_billed=True)
        native = {self.stack.protocol: self.native} if self.native else None
        message = Message("assistant", text, "".join(self.reasoning) + thought, calls, native=native)
        return Reply(
            message, self.stop, self.usage, self.billed, stack=self.stack, hour_cache_write=self.hour_cache_write
        )


def _finished(calls: Iterable[CallParts]) -> Iterable[ToolCall]:
    seen = set()
    for call in calls:
        # Results are matched to calls by id, so each needs its own.
        id = call.id if call.id and call.id not in seen else f"call_{uuid.uuid4().hex[:20]}"
        seen.add(id)
        yield ToolCall(str(id), str(call.name), "".join(call.arguments).strip() or "{}")


def split_thinking(text: str) -> tuple[str, str]:
    """Split a leading `<think>` section from the answer. A chat template may have opened it in the prompt."""
    opened = text.lstrip().startswith("<think>")
    thought, closed, answer = text.partition("</think>" if opened else "\n</think>")
    if opened or (closed and "<think>" not in thought):
        return thought.strip().removeprefix("<think>").strip(), answer.lstrip()
    return "", text


def count(usage: dict[str, Any] | None, key: str) -> int:
    value = usage.get(key) if usage else None
    return max(0, int(value)) if value else 0
