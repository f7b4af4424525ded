"""What the protocols' requests share."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any, TypeVar

import msgspec

from fleetable.core.messages import Message, ToolCall, ToolSpec, decode_object, has_images, images_in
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


def flat_name(name: str, namespace: str | None) -> str:
    """Name a tool of the Responses API in one word, as the other protocols do. `functions` is its default namespace."""
    return f"{namespace}__{name}" if namespace and namespace != "functions" else name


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
    return [vars(message).get(name) or _encode_and_keep(message, name, encode) for message in messages]


def _encode_and_keep(message: Message, name: str, encode: Callable[[Message], T]) -> T:
    """An image's base64 is not kept, since it would stay in memory after a context policy has dropped the image."""
    return encode(message) if message.images else vars(message).setdefault(name, encode(message))


def with_images_after_results(messages: Sequence[Message]) -> Sequence[Message]:
    """Where a tool's result can hold only text, its images follow the turn's results in a user's message."""
    if not has_images(messages):
        return messages
    moved: list[Message] = []
    for are_results, group in groupby(messages, lambda message: message.role == "tool"):
        turn = list(group)
        images = images_in(turn) if are_results else ()
        if not images:
            moved += turn
            continue
        moved += [result.with_parts([result.marked_text()]) for result in turn]
        labelled = [part for image in images for part in (f"{image.marker}, from a tool's result:", image)]
        moved.append(Message("user").with_parts(labelled))
    return moved
