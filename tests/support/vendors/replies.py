"""A scripted reply in each protocol: whole, and as a stream's events.

Under a vendor's name for a model that thinks, a reply has signed thinking, which is readable only if it was asked for.
"""

import json
from functools import cache
from importlib import import_module
from typing import get_args

from tests.support.vendors.rules import GEMINI_SIGNATURE, release, thinking_signature

THOUGHT = "I should think first."

_TYPES = {
    "chat": ("openai.types.chat", "ChatCompletion", "ChatCompletionChunk"),
    "responses": ("openai.types.responses", "Response", "ResponseStreamEvent"),
    "messages": ("anthropic.types", "Message", "RawMessageStreamEvent"),
    "gemini": ("google.genai.types", "GenerateContentResponse", "GenerateContentResponse"),
}


def build(seen, say):
    """Give the whole reply to a request, and the events that would stream it."""
    prompt = seen.size // 4 if say.prompt is None else say.prompt
    calls = [
        (f"call_{len(seen.entries)}_{number}", name, given if isinstance(given, str) else json.dumps(given))
        for number, (name, given) in enumerate(say.calls)
    ]
    builders = {"chat": _chat, "messages": _messages, "responses": _responses, "gemini": _gemini}
    return builders[seen.protocol](seen, say, calls, prompt)


def through_sdk(protocol, data, *, is_event=False):
    """Validate a reply or an event as the SDK's type, and give what that type writes out."""
    if isinstance(data, str):
        return data
    built = _sdk_type(protocol, is_event, data.get("type")).model_validate_json(json.dumps(data))
    return built.model_dump(mode="json", by_alias=True, exclude_unset=True)


@cache
def _sdk_type(protocol, is_event, tag):
    """Of a union of events only the one with this tag is taken, since compiling them all is slow."""
    module, whole, event = _TYPES[protocol]
    kind = getattr(import_module(module), event if is_event else whole)
    if isinstance(kind, type):
        return kind
    options = get_args(get_args(kind)[0])
    return next(option for option in options if tag in get_args(option.model_fields["type"].annotation))


def _halves(text):
    return [part for part in (text[: len(text) // 2], text[len(text) // 2 :]) if part]


def _chat(seen, say, calls, prompt):
    reason = {"end": "tool_calls" if calls else "stop", "length": "length", "refusal": "content_filter"}[say.stop]
    usage = {"prompt_tokens": prompt, "completion_tokens": say.output, "total_tokens": prompt + say.output}
    usage["prompt_tokens_details"] = {"cached_tokens": say.cached}
    head = {"id": "c1", "created": 1, "model": say.model}
    message = {"role": "assistant", "content": say.text or None}
    if calls:
        message["tool_calls"] = [
            {"id": i, "type": "function", "function": {"name": n, "arguments": a}} for i, n, a in calls
        ]
    whole = {**head, "object": "chat.completion", "usage": usage}
    whole["choices"] = [{"index": 0, "message": message, "finish_reason": reason}]

    def events():
        deltas = [{"role": "assistant"}, *({"content": part} for part in _halves(say.text))]
        for index, (id, name, arguments) in enumerate(calls):
            deltas.append(
                {
                    "tool_calls": [
                        {"index": index, "id": id, "type": "function", "function": {"name": name, "arguments": ""}}
                    ]
                }
            )
            deltas += [
                {"tool_calls": [{"index": index, "function": {"arguments": part}}]} for part in _halves(arguments)
            ]
        chunk = {**head, "object": "chat.completion.chunk"}
        yield from ({**chunk, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas)
        yield {**chunk, "choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}
        yield {**chunk, "choices": [], "usage": usage}
        yield "[DONE]"

    return whole, events()


def _messages(seen, say, calls, prompt):
    reason = {"end": "tool_use" if calls else "end_turn", "length": "max_tokens", "refusal": "refusal"}[say.stop]
    usage = {"input_tokens": prompt - say.cached, "cache_read_input_tokens": say.cached, "output_tokens": say.output}
    blocks = []
    if release(seen, "claude") >= (5, 1):
        thought = THOUGHT if seen.body.get("thinking", {}).get("display") == "summarized" else ""
        signature = thinking_signature(seen.body, seen.body["messages"])
        blocks.append({"type": "thinking", "thinking": thought, "signature": signature})
    if say.text:
        blocks.append({"type": "text", "text": say.text})
    blocks += [{"type": "tool_use", "id": i, "name": n, "input": json.loads(a)} for i, n, a in calls]
    whole = {
        "id": f"m{len(seen.entries)}",
        "type": "message",
        "role": "assistant",
        "model": say.model,
        "content": blocks,
    }
    whole |= {"stop_reason": reason, "usage": usage}

    def events():
        opening = whole | {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
        yield {"type": "message_start", "message": opening}
        for index, block in enumerate(blocks):
            empty, deltas = _in_deltas(block)
            yield {"type": "content_block_start", "index": index, "content_block": block | empty}
            yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
            yield {"type": "content_block_stop", "index": index}
        yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": say.output}}
        yield {"type": "message_stop"}

    return whole, events()


def _in_deltas(block):
    """Give the fields that a block's start leaves empty, and the deltas that fill them."""
    if block["type"] == "text":
        return {"text": ""}, [{"type": "text_delta", "text": part} for part in _halves(block["text"])]
    if block["type"] == "tool_use":
        parts = _halves(json.dumps(block["input"]))
        return {"input": {}}, [{"type": "input_json_delta", "partial_json": part} for part in parts]
    deltas = [{"type": "thinking_delta", "thinking": part} for part in _halves(block["thinking"])]
    return {"thinking": "", "signature": ""}, [*deltas, {"type": "signature_delta", "signature": block["signature"]}]


def free_text_tools(seen):
    """The names of the `custom` tools that Codex declares inside its input, under a GPT-6 model's name."""
    groups = [group for entry in seen.entries if isinstance(entry, dict) for group in entry.get("tools", ())]
    return [tool["name"] for group in groups for tool in group.get("tools", [group]) if tool["type"] == "custom"]


def _responses(seen, say, calls, prompt):
    items = []
    if release(seen, "gpt") >= (5, 0):
        summary = [{"type": "summary_text", "text": THOUGHT}] if seen.body.get("reasoning", {}).get("summary") else []
        items.append({"type": "reasoning", "id": f"rs_{len(seen.entries)}", "summary": summary})
        if "reasoning.encrypted_content" in seen.body.get("include", ()):
            items[0]["encrypted_content"] = "sealed"
    if say.text:
        part = {"type": "output_text", "text": say.text, "annotations": []}
        items.append({"type": "message", "id": "m1", "role": "assistant", "status": "completed", "content": [part]})
    for id, name, given in calls:
        kind, field = ("custom_tool_call", "input") if name in free_text_tools(seen) else ("function_call", "arguments")
        items.append({"type": kind, "id": f"fc_{id}", "call_id": id, "name": name, field: given})
    usage = {"input_tokens": prompt, "output_tokens": say.output, "total_tokens": prompt + say.output}
    usage["input_tokens_details"] = {"cached_tokens": say.cached, "cache_write_tokens": 0}
    usage["output_tokens_details"] = {"reasoning_tokens": 0}
    status = "completed" if say.stop == "end" else "incomplete"
    whole = {"id": "r1", "object": "response", "created_at": 1, "model": say.model, "status": status}
    whole |= {"output": items, "usage": usage, "parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    if say.stop != "end":
        whole["incomplete_details"] = {"reason": "max_output_tokens" if say.stop == "length" else "content_filter"}

    def events():
        yield {"type": "response.created", "response": whole | {"status": "in_progress", "output": [], "usage": None}}
        for index, item in enumerate(items):
            yield from (event | {"output_index": index} for event in _item_events(item))
        yield {"type": f"response.{status}", "response": whole}

    return whole, (event | {"sequence_number": number} for number, event in enumerate(events()))


def _item_events(item):
    empty = {"message": {"content": []}, "function_call": {"arguments": ""}}.get(item["type"], {})
    yield {"type": "response.output_item.added", "item": item | empty}
    if item["type"] == "message":
        (part,), at = item["content"], {"item_id": item["id"], "content_index": 0}
        yield {"type": "response.content_part.added", **at, "part": part | {"text": ""}}
        for piece in _halves(part["text"]):
            yield {"type": "response.output_text.delta", **at, "delta": piece, "logprobs": []}
    for piece in _halves(item.get("arguments", "")):
        yield {"type": "response.function_call_arguments.delta", "item_id": item["id"], "delta": piece}
    yield {"type": "response.output_item.done", "item": item}


def _gemini(seen, say, calls, prompt):
    thinking = seen.body.get("generationConfig", {}).get("thinkingConfig", {})
    thoughts = [{"text": THOUGHT, "thought": True}] if thinking.get("includeThoughts") else []
    functions = [{"functionCall": {"id": i, "name": n, "args": json.loads(a)}} for i, n, a in calls]
    if functions and release(seen, "gemini") >= (3, 0):
        functions[0]["thoughtSignature"] = GEMINI_SIGNATURE
    usage = {"promptTokenCount": prompt, "cachedContentTokenCount": say.cached, "candidatesTokenCount": say.output}
    reason = {"end": "STOP", "length": "MAX_TOKENS", "refusal": "SAFETY"}[say.stop]

    def response(parts, **ending):
        candidate = {"content": {"role": "model", "parts": parts}, **ending}
        return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": say.model}

    texts = [{"text": say.text}] if say.text else []
    pieces = [*thoughts, *({"text": piece} for piece in _halves(say.text)), *functions]
    events = [*(response([piece]) for piece in pieces), response([{"text": ""}], finishReason=reason)]
    return response([*thoughts, *texts, *functions], finishReason=reason), events
