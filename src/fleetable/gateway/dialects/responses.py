"""OpenAI's Responses API."""

import itertools
import time
from collections.abc import Iterator
from typing import Any, ClassVar

from msgspec.structs import replace

from fleetable.core.items import cell_text, cell_value
from fleetable.core.messages import Message, ToolCall, ToolSpec, from_chat
from fleetable.core.prompts import prompt_version
from fleetable.core.usage import Usage
from fleetable.gateway.dialects import ClientRequest, Dialect, Entry, Event
from fleetable.models.calls import Reply
from fleetable.models.protocols.encoding import flat_name

_INCOMPLETE = {"length": "max_output_tokens", "allowance": "max_output_tokens", "refusal": "content_filter"}
_SETTINGS = ("additional_tools", "configuration_update")
"""These items say nothing, but change the tools or the settings from their place on."""
_FREE_TEXT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


class ResponsesDialect(Dialect):
    ENTRIES: ClassVar = "input"
    LIMITS: ClassVar = ("max_output_tokens",)
    TEXT_PART: ClassVar = "input_text"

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
        _read_tools(asked, body.get("tools") or [])
        return asked

    @staticmethod
    def options(asked: ClientRequest) -> dict[str, Any]:
        if asked.stop:
            raise ValueError("the upstream's protocol has no stop sequences")
        choice = asked.tool_choice
        if choice in ("", "auto", "none", "required"):
            return {"tool_choice": choice}
        return {"tool_choice": {"type": "function", "name": choice}}

    @staticmethod
    def spliced(head: list[Entry], dropped: list[Entry], rest: list[Entry]) -> list[Entry]:
        return [*head, *(item for item in dropped if item.get("type") in _SETTINGS), *rest]

    @staticmethod
    def enforce_reasoning(body: dict[str, Any], ours: dict[str, Any]) -> dict[str, Any]:
        """An update within the conversation outranks the request's own effort."""
        if isinstance(body["input"], str):
            return body
        sets_effort = [item.get("type") == "configuration_update" and "reasoning" in item for item in body["input"]]
        ours_only = {"reasoning": ours["reasoning"]}
        items = [item | ours_only if sets else item for item, sets in zip(body["input"], sets_effort, strict=True)]
        return body | {"input": items}

    def whole(self, reply: Reply) -> dict[str, Any]:
        text = "".join(self._text) or reply.message.content
        output = [_item(call, self.client_tool_names.get(call.name, {})) for call in reply.message.tool_calls]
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
            elif item["type"] == "custom_tool_call":
                at = {"output_index": index, "item_id": item["id"]}
                yield self._event("output_item.added", output_index=index, item=item | {"input": ""})
                yield self._event("custom_tool_call_input.delta", **at, delta=item["input"])
                yield self._event("custom_tool_call_input.done", **at, input=item["input"])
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


def _read_tools(asked: ClientRequest, tools: list[dict[str, Any]]) -> None:
    for tool in tools:
        group = tool["name"] if tool["type"] == "namespace" else None
        for member in tool["tools"] if group else [tool]:
            _read_tool(asked, member, group)


def _read_tool(asked: ClientRequest, tool: dict[str, Any], group: str | None) -> None:
    """A custom tool takes free text. To another protocol it is a function of one string."""
    is_custom = tool["type"] == "custom" and prompt_version() >= 2
    if tool["type"] != "function" and not is_custom:
        asked.untranslatable.append(f"tool of type {tool['type']}")
        return
    name, description = flat_name(tool["name"], group), tool.get("description") or ""
    naming = {"namespace": group, "name": tool["name"]} if group else {}
    if is_custom:
        naming["type"] = "custom_tool_call"
        description += "\n\nPut the tool's whole input in the argument `input`."
        if grammar := (tool.get("format") or {}).get("definition"):
            description += f" It follows this grammar:\n{grammar}"
    parameters = _FREE_TEXT if is_custom else tool.get("parameters") or {"type": "object"}
    asked.tools = [known for known in asked.tools if known.name != name] + [ToolSpec(name, description, parameters)]
    if naming:
        asked.client_tool_names[name] = naming


def _read_item(asked: ClientRequest, item: dict[str, Any], origin: int) -> None:
    """One reply is several items in a row, and becomes one message."""
    kind = item.get("type", "message")
    if kind in _SETTINGS and prompt_version() >= 2:
        tools = item.get("tools") or []
        if isinstance(tools, list):
            _read_tools(asked, tools)
        else:
            asked.untranslatable.append("update of the tools")
        return
    if kind.endswith("_output"):
        asked.add(asked.filled(Message("tool", call_id=item.get("call_id", "")), item.get("output")), origin)
        return
    if kind == "message" and item["role"] != "assistant":
        asked.add(asked.filled(from_chat(item, ""), item["content"]), origin)
        return
    if not asked.messages or asked.messages[-1].role != "assistant":
        asked.add(Message("assistant"), origin)
    last = asked.messages[-1]
    if kind == "message":
        asked.messages[-1] = replace(last, content=last.content + asked.text(item["content"]))
    elif kind in ("function_call", "custom_tool_call"):
        arguments = cell_text(item["arguments"] if kind == "function_call" else {"input": item["input"]})
        call = ToolCall(item["call_id"], flat_name(item["name"], item.get("namespace")), arguments)
        asked.messages[-1] = replace(last, tool_calls=(*last.tool_calls, call))
    elif kind != "reasoning":
        asked.untranslatable.append(kind)


def _part(text: str) -> dict[str, Any]:
    return {"type": "output_text", "text": text, "annotations": []}


def _item(call: ToolCall, as_the_client_has_it: dict[str, str]) -> dict[str, Any]:
    if as_the_client_has_it.get("type") == "custom_tool_call":
        arguments = cell_value(call.arguments)
        text = cell_text(arguments.get("input", arguments)) if isinstance(arguments, dict) else call.arguments
        return {"id": f"ctc_{call.id}", "call_id": call.id, "name": call.name, "input": text} | as_the_client_has_it
    return {
        "type": "function_call",
        "id": f"fc_{call.id}",
        "call_id": call.id,
        "name": call.name,
        "arguments": call.arguments,
        "status": "completed",
    } | as_the_client_has_it


def _usage(usage: Usage | None) -> dict[str, Any] | None:
    return usage and {
        "input_tokens": usage.prompt,
        "output_tokens": usage.output,
        "total_tokens": usage.total,
        "input_tokens_details": {"cached_tokens": usage.cached, "cache_write_tokens": usage.cache_write},
        "output_tokens_details": {"reasoning_tokens": usage.reasoning},
    }
