"""The server's side of each protocol: reading a client's request, and wording the reply."""

import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar

from msgspec.structs import replace

from fleetable.core.content_parts import IMAGE_TYPES, image_source
from fleetable.core.images import Image, is_data_url
from fleetable.core.messages import Message, ToolSpec, joined
from fleetable.core.prompts import prompt_version
from fleetable.models.calls import Reply

Event = dict[str, Any]
Entry = dict[str, Any]
"""One message or item of a client's conversation, as the client wrote it."""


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
    """How the client names the tools that had to be renamed, and the type of their calls if it is special."""
    untranslatable: list[str] = field(default_factory=list)
    """Parts that only a server of the same protocol can take."""
    unread_images: int = 0
    """How many of those parts are images, such as one that is given by a web address."""

    def add(self, message: Message, origin: int) -> None:
        self.messages.append(message)
        self.origins.append(origin)

    def text(self, content: Any) -> str:
        """Flatten content in which no vendor takes an image, and note each part that is not text."""
        if content is None or isinstance(content, str):
            return content or ""
        return "\n".join(map(self._text_of, content))

    def filled(self, message: Message, content: Any) -> Message:
        """Give a message the text and images of a client's content."""
        if not isinstance(content, list) or message.role not in ("user", "tool"):
            return replace(message, content=self.text(content))
        return message.with_parts(joined(self._image_of(part) or self._text_of(part) for part in content))

    def _image_of(self, part: dict[str, Any]) -> Image | None:
        """Under prompt version 1 an image only passes through, as the digests in those journals have it."""
        if part.get("type") not in IMAGE_TYPES:
            return None
        source = image_source(part)
        if isinstance(source, str) and is_data_url(source) and prompt_version() >= 2:
            return Image.of(source)
        self.unread_images += 1
        return None

    def _text_of(self, part: dict[str, Any]) -> str:
        text = part.get("text", part.get("refusal"))
        if text is not None:
            return text
        if part["type"] == "tool_reference" and prompt_version() >= 2:  # Another protocol gets all tools at once.
            return f"The tool {part['tool_name']} is available."
        self.untranslatable.append(str(part["type"]))
        return f"[{part['type']}]"


class Dialect(ABC):
    """An instance words one reply."""

    ENTRIES: ClassVar[str] = "messages"
    """The field of a request that holds the conversation."""
    LIMITS: ClassVar[tuple[str, ...]] = ("max_tokens",)
    """The fields of a request that can limit the reply's tokens."""
    TEXT_PART: ClassVar[str] = "text"
    """The type of a content part that holds a user's or a tool's text."""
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

    @staticmethod
    def spliced(head: list[Entry], dropped: list[Entry], rest: list[Entry]) -> list[Entry]:
        """Join a conversation across the entries that a compaction dropped."""
        return head + rest

    @staticmethod
    def enforce_reasoning(body: dict[str, Any], ours: dict[str, Any]) -> dict[str, Any]:
        """Take out of a body whatever of the client's would override, or clash with, the arm's `reasoning`."""
        return body

    @classmethod
    def without_images(cls, entry: Entry, note: str) -> Entry:
        """Put a note in the place of each image in an entry."""
        if entry.get("type") in IMAGE_TYPES:
            return {"type": cls.TEXT_PART, "text": note}
        lists = [key for key in ("content", "output") if isinstance(entry.get(key), list)]
        return entry | {key: [cls.without_images(part, note) for part in entry[key]] for key in lists}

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
