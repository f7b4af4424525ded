"""A tool, whatever it was made from."""

import math
import re
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Any

from msgspec import Struct
from pydantic_core import to_jsonable_python

from fleetable.agent.episodes import EnvironmentCall, Episode
from fleetable.agent.tools.context import ToolContext
from fleetable.core.errors import InputError
from fleetable.core.hashing import digest
from fleetable.core.messages import Message, ToolSpec
from fleetable.core.prompts import prompt_version
from fleetable.sandbox.snapshots import Snapshot


class ToolError(Exception):
    """A tool raises this to give the model its text as an error."""


@dataclass(frozen=True)
class Traits:
    """What the gate must know of a tool."""

    read_only: bool = False
    repeatable: bool = False
    """It can safely run again after a crash cut it short."""
    seconds: float | None = None
    in_sandbox: bool = False
    final: bool = False
    """A call to it ends the agent's work."""
    builtin: bool = False
    remote: bool = False
    """An MCP server runs it."""
    asks: bool = False
    """It waits for a person."""
    is_move: bool = False
    """It is the task itself, though a fleet offers it, and so is no coordination."""
    in_fleet: bool = False
    """It is fleet code: its effects are steps of their own, and it runs again on a resume or a replay."""
    uses_workspace: bool = False
    """It is fleet code that reads or changes its caller's files, so it keeps its place among the sandbox's calls."""

    @property
    def may_keep_state(self) -> bool:
        """Whether a call may leave something in memory, here or in a server, that a later run won't find."""
        return not (self.read_only or self.in_sandbox or self.builtin or self.asks or self.in_fleet)


WITHIN_FLEET = Traits(read_only=True, builtin=True)
"""These are the traits of a tool that changes nothing outside its own fleet."""


@dataclass(frozen=True)
class Tool:
    spec: ToolSpec
    check: Callable[[dict[str, Any]], dict[str, Any]]
    """It returns the arguments as the tool will get them, or raises `ToolError`."""
    run: Callable[[ToolContext, dict[str, Any]], Awaitable[str | Message]]
    """A result that holds images is a message."""
    traits: Traits = Traits()
    episode: Episode | None = None
    """The instance that it acts on, if it is an environment's. A resume restores that, so a call can always run again."""


class ToolResult(Struct, frozen=True, omit_defaults=True):
    message: Message
    seconds: float = 0
    interrupted: bool = False
    denied: str = ""
    """The layer that denied the call."""
    snapshot: Snapshot | None = None
    rerun: bool = False
    """A full disk stopped this command half-way, and it ran again on the files as it had left them."""
    environment: EnvironmentCall | None = None


def in_episode(
    episode: Episode, name: str, spec: ToolSpec, check: Callable[[dict[str, Any]], dict[str, Any]], traits: Traits
) -> Tool:
    """Make a tool that an episode's instance runs, and knows by this `name`."""

    async def run(context: ToolContext, arguments: dict[str, Any]) -> str | Message:
        return await episode.call(name, arguments)

    return Tool(spec, check, run, traits, episode)


def by_name(tools: Iterable[Tool]) -> dict[str, Tool]:
    named: dict[str, Tool] = {}
    for tool in tools:
        if named.setdefault(tool.spec.name, tool) is not tool:
            raise InputError(f"two tools are named `{tool.spec.name}`. Rename one, or give an MCP server a `prefix`.")
    return named


def as_json(arguments: dict[str, Any]) -> dict[str, Any]:
    return to_jsonable_python(arguments, fallback=str, bytes_mode="base64", inf_nan_mode="strings")


def page_of(text: str, page: int, limit: int) -> str:
    """Return one page of a long text, within a tool's `limit` on output."""
    size = max(100, limit - 300)
    pages = max(1, math.ceil(len(text) / size))
    if not 1 <= page <= pages:
        raise ToolError(f"The document has pages 1 to {pages}.")
    if pages == 1:
        return text
    return f"{text[(page - 1) * size : page * size]}\n[page {page} of {pages}]"


def wire_name(name: str) -> str:
    """Turn a tool's name into one that every vendor accepts. One that is too long ends in a digest, to stay distinct."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if len(plain) > 64 and prompt_version() >= 2:
        return f"{plain[:55]}_{digest(name)[:8]}"
    return plain[:64]


def schema_check(schema: dict[str, Any]) -> Callable[[dict[str, Any]], dict[str, Any]]:
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match
    from referencing import Registry

    validator = Draft202012Validator(schema, registry=Registry())  # an empty registry fetches no `$ref`

    def check(arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            error = best_match(validator.iter_errors(arguments))
        except Exception:  # the schema is at fault, not the model
            return arguments
        if error:
            raise ToolError(f"{'.'.join(map(str, error.path))}: {error.message}".removeprefix(": "))
        return arguments

    return check
