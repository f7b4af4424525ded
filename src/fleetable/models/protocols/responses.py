"""OpenAI's Responses API, used without stored state, so that the journal holds all that the model saw."""

import re
from itertools import chain
from typing import Any

from fleetable.core.messages import Message, Part
from fleetable.core.usage import Usage
from fleetable.models.calls import Request
from fleetable.models.failures import Failure, from_error_object
from fleetable.models.protocols import chat
from fleetable.models.protocols.encoding import (
    arguments_text,
    call_name,
    encode_each,
    flat_name,
    openai_parameters,
    without_none,
)
from fleetable.models.protocols.reader import CallParts, Reader, count
from fleetable.models.settings import ModelSettings

PATH = "/responses"

headers = chat.headers

_REASONS_BY_DEFAULT = re.compile(r"(gpt-[5-9]|o\d)(?!.*chat)")


def encode(request: Request, model: ModelSettings) -> dict[str, Any]:
    body = {
        "model": model.model_id,
        "input": list(chain.from_iterable(encode_each(request.messages, encode_items, request.memo))),
        "max_output_tokens": request.max_tokens,
        "temperature": model.temperature,
        "top_p": model.top_p,
        "stream": model.streams(request.max_tokens) or None,
        "store": False,
    }
    if request.tools:  # unlike chat completions, this API is strict unless told otherwise
        body["tools"] = [
            {
                "type": "function",
                "name": t.name,
                "description": t.description,
                "parameters": openai_parameters(t),
                "strict": False,
            }
            for t in request.tools
        ]
        if request.must_call:
            body["tool_choice"] = "required"
    if request.schema:
        body["text"] = {"format": {"type": "json_schema", "name": "reply", "schema": request.schema, "strict": False}}
    if model.reasoning:
        body["reasoning"] = {"effort": model.reasoning}
    if _may_reason(model):
        body["include"] = ["reasoning.encrypted_content"]
    return without_none(body)


def ask_for_reasoning(body: dict[str, Any], model: ModelSettings) -> None:
    if model.reasoning != "none" and _may_reason(model):
        body.setdefault("reasoning", {})["summary"] = "auto"


def _may_reason(model: ModelSettings) -> bool:
    return bool(model.reasoning or _REASONS_BY_DEFAULT.match(model.model_id))


def _input_part(part: Part) -> dict[str, Any]:
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    return {"type": "input_image", "image_url": part.data_url(), "detail": "auto"}


def encode_items(message: Message) -> list[dict[str, Any]]:
    content = list(map(_input_part, message.parts())) if message.images else message.content
    if message.role == "tool":
        return [{"type": "function_call_output", "call_id": message.call_id, "output": content}]
    if message.role != "assistant":
        return [{"role": message.role, "content": content}]
    native = (message.native or {}).get("responses", ())
    items = [item for item in native if item["type"] == "reasoning"]
    if message.content or not message.tool_calls:
        phase = next((item for item in native if item["type"] == "message"), {})
        items.append({"type": "message", "role": "assistant", "content": message.content, **phase})
    calls = message.tool_calls
    return items + [
        {"type": "function_call", "call_id": c.id, "name": call_name(c), "arguments": arguments_text(c)} for c in calls
    ]


class ResponsesReader(Reader):
    def __init__(self) -> None:
        super().__init__("responses")
        self._items: list[dict[str, Any]] = []
        self._refused = False

    def read_whole(self, body: dict[str, Any]) -> None:
        if body.get("error") or body.get("status") not in (None, "completed", "incomplete"):
            raise from_error_object(body.get("error") or f"the status is {body['status']}")
        items, reason = body.get("output") or self._items, (body.get("incomplete_details") or {}).get("reason")
        self.stack.model = str(body.get("model") or self.stack.model)
        self._read_usage(body.get("usage"))
        if not (items or self.text or reason or (self.usage and self.usage.output)):
            raise Failure("garbled", "the reply has no output", maybe_billed=True)
        self._read_items(items)
        refused = self._refused or reason == "content_filter"
        self.stop = "refusal" if refused else "length" if body.get("status") == "incomplete" else "end"

    def read_event(self, event: dict[str, Any]) -> None:
        match event.get("type"):
            case "response.output_text.delta":
                self.text.append(event["delta"])
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                self.reasoning.append(event["delta"])
            case "response.output_item.done":
                self._items.append(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed":
                self.read_whole(event["response"])
            case kind if kind == "error" or event.get("error"):
                raise from_error_object(event.get("error") or event)

    def _read_items(self, items: list[dict[str, Any]]) -> None:
        """A stream's end repeats its text and reasoning, though some servers leave them out there."""
        texts: list[str] = []
        thoughts: list[str] = []
        for item in items:
            if item["type"] == "message":
                texts += self._read_message(item)
            elif item["type"] == "reasoning":
                thoughts += self._read_reasoning(item)
            elif item["type"] in ("function_call", "custom_tool_call"):
                self._read_call(item)
        self.text = self.text or texts
        if thoughts:
            self.reasoning = ["\n\n".join(thoughts)]

    def _read_message(self, item: dict[str, Any]) -> list[str]:
        self._refused |= any(part["type"] == "refusal" for part in item["content"])
        if item.get("phase"):
            self.native.append({"type": "message", "phase": item["phase"]})
        return [part.get("text") or part.get("refusal") or "" for part in item["content"]]

    def _read_reasoning(self, item: dict[str, Any]) -> list[str]:
        if item.get("encrypted_content"):  # Without it, the item points to state that was not stored.
            self.native.append(
                {key: item[key] for key in ("type", "id", "summary", "encrypted_content") if key in item}
            )
        return [part["text"] for part in item.get("summary") or item.get("content") or ()]

    def _read_call(self, item: dict[str, Any]) -> None:
        call = CallParts(item.get("call_id") or item.get("id") or "", flat_name(item["name"], item.get("namespace")))
        call.add({"input": item["input"]} if "input" in item else item.get("arguments"))
        self.calls.append(call)

    def _read_usage(self, usage: dict[str, Any] | None) -> None:
        if usage and (prompt := count(usage, "input_tokens")):
            details = usage.get("input_tokens_details")
            cached, written = count(details, "cached_tokens"), count(details, "cache_write_tokens")
            reasoning = count(usage.get("output_tokens_details"), "reasoning_tokens")
            self.usage = Usage(
                max(0, prompt - cached - written), cached, written, count(usage, "output_tokens"), reasoning
            )


def reader() -> Reader:
    return ResponsesReader()
