"""Inspect's messages, tools and settings in fleetable's terms, and a reply in Inspect's."""

from collections.abc import Collection, Sequence
from itertools import takewhile
from typing import Any

import msgspec
from inspect_ai.model import (
    ChatMessage,
    ChatMessageAssistant,
    ChatMessageTool,
    Content,
    ContentImage,
    ContentReasoning,
    ContentText,
    GenerateConfig,
    ModelOutput,
    ModelUsage,
    StopReason,
)
from inspect_ai.model._call_tools import parse_tool_call
from inspect_ai.tool import ToolInfo
from inspect_ai.util._json import json_schema_dump
from pydantic import ValidationError

from fleetable.core.errors import InputError
from fleetable.core.images import Image
from fleetable.core.messages import Message, Part, ToolCall, ToolSpec
from fleetable.core.settings import first_problem
from fleetable.core.usage import Usage
from fleetable.models.calls import Reply
from fleetable.models.settings import ModelSettings

_STOP_REASONS: dict[str, StopReason] = {
    "end": "stop",
    "length": "max_tokens",
    "allowance": "max_tokens",
    "refusal": "content_filter",
}
_SAMPLING = {
    "temperature": "temperature",
    "top_p": "top_p",
    "seed": "seed",
    "stop_seqs": "stop",
    "reasoning_effort": "reasoning",
    "reasoning_tokens": "reasoning",
}
"""Inspect's settings for generation, each with the model's setting that it becomes."""
_UNSUPPORTED = (
    "num_choices",
    "best_of",
    "logprobs",
    "top_logprobs",
    "prompt_logprobs",
    "logit_bias",
    "top_k",
    "frequency_penalty",
    "presence_penalty",
    "modalities",
    "fallback_models",
    "extra_body",
)


class Translator:
    """One sample's messages. It remembers replies, so that they go back as they came, with any signed thinking."""

    def __init__(self) -> None:
        self._replies: dict[str | None, tuple[Message, Message]] = {}
        self._images: dict[str, Image] = {}

    def messages(self, messages: Sequence[ChatMessage], system: str = "") -> list[Message]:
        """The opening system messages become one, which starts with `system`."""
        opening = [message.text for message in takewhile(lambda message: message.role == "system", messages)]
        rest = list(map(self._message, messages[len(opening) :]))
        text = "\n\n".join(filter(None, [system, *opening]))
        return [Message("system", text), *rest] if text else rest

    def output(self, reply: Reply, model: str, tools: list[ToolInfo]) -> ModelOutput:
        said = reply.message
        content: str | list[Content] = said.content
        if said.reasoning:
            content = [ContentReasoning(reasoning=said.reasoning), ContentText(text=said.content)]
        calls = [parse_tool_call(call.id, call.name, call.arguments, tools) for call in said.tool_calls]
        message = ChatMessageAssistant(content=content, tool_calls=calls or None, model=model, source="generate")
        self._replies[message.id] = (self._message(message), said)
        stop = "tool_calls" if calls and reply.stop == "end" else _STOP_REASONS[reply.stop]
        output = ModelOutput.from_message(message, stop)
        output.model, output.usage = model, _usage(reply.usage or Usage(output=reply.guessed_tokens))
        return output

    def _message(self, message: ChatMessage) -> Message:
        if isinstance(message, ChatMessageTool):
            result = Message("tool", call_id=message.tool_call_id or "", is_error=message.error is not None)
            return result.with_parts([f"Error: {message.error.message}"] if message.error else self._parts(message))
        translated = Message(message.role).with_parts(self._parts(message))
        if isinstance(message, ChatMessageAssistant):
            calls = tuple(
                ToolCall(call.id, call.function, msgspec.json.encode(call.arguments).decode())
                for call in message.tool_calls or ()
            )
            translated = msgspec.structs.replace(translated, tool_calls=calls)
        as_given, original = self._replies.get(message.id, (None, translated))
        return original if as_given == translated else translated

    def _parts(self, message: ChatMessage) -> list[Part]:
        if isinstance(message.content, str):
            return [message.content]
        parts: list[Part] = []
        for content in message.content:
            if isinstance(content, ContentText):
                parts.append(f"\n{content.text}" if parts and isinstance(parts[-1], str) else content.text)
            elif isinstance(content, ContentImage):
                if content.image not in self._images:
                    self._images[content.image] = Image.of(content.image)
                parts.append(self._images[content.image])
            elif not isinstance(content, ContentReasoning):
                raise InputError(f"The Inspect task sends {content.type} content. Only text and images can be sent.")
        return parts


def tool_spec(tool: ToolInfo) -> ToolSpec:
    return ToolSpec(tool.name, tool.description, json_schema_dump(tool.parameters))


def response_schema(config: GenerateConfig) -> dict[str, Any] | None:
    return json_schema_dump(config.response_schema.json_schema) if config.response_schema else None


def check_config(config: GenerateConfig, ignored: Collection[str]) -> None:
    for key in _UNSUPPORTED:
        value = getattr(config, key)
        if value and key not in ignored and (key, value) not in (("num_choices", 1), ("best_of", 1)):
            raise InputError(
                f"The Inspect task sets `{key}`, which can't be sent. To run without it, add it to `task.ignore`."
            )


def with_sampling(model: ModelSettings, config: GenerateConfig, ignored: Collection[str]) -> ModelSettings:
    """Give the model the task's settings for generation, wherever the study leaves its own unset."""
    check_config(config, ignored)
    asked = {key: getattr(config, key) for key in _SAMPLING if key not in ignored and getattr(config, key) is not None}
    # As Inspect does, leave out what the model's protocol has no place for.
    if model.protocol not in ("chat", "gemini"):
        asked.pop("seed", None)
    if model.protocol in ("chat", "responses"):
        asked.pop("reasoning_tokens", None)
    changes = {_SAMPLING[key]: value for key, value in asked.items() if getattr(model, _SAMPLING[key]) in (None, [])}
    try:
        return model.changed(**changes) if changes else model
    except ValidationError as error:
        problem = f"The Inspect task's settings don't suit {model.name}: {first_problem(error)[1]}"
        raise InputError(f"{problem} `task.ignore` can leave out: {', '.join(asked)}.") from None


def _usage(usage: Usage) -> ModelUsage:
    return ModelUsage(
        input_tokens=usage.input,
        output_tokens=usage.output,
        total_tokens=usage.total,
        input_tokens_cache_read=usage.cached,
        input_tokens_cache_write=usage.cache_write,
        reasoning_tokens=usage.reasoning,
    )
