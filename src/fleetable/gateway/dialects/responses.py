"""OpenAI's Responses API."""

import itertools
import time
from collections.abc import Iterator
from typing import Any, ClassVar

from msgspec.structs import replace

from fleetable.core.items import cell_text
from fleetable.core.messages import Message, ToolCall, ToolSpec, from_chat
from fleetable.core.usage import Usage
from fleetable.gateway.dialects import ClientRequest, Dialect, Event
from fleetable.models.calls import Reply

_INCOMPLETE = {"length": "max_output_tokens", "allowance": "max_output_tokens", "refusal": "content_filter"}


class ResponsesDialect(Dialect):
    ENTRIES: ClassVar = "input"
    LIMITS: ClassVar = ("max_output_tokens",)

    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._numbers = itertools.count()
        self._text: list[str] = []

    @staticmethod
    def read(body: dict[str, Any]) -> ClientRequest:
        if body.get("previous_response_id") or body.get("conversation") or body.get("background"):
            raise ValueError(
                "the budget and the journal can't see state that a server keeps: send the whole conversation"
            )
        choice = body.get("tool_choice") or ""
        asked = ClientRequest(tool_choice=choice if isinstance(choice, str) else choice.get("name", ""))
        asked.schema = ((body.get("text") or {}).get("format") or {}).get("schema")
        if body.get("instructions"):
            asked.add(Message("system", asked.text(body["instructions"])), 0)
        items = body["input"]
        for origin, item in enumerate([{"role": "user", "content": items}] if isinstance(items, str) else items):
            _read_item(asked, item, origin)
        for tool in body.get("tools") or ():
            group = tool["name"] if tool["type"] == "namespace" else None
            for member in tool["tools"] if group else [tool]:
                _read_tool(asked, member, group)
        return asked

    @staticmethod
    def options(asked: ClientRequest) -> dict[str, Any]:
        if asked.stop:
            raise ValueError("the upstream's protocol has no stop sequences")
        choice = asked.tool_choice
        if choice in ("", "auto", "none", "required"):
            return {"tool_choice": choice}
        return {"tool_choice": {"type": "function", "name": choice}}

    def whole(self, reply: Reply) -> dict[str, Any]:
        text = "".join(self._text) or reply.message.content
        output = [_item(call) | self.client_tool_names.get(call.name, {}) for call in reply.message.tool_calls]
        if text or not output:
            output.insert(0, self._message(text))
        reason = _INCOMPLETE.get(reply.stop)
        found = self._response("incomplete" if reason else "completed")
        return found | {
            "output": output,
            "usage": _usage(reply.usage),
            "incomplete_details": reason and {"reason": reason},
        }

    def begin(self) -> Iterator[Event]:
        yield self._event("created", response=self._response("in_progress"))

    def text(self, delta: str) -> Iterator[Event]:
        if not self._text:
            yield self._event(
                "output_item.added", output_index=0, item=self._message("") | {"content": [], "status": "in_progress"}
            )
            yield self._part_event("content_part.added", part=_part(""))
        self._text.append(delta)
        yield self._part_event("output_text.delta", delta=delta, logprobs=[])

    def end(self, reply: Reply) -> Iterator[Event]:
        if not self._text and not reply.message.tool_calls:
            yield from self.text("")
        response = self.whole(reply)
        for index, item in enumerate(response["output"]):
            if item["type"] == "message":
                yield self._part_event("output_text.done", text=item["content"][0]["text"], logprobs=[])
                yield self._part_event("content_part.done", part=item["content"][0])
            else:
                at = {"output_index": index, "item_id": item["id"]}
                yield self._event(
                    "output_item.added", output_index=index, item=item | {"arguments": "", "status": "in_progress"}
                )
                yield self._event("function_call_arguments.delta", **at, delta=item["arguments"])
                yield self._event("function_call_arguments.done", **at, name=item["name"], arguments=item["arguments"])
            yield self._event("output_item.done", output_index=index, item=item)
        yield self._event(response["status"], response=response)

    def stream_error(self, code: str, message: str) -> Event:
        return self._event(
            "failed", response=self._response("failed") | {"error": {"code": "server_error", "message": message}}
        )

    def _event(self, kind: str, **fields: Any) -> Event:
        return {"type": f"response.{kind}", "sequence_number": next(self._numbers), **fields}

    def _part_event(self, kind: str, **fields: Any) -> Event:
        return self._event(kind, item_id=f"msg_{self.id}", output_index=0, content_index=0, **fields)

    def _message(self, text: str) -> dict[str, Any]:
        return {
            "type": "message",
            "id": f"msg_{self.id}",
            "role": "assistant",
            "status": "completed",
            "content": [_part(text)],
        }

    def _response(self, status: str) -> dict[str, Any]:
        head = {"id": f"resp_{self.id}", "object": "response", "created_at": int(time.time()), "model": self.model}
        return head | {
            "status": status,
            "output": [],
            "error": None,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
        }


def _read_tool(asked: ClientRequest, tool: dict[str, Any], group: str | None) -> None:
    if tool["type"] != "function":
        asked.untranslatable.append(f"tool of type {tool['type']}")
        return
    name = _flat_name(tool["name"], group)
    asked.tools.append(ToolSpec(name, tool.get("description") or "", tool.get("parameters") or {"type": "object"}))
    if group:
        asked.client_tool_names[name] = {"namespace": group, "name": tool["name"]}


def _flat_name(name: str, group: str | None) -> str:
    """The other protocols have no namespaces."""
    return f"{group}__{name}" if group else name


def _read_item(asked: ClientRequest, item: dict[str, Any], origin: int) -> None:
    """One reply is several items in a row, and becomes one message."""
    kind = item.get("type", "message")
    if kind.endswith("_output"):
        asked.add(Message("tool", asked.text(item.get("output")), call_id=item.get("call_id", "")), origin)
        return
    if kind == "message" and item["role"] != "assistant":
        asked.add(from_chat(item, asked.text(item["content"])), origin)
        return
    if not asked.messages or asked.messages[-1].role != "assistant":
        asked.add(Message("assistant"), origin)
    last = asked.messages[-1]
    if kind == "message":
        asked.messages[-1] = replace(last, content=last.content + asked.text(item["content"]))
    elif kind in ("function_call", "custom_tool_call"):
        arguments = cell_text(item["arguments"] if kind == "function_call" else {"input": item["input"]})
        call = ToolCall(item["call_id"], _flat_name(item["name"], item.get("namespace")), arguments)
        asked.messages[-1] = replace(last, tool_calls=(*last.tool_calls, call))
    elif kind != "reasoning":
        asked.untranslatable.append(kind)


def _part(text: str) -> dict[str, Any]:
    return {"type": "output_text", "text": text, "annotations": []}


def _item(call: ToolCall) -> dict[str, Any]:
    return {
        "type": "function_call",
        "id": f"fc_{call.id}",
        "call_id": call.id,
        "name": call.name,
        "arguments": call.arguments,
        "status": "completed",
    }


def _usage(usage: Usage | None) -> dict[str, Any] | None:
    return usage and {
        "input_tokens": usage.prompt,
        "output_tokens": usage.output,
        "total_tokens": usage.total,
        "input_tokens_details": {"cached_tokens": usage.cached, "cache_write_tokens": usage.cache_write},
        "output_tokens_details": {"reasoning_tokens": usage.reasoning},
    }
