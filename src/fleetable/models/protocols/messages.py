"""Anthropic's Messages API."""

import re
from collections.abc import Sequence
from typing import Any

from fleetable.core.messages import Message
from fleetable.core.prompts import prompt_version
from fleetable.core.usage import Usage
from fleetable.models.calls import Request, Stop
from fleetable.models.failures import Failure, from_error_object
from fleetable.models.prompt_memo import PromptMemo
from fleetable.models.protocols.anthropic_schema import narrowed
from fleetable.models.protocols.claude import takes_forced_calls, thinks_by_default
from fleetable.models.protocols.encoding import arguments_object, call_name, encode_each, without_none
from fleetable.models.protocols.reader import CallParts, Reader, count
from fleetable.models.settings import ModelSettings

PATH = "/v1/messages"

_STOPS: dict[str, Stop] = {"max_tokens": "length", "model_context_window_exceeded": "length", "refusal": "refusal"}
THOUGHTS = ("thinking", "redacted_thinking")
_SMALLEST_THINKING_BUDGET = 1024
_CACHE: dict[str, Any] = {"cache_control": {"type": "ephemeral"}}


def headers(key: str | None) -> dict[str, str]:
    return {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})


def encode(request: Request, model: ModelSettings) -> dict[str, Any]:
    system = [{"type": "text", "text": m.content} for m in request.messages if m.role == "system" and m.content.strip()]
    turns = _turns([message for message in request.messages if message.role != "system"], request.memo)
    if model.cache and system:
        system[-1] = system[-1] | _CACHE
    if model.cache and request.continues and turns:
        turns[-1]["content"][-1] = turns[-1]["content"][-1] | _CACHE
    body = {
        "model": model.model_id,
        "system": system or None,
        "messages": turns,
        "max_tokens": request.max_tokens,
        "temperature": model.temperature,
        "top_p": model.top_p,
        "stop_sequences": model.stop or None,
        "stream": model.streams(request.max_tokens) or None,
        "tools": [{"name": t.name, "description": t.description, "input_schema": t.parameters} for t in request.tools]
        or None,
    }
    has_budget = isinstance(model.reasoning, int)  # Thinking on a budget allows no forced call.
    if request.tools and request.must_call and takes_forced_calls(model.model_id) and not has_budget:
        body["tool_choice"] = {"type": "any"}
    output: dict[str, Any] = {}
    if request.schema:
        schema = narrowed(request.schema) if prompt_version() >= 2 else request.schema
        output["format"] = {"type": "json_schema", "schema": schema}
    if isinstance(model.reasoning, int):
        body["thinking"] = _budgeted_thinking(model.reasoning, request.max_tokens, model.output_limit)
    elif model.reasoning in ("none", "between_tools"):
        body["thinking"] = {"type": "disabled" if model.reasoning == "none" else model.reasoning}
    elif model.reasoning:
        body["thinking"], output["effort"] = {"type": "adaptive"}, model.reasoning
    return without_none(body | {"output_config": output or None})


def ask_for_reasoning(body: dict[str, Any], model: ModelSettings) -> None:
    if model.reasoning is None and thinks_by_default(model.model_id):
        body["thinking"] = {"type": "adaptive"}
    if body.get("thinking", {}).get("type") in ("adaptive", "enabled"):
        body["thinking"]["display"] = "summarized"


def _budgeted_thinking(budget: int, limit: int | None, usual_limit: int | None) -> dict[str, Any] | None:
    """A budget must be below the limit. Where only this call's limit is too low for it, the budget gives way."""
    if limit and usual_limit and limit <= budget < usual_limit:
        budget = limit - 1
        if budget < _SMALLEST_THINKING_BUDGET:
            return None
    return {"type": "enabled", "budget_tokens": budget}


def _turns(messages: Sequence[Message], memo: PromptMemo | None) -> list[dict[str, Any]]:
    """All results of one turn's calls must share one user turn, and no turn may be empty."""
    turns: list[dict[str, Any]] = []
    for message, encoded in zip(messages, encode_each(messages, encode_blocks, memo), strict=True):
        role = "assistant" if message.role == "assistant" else "user"
        blocks = list(encoded) or [{"type": "text", "text": "(empty)"}]
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        else:
            turns.append({"role": role, "content": blocks})
    return turns


def encode_blocks(message: Message) -> list[dict[str, Any]]:
    if message.images and message.role != "tool":
        return _content_blocks(message)
    if message.role == "tool":
        result: dict[str, Any] = {
            "type": "tool_result",
            "tool_use_id": _id(message.call_id),
            "content": message.content,
        }
        if message.images:
            result["content"] = _content_blocks(message)
        return [result | {"is_error": True} if message.is_error else result]
    blocks: list[dict[str, Any]] = [{"type": "text", "text": message.content}] if message.content.strip() else []
    blocks += [
        {"type": "tool_use", "id": _id(call.id), "name": call_name(call), "input": arguments_object(call)}
        for call in message.tool_calls
    ]
    for thought in (message.native or {}).get("messages", ()):
        blocks.insert(thought["at"], thought["block"])
    return blocks


def _content_blocks(message: Message) -> list[dict[str, Any]]:
    blocks: list[dict[str, Any]] = []
    for part in message.parts():
        if not isinstance(part, str):
            source = {"type": "base64", "media_type": part.media_type, "data": part.base64()}
            blocks.append({"type": "image", "source": source})
        elif part.strip():
            blocks.append({"type": "text", "text": part})
    return blocks


def with_thinking_of(request: Request, turns: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Leave out of a gateway client's own turns each thinking block that the request no longer holds."""
    thoughts = [thought for message in request.messages for thought in (message.native or {}).get("messages", ())]
    held = {_seal(thought["block"]) for thought in thoughts}
    kept = []
    for turn in turns:
        if isinstance(turn["content"], list):
            blocks = [block for block in turn["content"] if block["type"] not in THOUGHTS or _seal(block) in held]
            turn = turn | {"content": blocks or [{"type": "text", "text": "(empty)"}]}
        kept.append(turn)
    return kept


def _seal(thought: dict[str, Any]) -> str | None:
    return thought.get("signature") or thought.get("data")


def _id(call_id: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", call_id)


class MessagesReader(Reader):
    def __init__(self) -> None:
        super().__init__("messages")
        self._usage: dict[str, Any] = {}
        self._open: dict[int, Any] = {}

    def read_whole(self, body: dict[str, Any]) -> None:
        if body.get("error"):
            raise from_error_object(body["error"])
        self._read_envelope(body)
        for index, block in enumerate(body["content"] or ()):
            self._start(index, block)
        self._finish(body.get("stop_reason") or "")

    def read_event(self, event: dict[str, Any]) -> None:
        match event.get("type"):
            case "message_start":
                self._read_envelope(event["message"])
            case "content_block_start":
                self._start(event["index"], event["content_block"])
            case "content_block_delta":
                self._extend(self._open.get(event["index"]), event["delta"])
            case "message_delta":
                self._read_envelope(event)
                if reason := event["delta"].get("stop_reason"):
                    self._finish(reason)
            case _ if event.get("error"):
                raise from_error_object(event["error"])

    def _finish(self, reason: str) -> None:
        if reason == "schema_enforcement_failed":  # Anthropic says to discard the reply, and to run none of its calls.
            raise Failure("garbled", f"the stop reason is {reason}", maybe_billed=True)
        self.paused = reason == "pause_turn"
        self.stop = _STOPS.get(reason, "end")

    def _read_envelope(self, body: dict[str, Any]) -> None:
        self.stack.model = str(body.get("model") or self.stack.model)
        self._usage.update(without_none(body.get("usage") or {}))  # a stream's counts are running totals
        keys = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens")
        thinking = count(self._usage.get("output_tokens_details"), "thinking_tokens")
        usage = Usage(*(count(self._usage, key) for key in keys), reasoning=thinking)
        self.usage = usage if usage.prompt else None
        self.hour_cache_write = count(self._usage.get("cache_creation"), "ephemeral_1h_input_tokens")

    def _start(self, index: int, block: dict[str, Any]) -> None:
        if block["type"] == "text":
            self.text.append(block["text"])
        elif block["type"] == "tool_use":
            call = self._open[index] = CallParts(block.get("id", ""), block["name"])
            call.add(block.get("input") or None)
            self.calls.append(call)
        elif block["type"] in THOUGHTS:
            self._open[index] = dict(block)
            self.native.append({"at": index, "block": self._open[index]})
            self.reasoning.append(block.get("thinking", ""))

    def _extend(self, block: Any, delta: dict[str, Any]) -> None:
        match delta["type"]:
            case "text_delta":
                self.text.append(delta["text"])
            case "input_json_delta" if block:
                block.add(delta["partial_json"])
            case "thinking_delta":
                block["thinking"] = block.get("thinking", "") + delta["thinking"]
                self.reasoning.append(delta["thinking"])
            case "signature_delta":
                block["signature"] = block.get("signature", "") + delta["signature"]


def reader() -> Reader:
    return MessagesReader()
