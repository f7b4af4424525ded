"""The four ways to offer tools. Each wraps a request and unwraps its reply, so the loop sees only tool calls."""

import json
import re
import uuid
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, Literal

from msgspec.structs import replace

from fleetable.core.messages import Message, Part, ToolCall, ToolSpec
from fleetable.core.prompts import prompt
from fleetable.models.calls import Request
from fleetable.models.protocols.encoding import arguments_object

ToolMode = Literal["native", "hint", "text", "constrained"]

_TAGGED = re.compile(r"<tool_call>(.*?)(?:</tool_call>|(?=<tool_call>)|\Z)", re.DOTALL)


def wrap(request: Request, mode: ToolMode) -> Request:
    if mode == "native" or not request.tools:
        return request
    if mode == "hint":
        hint = prompt("models/hint", names=", ".join(tool.name for tool in request.tools))
        return replace(request, messages=_with_system(request.messages, hint))
    listed = "\n".join(
        _dump({"name": tool.name, "description": tool.description, "parameters": tool.parameters})
        for tool in request.tools
    )
    messages = _with_system(list(_without_tools(request.messages, mode)), prompt(f"models/{mode}", tools=listed))
    schema = _schema(request.tools) if mode == "constrained" else request.schema
    return replace(request, messages=messages, tools=(), schema=schema)


def unwrap(message: Message, request: Request, mode: ToolMode) -> Message:
    """Turn the calls that a reply spells out into tool calls.

    A call that can't be read gets an empty name, and the gate tells the model so.
    """
    if mode in ("native", "hint") or not request.tools or message.tool_calls:
        return message
    found = _load(message.content) if mode == "constrained" else None
    if isinstance(found, dict) and found.keys() & {"tool_calls", "answer"}:
        calls = found.get("tool_calls") or []
        answer = found.get("answer") or ""
        listed = tuple(_call(entry, _dump(entry)) for entry in (calls if isinstance(calls, list) else [calls]))
        return replace(message, content=answer if isinstance(answer, str) else _dump(answer), tool_calls=listed)
    text, calls = calls_in_text(message.content, [tool.name for tool in request.tools])
    return replace(message, content=text, tool_calls=calls)


def calls_in_text(text: str, names: Collection[str]) -> tuple[str, tuple[ToolCall, ...]]:
    """Split a reply into its text and its calls. A call is in tags, or is a whole reply of JSON."""
    if tagged := _TAGGED.findall(text):
        calls = []
        for raw in tagged:
            found = _load(raw)
            entries = found if found and isinstance(found, list) else [found]
            calls += [_call(entry, raw.strip()) for entry in entries]
        return text.partition("<tool_call>")[0].strip(), tuple(calls)
    found = _load(text)
    entries = found if isinstance(found, list) else [found]
    if entries and all(isinstance(entry, dict) and str(entry.get("name")) in names for entry in entries):
        return "", tuple(_call(entry, text) for entry in entries)
    return text, ()


def _call(entry: Any, raw: str) -> ToolCall:
    id = f"call_{uuid.uuid4().hex[:20]}"
    if not isinstance(entry, dict) or not isinstance(entry.get("name"), str):
        return ToolCall(id, "", raw)
    arguments = entry.get("arguments", entry.get("parameters")) or {}
    return ToolCall(id, entry["name"], arguments if isinstance(arguments, str) else _dump(arguments))


def _load(text: str) -> Any:
    try:
        return json.loads(text.strip().removeprefix("```json").strip("`"))
    except (ValueError, RecursionError):
        return None


def _dump(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False).encode(errors="replace").decode()


def _with_system(messages: Sequence[Message], text: str) -> list[Message]:
    if messages[0].role == "system":
        return [Message("system", f"{messages[0].content}\n\n{text}"), *messages[1:]]
    return [Message("system", text), *messages]


def _without_tools(messages: Iterable[Message], mode: ToolMode) -> Iterator[Message]:
    results: list[Part] = []
    for message in messages:
        if message.role == "tool":
            results += ["\n" if results else "", "<tool_response>\n", *message.parts(), "\n</tool_response>"]
            continue
        if results:
            yield Message("user").with_parts(results)
            results = []
        yield _as_written(message, mode) if message.role == "assistant" else message
    if results:
        yield Message("user").with_parts(results)


def _as_written(message: Message, mode: ToolMode) -> Message:
    calls = [{"name": c.name, "arguments": arguments_object(c)} if c.name else c.arguments for c in message.tool_calls]
    if mode == "constrained":
        return replace(message, content=_dump({"tool_calls": calls, "answer": message.content}), tool_calls=())
    tagged = [f"<tool_call>\n{call if isinstance(call, str) else _dump(call)}\n</tool_call>" for call in calls]
    return replace(message, content="\n".join([message.content, *tagged]).strip(), tool_calls=())


def _schema(tools: Iterable[ToolSpec]) -> dict[str, Any]:
    def closed(**properties: Any) -> dict[str, Any]:
        return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}

    options, shared = [], {}
    for tool in tools:
        shared |= tool.parameters.get("$defs", {})  # a `$ref` starts from the root
        arguments = {"additionalProperties": False} | {
            key: value for key, value in tool.parameters.items() if key != "$defs"
        }
        options.append(closed(name={"type": "string", "enum": [tool.name]}, arguments=arguments))
    schema = closed(tool_calls={"type": "array", "items": {"anyOf": options}}, answer={"type": "string"})
    return schema | ({"$defs": shared} if shared else {})
