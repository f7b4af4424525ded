"""What the protocols' requests share."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import msgspec

from fleetable.core.messages import Message, ToolCall, ToolSpec, decode_object
from fleetable.core.prompts import prompt_version

T = TypeVar("T")
LONG = 24
"""In a conversation of fewer messages, keeping their encoded forms would cost more memory than it saves time."""


def without_none(body: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in body.items() if value is not None}


def merged(body: dict[str, Any], extra: dict[str, Any]) -> dict[str, Any]:
    """Add a study's `extra_body`. Gemini keeps the limit on tokens among its other settings, so those are merged too."""
    if "generationConfig" in body and isinstance(extra.get("generationConfig"), dict):
        return body | extra | {"generationConfig": body["generationConfig"] | extra["generationConfig"]}
    return body | extra


def openai_parameters(tool: ToolSpec) -> dict[str, Any]:
    """OpenAI refuses an object with no `properties`, which is how many MCP servers describe no arguments."""
    if "properties" in tool.parameters or prompt_version() < 2:
        return tool.parameters
    return {"type": "object", "properties": {}} | tool.parameters


def call_name(call: ToolCall) -> str:
    """Give a past call's name. One that couldn't be read has none, and servers refuse an empty name."""
    return call.name or "unreadable_call"


def arguments_object(call: ToolCall) -> dict[str, Any]:
    """Give a past call's arguments as an object. Servers refuse a history in which they are not a JSON object."""
    try:
        return decode_object(call.arguments)
    except (msgspec.DecodeError, RecursionError):
        return {"unreadable_arguments": call.arguments}


def arguments_text(call: ToolCall) -> str:
    arguments = arguments_object(call)
    return msgspec.json.encode(arguments).decode() if "unreadable_arguments" in arguments else call.arguments


def encode_each(messages: Sequence[Message], encode: Callable[[Message], T]) -> list[T]:
    """A long conversation is sent again at each turn, so its messages keep their encoded form. Don't mutate it."""
    if len(messages) < LONG:
        return [encode(message) for message in messages]
    name = encode.__qualname__
    return [vars(message).get(name) or vars(message).setdefault(name, encode(message)) for message in messages]
