"""Gemini's generateContent. The transport moves `model` and `stream` from the body into the URL."""

import base64
from collections.abc import Sequence
from typing import Any

from fleetable.core.messages import Message, Part
from fleetable.core.usage import Usage
from fleetable.models.calls import Request
from fleetable.models.failures import Failure, from_error_object
from fleetable.models.prompt_memo import PromptMemo
from fleetable.models.protocols.encoding import (
    arguments_object,
    call_name,
    encode_each,
    with_images_after_results,
    without_none,
)
from fleetable.models.protocols.reader import CallParts, Reader, count
from fleetable.models.settings import ModelSettings

PATH = ""

_NO_SIGNATURE = base64.b64encode(b"skip_thought_signature_validator").decode()
"""Gemini wants a signature on each turn's first call. Google gives this one for calls that Gemini did not make."""
_REFUSALS = ("SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "ESCALATION", "MODEL_ARMOR")
_BAD_CALLS = ("MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL")


def headers(key: str | None) -> dict[str, str]:
    return {"x-goog-api-key": key} if key else {}


def encode(request: Request, model: ModelSettings) -> dict[str, Any]:
    system = [{"text": m.content} for m in request.messages if m.role == "system" and m.content.strip()]
    turns = [message for message in request.messages if message.role != "system"]
    results_hold_only_text = model.model_id.startswith(("gemini-1", "gemini-2"))
    config = {
        "maxOutputTokens": request.max_tokens,
        "temperature": model.temperature,
        "topP": model.top_p,
        "stopSequences": model.stop or None,
        "seed": model.seed,
        "thinkingConfig": _thinking(model.reasoning),
    }
    if request.schema:
        config.update(responseMimeType="application/json", responseJsonSchema=request.schema)
    functions = [
        {"name": tool.name, "description": tool.description, "parametersJsonSchema": tool.parameters}
        for tool in request.tools
    ]
    body = {
        "model": model.model_id,
        "stream": model.streams(request.max_tokens) or None,
        "systemInstruction": {"parts": system} if system else None,
        "toolConfig": {"functionCallingConfig": {"mode": "ANY"}} if functions and request.must_call else None,
        "contents": _contents(with_images_after_results(turns) if results_hold_only_text else turns, request.memo),
        "tools": [{"functionDeclarations": functions}] if functions else None,
        "generationConfig": without_none(config),
    }
    return without_none(body)


def ask_for_reasoning(body: dict[str, Any], model: ModelSettings) -> None:
    thinks_by_default = model.model_id.startswith("gemini-") and not model.model_id.startswith(
        ("gemini-1", "gemini-2.0")
    )
    if model.reasoning not in ("none", 0) and (model.reasoning or thinks_by_default):
        body["generationConfig"].setdefault("thinkingConfig", {})["includeThoughts"] = True


def _thinking(reasoning: str | int | None) -> dict[str, Any] | None:
    if reasoning is None:
        return None
    if reasoning == "none":
        return {"thinkingBudget": 0}
    if isinstance(reasoning, int):
        return {"thinkingBudget": reasoning}
    return {"thinkingLevel": reasoning.upper()}


def _contents(messages: Sequence[Message], memo: PromptMemo | None) -> list[dict[str, Any]]:
    """All results of one turn's calls must share one turn, and each must name its function."""
    contents: list[dict[str, Any]] = []
    calls: dict[str, dict[str, Any]] = {}
    for message, parts in zip(messages, encode_each(messages, encode_parts, memo), strict=True):
        if message.role == "assistant":
            sent = [part["functionCall"] for part in parts if "functionCall" in part]
            calls = {call.id: function for call, function in zip(message.tool_calls, sent, strict=True)}
        elif message.role == "tool":
            parts = [_result(message, calls.get(message.call_id, {}))]
        role = "model" if message.role == "assistant" else "user"
        if contents and contents[-1]["role"] == role:
            contents[-1]["parts"] += parts
        else:
            contents.append({"role": role, "parts": list(parts)})
    return contents


def encode_parts(message: Message) -> list[dict[str, Any]]:
    """Word a turn's text and calls, with each signature on the part that it came with."""
    if message.role == "tool":
        return []
    if message.images:
        return list(map(_part, message.parts()))
    notes = (message.native or {}).get("gemini", ())
    text_signature = next((note["signature"] for note in notes if "call" not in note), None)
    notes_by_call = {note["call"]: note for note in notes if "call" in note}
    parts: list[dict[str, Any]] = []
    if message.content or not message.tool_calls:
        parts.append(without_none({"text": message.content or "(empty)", "thoughtSignature": text_signature}))
    for index, call in enumerate(message.tool_calls):
        note = notes_by_call.get(index, {})
        function = without_none({"id": note.get("id"), "name": call_name(call), "args": arguments_object(call)})
        signature = note.get("signature") or (_NO_SIGNATURE if index == 0 else None)
        parts.append(without_none({"functionCall": function, "thoughtSignature": signature}))
    return parts


def _part(part: Part) -> dict[str, Any]:
    if isinstance(part, str):
        return {"text": part}
    return {"inlineData": {"mimeType": part.media_type, "data": part.base64()}}


def _result(message: Message, call: dict[str, Any]) -> dict[str, Any]:
    response = {"error" if message.is_error else "output": message.marked_text()}
    result = {"id": call.get("id"), "name": call.get("name", "unknown"), "response": response}
    return {"functionResponse": without_none(result | {"parts": list(map(_part, message.images)) or None})}


class GeminiReader(Reader):
    def __init__(self) -> None:
        super().__init__("gemini")

    def read_whole(self, body: dict[str, Any]) -> None:
        self.read_event(body)

    def read_event(self, event: dict[str, Any]) -> None:
        """An event has the form of a whole reply."""
        if event.get("error"):
            raise from_error_object(event["error"])
        self.stack.model = str(event.get("modelVersion") or self.stack.model)
        if count(event.get("usageMetadata"), "promptTokenCount"):
            self.usage = _usage(event["usageMetadata"])
        if (event.get("promptFeedback") or {}).get("blockReason"):
            self.stop = "refusal"
        for candidate in (event.get("candidates") or [])[:1]:
            for part in (candidate.get("content") or {}).get("parts") or ():
                self._read_part(part)
            if reason := candidate.get("finishReason"):
                self._finish(reason, candidate.get("finishMessage") or "")

    def _read_part(self, part: dict[str, Any]) -> None:
        signature = part.get("thoughtSignature")
        if function := part.get("functionCall"):
            if signature or function.get("id"):
                note = {"call": len(self.calls), "id": function.get("id"), "signature": signature}
                self.native.append(without_none(note))
            self.calls.append(CallParts(function.get("id") or "", function["name"]))
            self.calls[-1].add(function.get("args"))
            return
        texts = self.reasoning if part.get("thought") else self.text
        texts.append(part.get("text") or "")
        if signature:
            self.native.append({"signature": signature})

    def _finish(self, reason: str, explanation: str) -> None:
        if reason == "STOP":
            self.stop = "end"
        elif reason in ("MAX_TOKENS", "CONTINUATION"):
            self.stop = "length"
        elif reason.removeprefix("IMAGE_") in _REFUSALS:
            self.stop = "refusal"
        elif reason in _BAD_CALLS:
            self.end_with_bad_call(explanation or reason)
        else:
            kind = "credentials" if reason == "PUP_LIMITED_DISABLED" else "garbled"
            raise Failure(kind, f"the finish reason is {reason}. {explanation}".rstrip(), maybe_billed=True)


def _usage(usage: dict[str, Any]) -> Usage:
    """Gemini counts cached tokens inside the prompt, and thoughts beside the answer."""
    prompt = count(usage, "promptTokenCount") + count(usage, "toolUsePromptTokenCount")
    cached, thoughts = count(usage, "cachedContentTokenCount"), count(usage, "thoughtsTokenCount")
    return Usage(max(0, prompt - cached), cached, 0, count(usage, "candidatesTokenCount") + thoughts, thoughts)


def reader() -> Reader:
    return GeminiReader()
