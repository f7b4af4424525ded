"""OpenAI chat completions."""

import time
from collections.abc import Iterator
from typing import Any, ClassVar

from fleetable.core.messages import Message, ToolSpec, from_chat
from fleetable.core.usage import Usage
from fleetable.gateway.dialects import ClientRequest, Dialect, Event
from fleetable.models.calls import Reply

_REASONS = {"length": "length", "allowance": "length", "refusal": "content_filter"}


class ChatDialect(Dialect):
    LIMITS: ClassVar = ("max_tokens", "max_completion_tokens")
    CLOSING: ClassVar = b"data: [DONE]\n\n"

    @staticmethod
    def read(body: dict[str, Any]) -> ClientRequest:
        if body.get("n") not in (None, 1):
            raise ValueError("`n` must be 1: send one request for each reply")
        choice, stop = body.get("tool_choice") or "", body.get("stop") or []
        asked = ClientRequest(stop=[stop] if isinstance(stop, str) else stop)
        asked.tool_choice = choice if isinstance(choice, str) else choice.get("function", {}).get("name", "")
        for origin, entry in enumerate(body["messages"]):
            asked.add(asked.filled(from_chat(entry, ""), entry.get("content")), origin)
        for tool in body.get("tools") or ():
            if function := tool.get("function"):
                asked.tools.append(
                    ToolSpec(
                        function["name"],
                        function.get("description") or "",
                        function.get("parameters") or {"type": "object"},
                    )
                )
            else:
                asked.untranslatable.append(f"tool of type {tool['type']}")
        form = body.get("response_format") or {}
        if form.get("type") == "json_object":
            asked.schema = {"type": "object"}
        else:
            asked.schema = form.get("json_schema", {}).get("schema")
        return asked

    @staticmethod
    def options(asked: ClientRequest) -> dict[str, Any]:
        choice = asked.tool_choice
        named = {"type": "function", "function": {"name": choice}}
        return {"stop": asked.stop, "tool_choice": choice if choice in ("", "auto", "none", "required") else named}

    def whole(self, reply: Reply) -> dict[str, Any]:
        message = reply.message.chat() | _reasoning(reply.message)
        choice = {"index": 0, "message": message, "finish_reason": _reason(reply)}
        return self._envelope("chat.completion", choices=[choice], usage=_usage(reply.usage))

    def begin(self) -> Iterator[Event]:
        yield self._chunk({"role": "assistant", "content": ""})

    def text(self, delta: str) -> Iterator[Event]:
        yield self._chunk({"content": delta})

    def end(self, reply: Reply) -> Iterator[Event]:
        for index, call in enumerate(reply.message.chat().get("tool_calls", ())):
            yield self._chunk({"tool_calls": [call | {"index": index}]})
        # The usage rides on the last choice, since a client that didn't ask for it may trip on a chunk with none.
        yield self._chunk(_reasoning(reply.message), _reason(reply)) | {"usage": _usage(reply.usage)}

    def _chunk(self, delta: dict[str, Any], reason: str | None = None) -> Event:
        return self._envelope("chat.completion.chunk", choices=[{"index": 0, "delta": delta, "finish_reason": reason}])

    def _envelope(self, kind: str, **fields: Any) -> Event:
        return {"id": f"chatcmpl-{self.id}", "object": kind, "created": int(time.time()), "model": self.model, **fields}


def _reasoning(message: Message) -> dict[str, str]:
    return {"reasoning_content": message.reasoning} if message.reasoning else {}


def _reason(reply: Reply) -> str:
    return _REASONS.get(reply.stop, "tool_calls" if reply.message.tool_calls else "stop")


def _usage(usage: Usage | None) -> dict[str, Any] | None:
    return usage and {
        "prompt_tokens": usage.prompt,
        "completion_tokens": usage.output,
        "total_tokens": usage.total,
        "prompt_tokens_details": {"cached_tokens": usage.cached, "cache_write_tokens": usage.cache_write},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning},
    }
