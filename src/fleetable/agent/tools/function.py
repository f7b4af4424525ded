"""A Python function as a tool, from its signature and docstring."""

import inspect
import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple, TypeVar, get_type_hints, overload

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model
from pydantic_core import to_json

from fleetable.agent.tools.context import Caller, ToolContext
from fleetable.agent.tools.tool import Tool, ToolError, Traits
from fleetable.core.errors import InputError, describe
from fleetable.core.images import Image, is_pillow_image
from fleetable.core.messages import Message, ToolSpec, illustrated, joined
from fleetable.core.prompts import form_in_force
from fleetable.core.threads import call

F = TypeVar("F", bound=Callable[..., Any])

_TRAITS = "__fleetable_traits__"


class _Described(NamedTuple):
    spec: ToolSpec
    check: Callable[[dict[str, Any]], dict[str, Any]]
    hidden: dict[str, type]
    """The parameters that the model doesn't see, each with its type: `ToolContext`, or the agent's."""


_described: dict[object, _Described] = {}


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(*, read_only: bool = False, repeatable: bool = False, seconds: float | None = None) -> Callable[[F], F]: ...
def tool(
    function: F | None = None, /, *, read_only: bool = False, repeatable: bool = False, seconds: float | None = None
) -> F | Callable[[F], F]:
    """Mark an environment's method as a tool, or declare what is safe about any tool.

    A read-only or repeatable one runs again after a crash cut it short.
    """
    mark = with_traits(Traits(read_only, repeatable or read_only, seconds))
    return mark(function) if function else mark


def is_marked(value: object) -> bool:
    return inspect.isfunction(value) and hasattr(value, _TRAITS)


def takes_the_agent(function: Callable[..., Any]) -> bool:
    return bool(_describe(function).hidden)


def as_result(returned: Any) -> str | Message:
    """Turn what a tool's function returned into what the model reads. With images in it, that is a message."""
    if isinstance(returned, str):
        return returned
    images: list[Image] = []

    def written(value: Any) -> str:
        if not _is_image(value):
            return str(value)
        images.append(Image.of(value))
        return images[-1].marker

    values = returned if isinstance(returned, list | tuple) else [returned]
    if any(map(_is_image, values)) and all(isinstance(value, str) or _is_image(value) for value in values):
        return Message("tool").with_parts(joined(Image.of(value) if _is_image(value) else value for value in values))
    text = to_json(returned, fallback=written, bytes_mode="base64").decode()
    return illustrated(Message("tool", text), images) if images else text


def _is_image(value: Any) -> bool:
    return isinstance(value, Image) or is_pillow_image(value)


def with_traits(traits: Traits) -> Callable[[F], F]:
    def mark(function: F) -> F:
        setattr(function, _TRAITS, traits)
        return function

    return mark


def from_function(function: Callable[..., Any]) -> Tool:
    """A parameter annotated `fleetable.Agent` is hidden from the model, and gets the calling agent."""
    return _cached_tool(form_in_force(function))


@cache
def _cached_tool(function: Callable[..., Any]) -> Tool:
    return _bound(function, _describe(function), getattr(function, _TRAITS, Traits()))


def method_tool(function: Callable[..., Any]) -> Tool:
    """Each trial makes its own closures and bound methods, so they are described once for their code."""
    function = form_in_force(function)
    key = (
        function.__code__,
        function.__name__,
        function.__doc__,
        repr((function.__annotations__, function.__defaults__)),
    )
    if key not in _described:
        _described[key] = _describe(function)
    return _bound(function, _described[key], getattr(function, _TRAITS, Traits()))


def fleet_tool(function: Callable[..., Any]) -> Tool:
    if not inspect.iscoroutinefunction(function):
        raise TypeError(f"a tool that a fleet offers should be an `async def`, and {function!r} is not")
    made = method_tool(function)
    return replace(made, traits=replace(made.traits, in_fleet=True))


def _bound(function: Callable[..., Any], described: _Described, traits: Traits) -> Tool:
    spec, check, hidden = described

    async def run(context: ToolContext, arguments: dict[str, Any]) -> str | Message:
        filled = {name: context if kind is ToolContext else context.caller() for name, kind in hidden.items()}
        return as_result(await call(function, **arguments, **filled))

    return Tool(spec, check, run, traits)


def _describe(function: Callable[..., Any]) -> _Described:
    name = getattr(function, "__name__", type(function).__name__)
    try:
        description, model, hidden = _read(function)
        schema = _without_titles(model.model_json_schema())
    except Exception as error:
        cause = describe(error).partition("\n")[0]
        raise InputError(f"`{name}` can't be a tool: {cause} Its parameters need types that JSON can hold.") from None

    names = {str(field.alias): key for key, field in model.model_fields.items()}

    def check(arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            checked = model.model_validate(arguments)
        except ValidationError as error:
            raise ToolError(
                "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:5])
            ) from None
        return {name: getattr(checked, key) for name, key in names.items()}

    return _Described(ToolSpec(name, description, schema), check, hidden)


def _read(function: Callable[..., Any]) -> tuple[str, type[BaseModel], dict[str, type]]:
    import docstring_parser

    doc = docstring_parser.parse(inspect.getdoc(function) or "")
    described = {parameter.arg_name: parameter.description for parameter in doc.params}
    hints = get_type_hints(function, localns={"Agent": Caller}, include_extras=True)
    fields: dict[str, Any] = {}
    hidden: dict[str, type] = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind == parameter.POSITIONAL_ONLY:
            raise TypeError(f"`{name}` can't be passed by name.")
        hint = hints.get(name, Any)
        if isinstance(hint, type) and issubclass(hint, ToolContext | Caller):
            hidden[name] = hint
        elif parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            default = ... if parameter.default is parameter.empty else parameter.default
            words: dict[str, Any] = {"description": described[name]} if described.get(name) else {}
            # An alias, since a parameter may be named like one of pydantic's own attributes.
            fields[f"field_{len(fields)}"] = (hint, Field(default, alias=name, **words))
    config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)
    return (
        re.sub(r"\n{3,}", "\n\n", doc.description or "").strip(),
        create_model("Arguments", __config__=config, **fields),
        hidden,
    )


def _without_titles(schema: Any) -> Any:
    """pydantic repeats each name as a title, which costs tokens in every prompt."""
    if isinstance(schema, list):
        return [_without_titles(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    kept = {key: value for key, value in schema.items() if not (key == "title" and isinstance(value, str))}
    return {
        key: value if key in ("default", "enum", "const") else _without_titles(value) for key, value in kept.items()
    }
