"""Anthropic's Messages API."""

import json
from collections.abc import Iterator
from itertools import takewhile
from typing import Any, ClassVar

from msgspec.structs import replace

from fleetable.core.items import cell_text
from fleetable.core.messages import Message, ToolCall, ToolSpec
from fleetable.core.prompts import prompt_version
from fleetable.core.usage import Usage
from fleetable.gateway.dialects import ClientRequest, Dialect, Entry, Event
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
            _read_turn(asked, entry["role"], _blocks(entry), origin)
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

    @staticmethod
    def spliced(head: list[Entry], dropped: list[Entry], rest: list[Entry]) -> list[Entry]:
        """A system turn must come last before a reply, and alone. What dropped ones set stays in force."""
        system = [turn for turn in head[-1:] if turn["role"] == "system"]
        users = list(takewhile(lambda turn: turn["role"] == "user", rest))
        merged: Entry = system[0] if system else {"role": "system", "content": []}
        for turn in dropped:
            if turn["role"] == "system":
                changes = [block for block in _blocks(turn) if block["type"] != "text"]
                merged = merged | {"content": _blocks(merged) + changes}
                if turn.get("output_config"):
                    merged["output_config"] = turn["output_config"]
        return [*head[: len(head) - len(system)], *users, *filter(_says_something, [merged]), *rest[len(users) :]]

    @staticmethod
    def enforce_reasoning(body: dict[str, Any], ours: dict[str, Any]) -> dict[str, Any]:
        """Claude Code sets its effort in a system turn, which outranks the request's own."""
        turns = [_without_effort(turn) if turn["role"] == "system" else turn for turn in body["messages"]]
        body = body if "output_config" in ours else _without_effort(body)
        thinking = dict(ours.get("thinking") or {"type": "disabled"})
        if thinking["type"] in ("adaptive", "enabled"):
            kept = {key: value for key, value in body["thinking"].items() if key != "budget_tokens"}
            thinking = kept | thinking
        elif edits := (body.get("context_management") or {}).get("edits"):  # These edits need thinking.
            others = [edit for edit in edits if not edit["type"].startswith("clear_thinking")]
            body = body | {"context_management": body["context_management"] | {"edits": others}}
        return body | {"thinking": thinking, "messages": list(filter(_says_something, turns))}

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


def _blocks(turn: Entry) -> list[dict[str, Any]]:
    content = turn.get("content", []) if turn["role"] == "system" else turn["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _without_effort(holder: dict[str, Any]) -> dict[str, Any]:
    config = {key: value for key, value in (holder.get("output_config") or {}).items() if key != "effort"}
    rest = {key: value for key, value in holder.items() if key != "output_config"}
    return rest | {"output_config": config} if config else rest


def _says_something(turn: Entry) -> bool:
    """Anthropic refuses a system turn that has neither content nor settings."""
    return turn["role"] != "system" or bool(turn.get("content") or turn.get("output_config"))


def _read_tool_change(asked: ClientRequest, block: dict[str, Any]) -> dict[str, Any]:
    """Word as text a system turn's change to the tools. Another protocol declares them all from the start."""
    if block["type"] not in ("tool_addition", "tool_removal"):
        return block
    tool = block["tool"].get("definition", block["tool"])
    if "input_schema" in tool:
        asked.tools.append(ToolSpec(tool["name"], tool.get("description") or "", tool["input_schema"]))
    elif tool["type"] != "tool_reference":
        return block
    state = "available" if block["type"] == "tool_addition" else "no longer available"
    return {"type": "text", "text": f"The tool {tool['name']} is {state}."}


def _read_turn(asked: ClientRequest, role: str, blocks: list[dict[str, Any]], origin: int) -> None:
    for block in blocks:
        if block["type"] == "tool_result":
            result = Message("tool", call_id=block["tool_use_id"], is_error=bool(block.get("is_error")))
            asked.add(asked.filled(result, block.get("content")), origin)
    rest = [block for block in blocks if block["type"] not in ("tool_result", "tool_use", *THOUGHTS)]
    if role == "system" and prompt_version() >= 2:
        rest = [_read_tool_change(asked, block) for block in rest]
    if role == "assistant":
        calls = tuple(ToolCall(b["id"], b["name"], cell_text(b["input"])) for b in blocks if b["type"] == "tool_use")
        asked.add(Message("assistant", asked.text(rest), tool_calls=calls), origin)
    elif rest:
        asked.add(asked.filled(Message("user"), rest), origin)


def _reason(reply: Reply) -> str:
    return _REASONS.get(reply.stop, "tool_use" if reply.message.tool_calls else "end_turn")


def _usage(usage: Usage | None) -> dict[str, int]:
    usage = usage or Usage()  # the protocol has no way to say "unknown"
    counts = {"input_tokens": usage.input, "output_tokens": usage.output}
    return counts | {"cache_read_input_tokens": usage.cached, "cache_creation_input_tokens": usage.cache_write}
