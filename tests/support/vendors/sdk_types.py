"""Checks a request against the official SDK's own types.

OpenAI's and Anthropic's are TypedDicts. They are walked here as far as a request reaches, because pydantic would take
seconds to compile them whole, and would not look inside their `Iterable`s.
"""

import collections.abc
import types
from functools import cache
from importlib import import_module
from typing import Annotated, Any, Literal, NotRequired, Required, Union, get_args, get_origin

from pydantic import ValidationError
from typing_extensions import get_type_hints, is_typeddict

_REQUESTS = {
    "chat": "openai.types.chat.completion_create_params:CompletionCreateParams",
    "responses": "openai.types.responses.response_create_params:ResponseCreateParams",
    "messages": "anthropic.types.message_create_params:MessageCreateParams",
    "beta": "anthropic.types.beta.message_create_params:MessageCreateParams",
}
_MODELS = {
    "claude": "anthropic.types:Model",
    "gpt": "openai.types.shared:ResponsesModel",
    "gemini": "google.genai._gaos.types.interactions.model:Model",
}
_SEQUENCES = (list, collections.abc.Iterable, collections.abc.Sequence)

_NOT_IN_THE_SDK = {
    # DeepSeek's thinking-mode guide, and OpenRouter's guide to reasoning tokens, and OpenAI's guide to function
    # calling, which sends a reply's message back whole
    "ChatCompletionAssistantMessageParam": {"reasoning_content", "reasoning", "reasoning_details", "annotations"},
    # Codex sends these to OpenAI itself
    "EasyInputMessageParam": {"id"},
    "ResponseCreateParamsStreaming": {"client_metadata"},
    # Gemini's guide to thought signatures
    "ChatCompletionMessageFunctionToolCallParam": {"extra_content"},
    # OpenRouter's guide to prompt caching
    "ChatCompletionContentPartTextParam": {"cache_control"},
}
_OLDER_ANTHROPIC_FIELDS = ("temperature", "top_p", "top_k")
"""The SDK has dropped these. A rule says which models still take them."""


def load(protocol):
    """Import a protocol's SDK, which takes a second, so that a test's first request doesn't wait for it."""
    return import_module("google.genai.types") if protocol == "gemini" else _request_type(protocol)


def problem(protocol, body, *, beta=False, takes_unknown_fields=False):
    """Say what is wrong with a request, if anything. Compatible servers take top-level fields of their own."""
    if protocol == "gemini":
        return _gemini_problem(body)
    kind = _request_type("beta" if beta else protocol)
    known = _fields(get_args(kind)[0])[0]
    ignored = set(_OLDER_ANTHROPIC_FIELDS if protocol == "messages" else ())
    if takes_unknown_fields:
        ignored |= body.keys() - known.keys()
    found = _check({key: value for key, value in body.items() if key not in ignored}, kind)
    return found and f"{'.'.join(map(str, found[0]))}: {found[1]}"


@cache
def _request_type(name):
    module, _, attribute = _REQUESTS[name].partition(":")
    return getattr(import_module(module), attribute)


@cache
def _fields(kind):
    hints = get_type_hints(kind, include_extras=True)
    required = [name for name, hint in hints.items() if get_origin(hint) is Required]
    # A server takes an absent field for a null one.
    return hints, [name for name in required if _check(None, hints[name])]


def _check(value, kind):
    """Give the path to a value's first fault and what it is, or None."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Required, NotRequired, Annotated):
        return _check(value, arguments[0])
    if origin in (Union, types.UnionType):
        return _check_union(value, arguments)
    if origin is Literal:
        return None if value in arguments else ((), f"should be one of {arguments}")
    if origin in _SEQUENCES:
        if not isinstance(value, list):
            return (), "should be a list"
        return _first((index, _check(item, arguments[0])) for index, item in enumerate(value))
    if is_typeddict(kind):
        return _check_object(value, kind)
    if hasattr(kind, "__value__"):  # a named alias
        return _check(value, kind.__value__)
    expected = {float: int | float, Any: object}.get(kind, origin or kind)
    return None if isinstance(value, expected) else ((), f"should be {getattr(kind, '__name__', kind)}")


def _check_union(value, options):
    """Of all the options' faults, the deepest is given, and that of an option with another tag comes last."""
    faults = []
    for option in options:
        if (fault := _check(value, option)) is None:
            return None
        faults.append(fault)
    return max(faults, key=lambda fault: (fault[0] not in (("type",), ("role",), ("stream",)), len(fault[0])))


def _check_object(value, kind):
    if not isinstance(value, dict):
        return (), "should be an object"
    hints, required = _fields(kind)
    if kind.__name__ == "ResponseReasoningItemParam":  # Codex sends its absent fields as null.
        value = {name: part for name, part in value.items() if part is not None}
    if kind.__name__ == "ResponseInputImageParam":  # Codex leaves out `detail`, whose default the SDK states.
        value = {"detail": "auto"} | value
    for tag in ("type", "role", "stream"):
        if tag in value and tag in hints and (fault := _check(value[tag], hints[tag])):
            return (tag, *fault[0]), fault[1]
    for name in required:
        if name not in value:
            return (name,), "Field required"
    for name in value.keys() - hints.keys() - _NOT_IN_THE_SDK.get(kind.__name__, set()):
        return (name,), "Extra inputs are not permitted"
    return _first((name, _check(part, hints[name])) for name, part in value.items() if name in hints)


def _first(faults):
    return next((((place, *fault[0]), fault[1]) for place, fault in faults if fault), None)


def _gemini_problem(body):
    """Google's types are pydantic models that refuse unknown fields, but there is none for a whole request."""
    sdk = load("gemini")
    parts = {
        "contents": sdk.Content,
        "systemInstruction": sdk.Content,
        "tools": sdk.Tool,
        "toolConfig": sdk.ToolConfig,
        "safetySettings": sdk.SafetySetting,
        "generationConfig": sdk.GenerationConfig,
    }
    for name, value in body.items():
        if name not in parts:
            return f'Invalid JSON payload received. Unknown name "{name}": Cannot find field.'
        try:
            for entry in value if isinstance(value, list) else [value]:
                parts[name].model_validate(entry)
        except ValidationError as error:
            return f"{name}: {error}"
    return None if body.get("contents") else "contents is not specified"


@cache
def listed_models(family):
    """The names that the pinned SDK lists for `claude`, `gpt` or `gemini`."""
    module, _, attribute = _MODELS[family].partition(":")
    return _literals(getattr(import_module(module), attribute))


def _literals(kind):
    if get_origin(kind) is Literal:
        return set(get_args(kind))
    return {name for option in get_args(getattr(kind, "__value__", kind)) for name in _literals(option)}
