"""The server's side of each protocol: reading a client's request, and wording the reply."""

import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar

from fleetable.core.messages import Message, ToolSpec
from fleetable.models.calls import Reply

Event = dict[str, Any]


@dataclass
class ClientRequest:
    """A client's request, in no protocol's terms."""

    messages: list[Message] = field(default_factory=list)
    origins: list[int] = field(default_factory=list)
    """For each message, the entry of the client's own list at which it starts."""
    tools: list[ToolSpec] = field(default_factory=list)
    schema: dict[str, Any] | None = None
    tool_choice: str = ""
    """It is `required`, `none`, a tool's name, or nothing."""
    stop: list[str] = field(default_factory=list)
    client_tool_names: dict[str, dict[str, str]] = field(default_factory=dict)
    """How the client names the tools that had to be renamed."""
    untranslatable: list[str] = field(default_factory=list)
    """Parts that only a server of the same protocol can take."""

    def add(self, message: Message, origin: int) -> None:
        self.messages.append(message)
        self.origins.append(origin)

    def text(self, content: Any) -> str:
        """Flatten a message's content, and note each part that is not text."""
        if content is None or isinstance(content, str):
            return content or ""
        texts = []
        for part in content:
            text = part.get("text", part.get("refusal"))
            if text is None:
                self.untranslatable.append(str(part["type"]))
                text = f"[{part['type']}]"
            texts.append(text)
        return "\n".join(texts)


class Dialect(ABC):
    """An instance words one reply."""

    ENTRIES: ClassVar[str] = "messages"
    """The field of a request that holds the conversation."""
    LIMITS: ClassVar[tuple[str, ...]] = ("max_tokens",)
    """The fields of a request that can limit the reply's tokens."""
    HEADERS: ClassVar[tuple[str, ...]] = ()
    """The client's headers that a server of the same protocol needs."""
    CLOSING: ClassVar[bytes] = b""
    """The bytes that close a stream."""

    def __init__(self, model: str) -> None:
        self.model = model
        self.client_tool_names: dict[str, dict[str, str]] = {}
        self.id = uuid.uuid4().hex

    @staticmethod
    @abstractmethod
    def read(body: dict[str, Any]) -> ClientRequest: ...

    @staticmethod
    @abstractmethod
    def options(asked: ClientRequest) -> dict[str, Any]:
        """Word the choice of tool and the stop sequences, for an upstream of this protocol."""

    @abstractmethod
    def whole(self, reply: Reply) -> dict[str, Any]:
        """Word a reply that is not streamed."""

    @abstractmethod
    def begin(self) -> Iterator[Event]:
        """Open a stream."""

    @abstractmethod
    def text(self, delta: str) -> Iterator[Event]:
        """Stream one piece of the reply's text."""

    @abstractmethod
    def end(self, reply: Reply) -> Iterator[Event]:
        """End a stream with the tool calls, the reason for stopping and the usage."""

    def error(self, code: str, message: str) -> Event:
        return {"error": {"type": code, "code": code, "message": message, "param": None}}

    def stream_error(self, code: str, message: str) -> Event:
        return self.error(code, message)
