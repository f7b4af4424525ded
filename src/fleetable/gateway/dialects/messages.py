"""Anthropic's Messages API."""

import json
from collections.abc import Iterator
from typing import Any, ClassVar

from msgspec.structs import replace

from fleetable.core.items import cell_text
from fleetable.core.messages import Message, ToolCall, ToolSpec
from fleetable.core.usage import Usage
from fleetable.gateway.dialects import ClientRequest, Dialect, Event
from fleetable.models.calls import Reply
from fleetable.models.protocols.messages import THOUGHTS, encode_blocks

_REASONS = {"length": "max_tokens", "allowance": "max_tokens", "refusal": "refusal"}
_ERRORS = {"insufficient_quota": "billing_error", "context_length_exceeded": "invalid_request_error"}


class MessagesDialect(Dialect):
    HEADERS: ClassVar = ("anthropic-beta",)
    _blocks = 0

    @staticmethod
    def read(body: dict[str, Any]) -> ClientRequest:
        choice = body.get("tool_choice") or {}
        asked = ClientRequest(stop=body.get("stop_sequences") or [])
        asked.tool_choice = choice.get("name") or {"any": "required", "none": "none"}.get(choice.get("type", ""), "")
        asked.schema = ((body.get("output_config") or {}).get("format") or {}).get("schema")
        if system := asked.text(body.get("system")):
            asked.add(Message("system", system), 0)
        for origin, entry in enumerate(body["messages"]):
            content = entry["content"]
            blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
            _read_turn(asked, entry["role"], blocks, origin)
        for tool in body.get("tools") or ():
            if "input_schema" in tool:
                asked.tools.append(ToolSpec(tool["name"], tool.get("description") or "", tool["input_schema"]))
            else:
                asked.untranslatable.append(f"tool of type {tool['type']}")
        return asked

    @staticmethod
    def options(asked: ClientRequest) -> dict[str, Any]:
        kinds = {"": None, "auto": None, "required": {"type": "any"}, "none": {"type": "none"}}
        return {
            "stop_sequences": asked.stop,
            "tool_choice": kinds.get(asked.tool_choice, {"type": "tool", "name": asked.tool_choice}),
        }

    def whole(self, reply: Reply) -> dict[str, Any]:
        return self._message(encode_blocks(reply.message), _reason(reply), reply.usage)

    def begin(self) -> Iterator[Event]:
        yield {"type": "message_start", "message": self._message([], None, None)}

    def text(self, delta: str) -> Iterator[Event]:
        if not self._blocks:
            self._blocks = 1
            yield {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}
        yield {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": delta}}

    def end(self, reply: Reply) -> Iterator[Event]:
        if self._blocks:
            yield {"type": "content_block_stop", "index": 0}
        for index, block in enumerate(encode_blocks(replace(reply.message, content="", native=None)), self._blocks):
            yield {"type": "content_block_start", "index": index, "content_block": block | {"input": {}}}
            yield {
                "type": "content_block_delta",
                "index": index,
                "delta": {"type": "input_json_delta", "partial_json": json.dumps(block["input"])},
            }
            yield {"type": "content_block_stop", "index": index}
        yield {
            "type": "message_delta",
            "delta": {"stop_reason": _reason(reply), "stop_sequence": None},
            "usage": _usage(reply.usage),
        }
        yield {"type": "message_stop"}

    def error(self, code: str, message: str) -> Event:
        if code == "context_length_exceeded":
            message = f"prompt is too long: {message}"  # Clients tell an overflow by these words.
        return {"type": "error", "error": {"type": _ERRORS.get(code, code), "message": message}}

    def _message(self, content: list[Any], reason: str | None, usage: Usage | None) -> dict[str, Any]:
        head = {"id": f"msg_{self.id}", "type": "message", "role": "assistant", "model": self.model}
        return head | {"content": content, "stop_reason": reason, "stop_sequence": None, "usage": _usage(usage)}


def _read_turn(asked: ClientRequest, role: str, blocks: list[dict[str, Any]], origin: int) -> None:
    for block in blocks:
        if block["type"] == "tool_result":
            text = asked.text(block.get("content"))
            asked.add(Message("tool", text, call_id=block["tool_use_id"], is_error=bool(block.get("is_error"))), origin)
    rest = [block for block in blocks if block["type"] not in ("tool_result", "tool_use", *THOUGHTS)]
    if role == "assistant":
        calls = tuple(ToolCall(b["id"], b["name"], cell_text(b["input"])) for b in blocks if b["type"] == "tool_use")
        asked.add(Message("assistant", asked.text(rest), tool_calls=calls), origin)
    elif rest:
        asked.add(Message("user", asked.text(rest)), origin)


def _reason(reply: Reply) -> str:
    return _REASONS.get(reply.stop, "tool_use" if reply.message.tool_calls else "end_turn")


def _usage(usage: Usage | None) -> dict[str, int]:
    usage = usage or Usage()  # the protocol has no way to say "unknown"
    counts = {"input_tokens": usage.input, "output_tokens": usage.output}
    return counts | {"cache_read_input_tokens": usage.cached, "cache_creation_input_tokens": usage.cache_write}
