"""A conversation, in the one form that every protocol is translated to and from."""

import re
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import Any, Literal

from msgspec import Struct, json
from msgspec.structs import replace

from fleetable.core.images import Image
from fleetable.core.items import cell_text
from fleetable.core.prompts import clip

Role = Literal["system", "user", "assistant", "tool"]
Part = str | Image

BYTES_PER_TOKEN = 4
_images_of = attrgetter("images")
decode_object = json.Decoder(dict[str, Any]).decode
"""This decoder is made once, because naming the type at each call costs more than most decoding."""


class ToolCall(Struct, frozen=True, gc=False):
    id: str
    name: str
    arguments: str
    """The JSON text as the model wrote it, which may be broken."""


class ToolSpec(Struct, frozen=True):
    name: str
    description: str
    parameters: dict[str, Any]


class Message(Struct, frozen=True, omit_defaults=True):
    """One message of a conversation."""

    role: Role
    """Who it is from: `system`, `user`, `assistant` or `tool`."""
    content: str = ""
    """Its text."""
    reasoning: str = ""
    """What the model thought before it wrote the text, if the vendor shows that."""
    tool_calls: tuple[ToolCall, ...] = ()
    """The calls that the model asks for, each with `id`, `name` and `arguments`."""
    call_id: str = ""
    """In a tool's result, the call that it answers."""
    is_error: bool = False
    """Whether a tool's result reports a failure."""
    native: dict[str, Any] | None = None
    """What the vendor wants back untouched, such as signed thinking, by the protocol that sent it."""
    images: tuple[Image, ...] = ()
    """The images that come with the text."""
    image_offsets: tuple[int, ...] = ()
    """For each image, how many characters of the content come before it. Without these, the images come first."""

    def parts(self) -> list[Part]:
        """The stretches of text and the images, in their order."""
        parts: list[Part] = []
        start = 0
        for image, offset in zip(self.images, self.image_offsets or [0] * len(self.images), strict=True):
            parts += [self.content[start:offset], image]
            start = offset
        return [part for part in (*parts, self.content[start:]) if part != ""]

    def with_parts(self, parts: Iterable[Part]) -> "Message":
        """This message, with these in place of its content and images."""
        texts, images, offsets, length = [], [], [], 0
        for part in parts:
            if isinstance(part, str):
                texts.append(part)
                length += len(part)
            else:
                images.append(part)
                offsets.append(length)
        kept_offsets = tuple(offsets) if any(offsets) else ()
        return replace(self, content="".join(texts), images=tuple(images), image_offsets=kept_offsets)

    def clipped(self, limit: int) -> "Message":
        """This message with the middle of a long text left out. Every image stays, and then comes before the text."""
        if len(self.content) <= limit:
            return self
        return replace(self, content=clip(self.content, limit), image_offsets=())

    def marked_text(self) -> str:
        """The content, with each image's marker in its place. `illustrated` puts the images back."""
        if not self.images:
            return self.content
        return "".join(part if isinstance(part, str) else part.marker for part in self.parts())

    def chat(self, arguments: Callable[[ToolCall], str] = attrgetter("arguments")) -> dict[str, Any]:
        """This message in the OpenAI chat form, which most other tools read."""
        message: dict[str, Any] = {"role": self.role, "content": self.content}
        if self.images:
            message["content"] = list(map(_chat_part, self.parts()))
        if self.tool_calls:
            message["tool_calls"] = [
                {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments(call)}}
                for call in self.tool_calls
            ]
        if self.call_id:
            message["tool_call_id"] = self.call_id
        return message

    def tokens(self) -> int:
        """A guess at the size. It depends on the message alone, so every run guesses the same."""
        if self.images:
            return self.with_parts([self.content]).tokens() + sum(image.tokens() for image in self.images)
        return (len(json.encode(self.chat())) + len(self.reasoning.encode())) // BYTES_PER_TOKEN


def _chat_part(part: Part) -> dict[str, Any]:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    return {"type": "image_url", "image_url": {"url": part.data_url()}}


_MARKER = re.compile(r"(\[image [0-9a-f]{12}\])")


def joined(parts: Iterable[Part]) -> list[Part]:
    """Put a line break between texts that are next to each other."""
    spaced: list[Part] = []
    for part in parts:
        follows_text = bool(spaced) and isinstance(spaced[-1], str) and isinstance(part, str)
        spaced += ["\n", part] if follows_text else [part]
    return spaced


def markers_in(text: str) -> list[str]:
    return _MARKER.findall(text)


def has_images(messages: Iterable[Message]) -> bool:
    return any(map(_images_of, messages))


def images_in(messages: Iterable[Message]) -> tuple[Image, ...]:
    return tuple(image for message in messages for image in message.images)


def illustrated(message: Message, images: Iterable[Image]) -> Message:
    """Show each of these images after its marker's first mention. So a prompt that quotes a message keeps its images."""
    unseen = {image.marker: image for image in images}
    if not unseen or message.images:
        return message
    parts: list[Part] = []
    for text in _MARKER.split(message.content):
        parts += [text, unseen.pop(text)] if text in unseen else [text]
    return message.with_parts(parts)


_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
}


def from_chat(entry: dict[str, Any], text: str) -> Message:
    """Convert a message from the OpenAI chat form. The caller has already read its content into `text`."""
    calls = tuple(
        ToolCall(call["id"], call["function"]["name"], cell_text(call["function"]["arguments"]))
        for call in entry.get("tool_calls") or ()
    )
    return Message(_ROLES[entry["role"].lower()], text, tool_calls=calls, call_id=entry.get("tool_call_id") or "")


def as_text(messages: Iterable[Message]) -> str:
    """A conversation for another model to read. Reasoning is left out, and a marker stands for each image."""
    return "\n\n".join(map(_message_as_text, messages))


def _message_as_text(message: Message) -> str:
    calls = [f"[call] {call.name} {call.arguments}" for call in message.tool_calls]
    return "\n".join([f"[{message.role}] {message.marked_text()}".rstrip(), *calls])


def as_task(messages: Sequence[Message]) -> str:
    """An item's opening messages as one text, for a reader that takes no chat history."""
    return messages[0].marked_text() if len(messages) == 1 else as_text(messages)
