"""What the protocols' requests share."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any, TypeVar

import msgspec

from fleetable.core.messages import Message, ToolCall, ToolSpec, decode_object, has_images, images_in
from fleetable.core.prompts import prompt_version
from fleetable.models.prompt_memo import PromptMemo

T = TypeVar("T")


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


def encode_each(messages: Sequence[Message], encode: Callable[[Message], T], memo: PromptMemo | None) -> Sequence[T]:
    """The forms may be shared with the caller's other requests, so they must not be changed."""
    return memo.each(messages, encode) if memo else list(map(encode, messages))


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
