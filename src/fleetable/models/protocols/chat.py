"""OpenAI chat completions, as OpenAI, OpenRouter and local servers speak it."""

from collections.abc import Iterable
from typing import Any

import msgspec

from fleetable.core.messages import Message, decode_object
from fleetable.core.usage import Usage
from fleetable.models.calls import Request, Stop
from fleetable.models.failures import Failure, from_error_object
from fleetable.models.protocols import chat_vendors
from fleetable.models.protocols.encoding import (
    arguments_text,
    call_name,
    encode_each,
    openai_parameters,
    with_images_after_results,
    without_none,
)
from fleetable.models.protocols.reader import CallParts, Reader, count
from fleetable.models.settings import ModelSettings

PATH = "/chat/completions"

_STOPS: dict[str, Stop] = {"length": "length", "model_length": "length", "content_filter": "refusal"}
_STACK_STOPS = ("error", "abort", "insufficient_system_resource")


def headers(key: str | None) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"} if key else {}


def encode(request: Request, model: ModelSettings) -> dict[str, Any]:
    conversation = with_images_after_results(request.messages)
    body = without_none(
        {
            "model": model.model_id,
            "messages": encode_each(conversation, encode_message, request.memo),
            "temperature": model.temperature,
            "top_p": model.top_p,
            "stop": model.stop or None,
            "seed": model.seed,
            "max_tokens": request.max_tokens,
            "reasoning_effort": model.reasoning,
        }
    )
    if request.tools:
        body["tools"] = [
            {
                "type": "function",
                "function": {"name": t.name, "description": t.description, "parameters": openai_parameters(t)},
            }
            for t in request.tools
        ]
        if request.must_call:
            body["tool_choice"] = "required"
    if request.schema:
        body["response_format"] = {"type": "json_schema", "json_schema": {"name": "reply", "schema": request.schema}}
    if model.streams(request.max_tokens):
        body.update(stream=True, stream_options={"include_usage": True})
    chat_vendors.adapt(body, conversation, model, continues=request.continues)
    return body


def ask_for_reasoning(body: dict[str, Any], model: ModelSettings) -> None:
    """This protocol has no way to ask. A server that shows reasoning does so by itself."""


def encode_message(message: Message) -> dict[str, Any]:
    encoded = message.chat(arguments_text)
    for index, call in enumerate(message.tool_calls):
        encoded["tool_calls"][index]["function"]["name"] = call_name(call)
    if message.native:
        _send_back(message, message.native.get("chat", ()), encoded)
    return encoded


def _send_back(message: Message, parts: Iterable[dict[str, Any]], encoded: dict[str, Any]) -> None:
    """Put a turn's reasoning back in the form in which its vendor sent it."""
    thinking = []
    for part in parts:
        if "reasoning_field" in part:
            encoded[part["reasoning_field"]] = message.reasoning
        elif "extra_content" in part:
            encoded["tool_calls"][part["call"]]["extra_content"] = part["extra_content"]
        elif part.get("type") == "thinking":
            thinking.append(part)
        else:
            encoded.setdefault("reasoning_details", []).append(part)
    if thinking:
        encoded["content"] = [*thinking, {"type": "text", "text": message.content}] if message.content else thinking


class ChatReader(Reader):
    def __init__(self) -> None:
        super().__init__("chat")
        self._open_calls: dict[Any, CallParts] = {}
        self._reasoning_field = ""
        self._refused = False

    def read_whole(self, body: dict[str, Any]) -> None:
        self._read_envelope(body)
        if not body.get("choices"):
            raise Failure("garbled", "the reply has no choices", maybe_billed=True)
        choice = body["choices"][0]
        message = choice.get("message") or {}
        if choice.get("message") is None and "_filter" not in (choice.get("finish_reason") or ""):
            raise Failure("garbled", "the reply has no message", maybe_billed=True)
        self._read_parts(message)
        for call in message.get("tool_calls") or ():
            self._read_call(call, self._new_call())
        self._finish(choice, choice.get("finish_reason") or "stop")

    def read_error(self, text: str) -> bool:
        try:
            return self._read_failed_call(decode_object(text).get("error"))
        except (msgspec.DecodeError, RecursionError):
            return False

    def _read_failed_call(self, error: Any) -> bool:
        """Groq reports a call that it couldn't parse as an error of the request."""
        if not isinstance(error, dict) or error.get("code") != "tool_use_failed":
            return False
        self.end_with_bad_call(str(error.get("failed_generation") or error.get("message")))
        return True

    def read_event(self, event: dict[str, Any]) -> None:
        if self._read_failed_call(event.get("error")):
            return
        self._read_envelope(event)
        for choice in event.get("choices") or ():
            delta = choice.get("delta") or {}
            self._read_parts(delta)
            for fragment in delta.get("tool_calls") or ():
                self._read_call(fragment, self._call_of(fragment))
            if reason := choice.get("finish_reason"):
                self._finish(choice, reason)

    def _read_envelope(self, body: dict[str, Any]) -> None:
        groq = body.get("x_groq") or {}  # It holds a stream's usage, and why one was stopped early.
        if error := body.get("error") or groq.get("error"):
            raise from_error_object(error)
        self.stack.model = str(body.get("model") or self.stack.model)
        self.stack.provider = str(body.get("provider") or self.stack.provider)
        # llama.cpp names its build here. OpenAI's `fp_` values differ from call to call, and name no version.
        build = str(body.get("system_fingerprint") or "fp_").replace("fp_ollama", "ollama")
        if not build.startswith("fp_") and build not in self.stack.server:
            self.stack.server = f"{self.stack.server} {build}".strip()
        if (usage := body.get("usage") or groq.get("usage")) and count(usage, "prompt_tokens"):
            self.usage = _usage(usage)
            self.billed = _billed(usage)

    def _read_parts(self, message: dict[str, Any]) -> None:
        content = message.get("content")
        if isinstance(content, list):
            for part in content:
                self._read_content_part(part)
        elif content:
            self.text.append(content)
        if refusal := message.get("refusal"):
            self.text.append(refusal)
            self._refused = True
        name = "reasoning_content" if message.get("reasoning_content") else "reasoning"
        if message.get(name):
            self.reasoning.append(message[name])
            self._reasoning_field = name
        for detail in message.get("reasoning_details") or ():
            self._read_detail(detail)

    def _read_content_part(self, part: dict[str, Any]) -> None:
        """Mistral sends its thinking among the content, in pieces if it streams, and wants it back there."""
        if part["type"] == "text":
            self.text.append(part["text"])
        elif part["type"] == "thinking":
            text = "".join(piece.get("text", "") for piece in part["thinking"])
            self.reasoning.append(text)
            if not self.native or self.native[-1].get("type") != "thinking" or "signature" in self.native[-1]:
                self.native.append({"type": "thinking", "thinking": [{"type": "text", "text": ""}]})
            self.native[-1]["thinking"][0]["text"] += text
            if part.get("signature"):
                self.native[-1]["signature"] = part["signature"]

    def _read_detail(self, detail: dict[str, Any]) -> None:
        """OpenRouter streams a signed thought in pieces, and wants it back in one."""
        last = self.native[-1] if self.native else {}
        field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail.get("type", ""))
        if field and not last.get("signature") and all(last.get(key) == detail.get(key) for key in ("type", "index")):
            last.update(without_none(detail), **{field: (last.get(field) or "") + (detail.get(field) or "")})
        else:
            self.native.append(dict(detail))

    def _new_call(self) -> CallParts:
        self.calls.append(CallParts())
        return self.calls[-1]

    def _call_of(self, fragment: dict[str, Any]) -> CallParts:
        """The call that a fragment belongs to. Some servers give every call index 0, and some give no ids."""
        id, name = fragment.get("id"), (fragment.get("function") or {}).get("name")
        index = fragment.get("index")
        call = self._open_calls.get(index)
        if id and call and call.id != id:
            call = next((known for known in self.calls if known.id == id and not name), None)
        elif call and name and call.name and _starts_another(call, name, has_id=bool(id)):
            call = None
        self._open_calls[index] = call = call or self._new_call()
        return call

    def _read_call(self, fragment: dict[str, Any], call: CallParts) -> None:
        function = fragment.get("function") or {}
        call.id = call.id or fragment.get("id") or ""
        call.name = call.name or function.get("name") or ""
        if function.get("arguments") != "":
            call.add(function.get("arguments"))
        if signature := fragment.get("extra_content"):  # Gemini's thought signature
            self.native.append({"call": len(self.calls) - 1, "extra_content": signature})

    def _finish(self, choice: dict[str, Any], reason: str) -> None:
        if reason in _STACK_STOPS or choice.get("error"):
            raise from_error_object(choice.get("error") or f"the finish reason is {reason}")
        # Vendors that send plain reasoning want it back within a run of tool calls, and not after.
        if self.stop is None and self.calls and self._reasoning_field and not self.native:
            self.native.append({"reasoning_field": self._reasoning_field})
        kind = reason.partition(":")[0]  # Gemini adds its own reason, as in `content_filter: RECITATION`.
        if kind == "function_call_filter":
            self.end_with_bad_call(reason)
        else:
            self.stop = "refusal" if self._refused else _STOPS.get(kind, "end")


def _starts_another(call: CallParts, name: str, *, has_id: bool) -> bool:
    """Say whether a fragment with a name starts a new call. Some servers repeat the name in each of a call's fragments."""
    if call.arguments and call.arguments[-1].rstrip().endswith("}"):
        return True
    return not has_id and (name != call.name or not call.arguments)


def _billed(usage: dict[str, Any]) -> float | None:
    """Read OpenRouter's bill. With the user's own key for a provider, its `cost` is only its fee."""
    if "cost" not in usage:
        return None
    costs = [usage["cost"]]
    if usage.get("is_byok"):
        costs.append((usage.get("cost_details") or {}).get("upstream_inference_cost"))
    known = [cost for cost in costs if isinstance(cost, int | float)]
    return float(sum(known)) if len(known) == len(costs) else None


def _usage(usage: dict[str, Any]) -> Usage:
    prompt, details = count(usage, "prompt_tokens"), usage.get("prompt_tokens_details")
    cached, written = count(details, "cached_tokens"), count(details, "cache_write_tokens")
    # xAI and Gemini leave reasoning out of `completion_tokens`, but not out of the total.
    output = max(count(usage, "completion_tokens"), count(usage, "total_tokens") - prompt)
    reasoning = count(usage.get("completion_tokens_details"), "reasoning_tokens")
    return Usage(max(0, prompt - cached - written), cached, written, output, reasoning)


def reader() -> Reader:
    return ChatReader()
