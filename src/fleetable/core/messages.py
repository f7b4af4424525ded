"""A conversation, in the one form that every protocol is translated to and from."""

from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import Any, Literal

from msgspec import Struct, json

from fleetable.core.items import cell_text

Role = Literal["system", "user", "assistant", "tool"]

BYTES_PER_TOKEN = 4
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


class Message(Struct, frozen=True, omit_defaults=True, dict=True):
    role: Role
    content: str = ""
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    call_id: str = ""
    """In a tool's result, the call that it answers."""
    is_error: bool = False
    native: dict[str, Any] | None = None
    """What the vendor wants back untouched, such as signed thinking, by the protocol that sent it."""

    def chat(self, arguments: Callable[[ToolCall], str] = attrgetter("arguments")) -> dict[str, Any]:
        """This message in the OpenAI chat form, which most other tools read."""
        message: dict[str, Any] = {"role": self.role, "content": self.content}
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
        return (len(json.encode(self.chat())) + len(self.reasoning.encode())) // BYTES_PER_TOKEN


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
    """A conversation for another model to read. Reasoning is left out."""
    return "\n\n".join(map(_message_as_text, messages))


def _message_as_text(message: Message) -> str:
    calls = [f"[call] {call.name} {call.arguments}" for call in message.tool_calls]
    return "\n".join([f"[{message.role}] {message.content}".rstrip(), *calls])


def as_task(messages: Sequence[Message]) -> str:
    """An item's opening messages as one text, for a reader that takes no chat history."""
    return messages[0].content if len(messages) == 1 else as_text(messages)
