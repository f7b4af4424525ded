"""A user's environment while it runs. Whatever fails outside its tools is not the agent's doing."""

import asyncio
import copy
import logging
from collections.abc import Callable
from functools import cache
from types import MethodType
from typing import Any

import msgspec
from msgspec import Raw

from fleetable.agent.environments.environment import Environment, defines
from fleetable.agent.episodes import Instance, Start
from fleetable.agent.tools.context import TrialView
from fleetable.agent.tools.function import as_result, is_marked, method_tool, takes_the_agent
from fleetable.agent.tools.offered import specs_from_schemas
from fleetable.agent.tools.tool import Tool
from fleetable.core.errors import FleetableError, InputError
from fleetable.core.items import Row
from fleetable.core.messages import Message
from fleetable.core.outcomes import Ended
from fleetable.core.threads import OwnThread
from fleetable.core.user_code import describe_with_place

log = logging.getLogger(__name__)

HOOK_SECONDS = 600
"""This limits `start`, `state` and the other methods that are no tools."""


@cache
def method_tools(kind: type[Environment]) -> dict[str, Tool]:
    """Describe a class's marked methods, those of its bases first. An instance runs them, not these `Tool`s."""
    names = dict.fromkeys(name for base in kind.__mro__[::-1] for name, value in vars(base).items() if is_marked(value))
    tools = {}
    for name in names:
        if hasattr(Environment, name):
            raise InputError(f"`{kind.__name__}.{name}` can't be a tool: `Environment` has a use for it. Rename it.")
        method = MethodType(getattr(kind, name), kind)
        if takes_the_agent(method):
            raise InputError(f"`{kind.__name__}.{name}` can't take the agent, since a resume runs it without one.")
        tools[name] = method_tool(method)
    return tools


class EnvironmentInstance(Instance):
    def __init__(self, kind: type[Environment], make: Callable[[], Environment], trial: TrialView) -> None:
        self._kind = kind
        self._make = make
        self._trial = trial
        self._thread = OwnThread()
        self._environment: Environment | None = None
        self._schema_names: dict[str, str] = {}
        """Each schema's own name for its tool, by the name that the model is shown."""

    @property
    def has_ended(self) -> bool:
        return self._environment is not None and self._environment.episode_ended

    @property
    def can_be_restored(self) -> bool:
        return defines(self._kind, "snapshot") or (self._environment is not None and self._environment.can_replay)

    async def start(self) -> Start:
        environment = self._environment = await self._guarded("__init__", self._make)
        environment.fleetable_runtime = self._trial.runtime
        environment.epoch = self._trial.epoch
        opening = await self._hook("start", _own_copy(self._trial.item.row))
        if not isinstance(opening, str | None):
            raise self._failure("start", f"it should return text or None, not a {type(opening).__name__}")
        schemas = await self._hook("tool_schemas") if defines(self._kind, "tool_schemas") else ()
        described = specs_from_schemas(schemas, f"`{self._kind.__name__}.tool_schemas`")
        self._schema_names = {spec.name: name for name, spec in described}
        opening = (opening or "").encode(errors="replace").decode()
        return Start(opening, [spec for _, spec in described], await self.snapshot())

    async def call(self, tool: str, arguments: dict[str, Any]) -> str | Message:
        if method := method_tools(self._kind).get(tool):
            result = await self._thread.call(self._method(tool), **method.check(arguments))
        else:
            result = await self._thread.call(self._method("call_tool"), self._schema_names.get(tool, tool), arguments)
        return as_result(result)

    async def snapshot(self) -> str:
        if not defines(self._kind, "snapshot"):
            return ""
        return (await self._as_json("snapshot")).decode()

    async def restore(self, snapshot: str) -> None:
        await self._hook("restore", msgspec.json.decode(snapshot))

    async def state(self) -> Raw:
        return Raw(await self._as_json("state"))

    async def close(self) -> None:
        try:
            if self._environment and defines(self._kind, "close"):
                await self._hook("close")
        except (Ended, FleetableError) as failure:  # The trial's result is already settled.
            log.warning("%s", failure.detail if isinstance(failure, Ended) else failure)
        finally:
            self._thread.close()
            self._environment = None

    def _method(self, name: str) -> Callable[..., Any]:
        """Look in the class, since an instance may well keep its data in an attribute such as `state`."""
        return MethodType(getattr(self._kind, name), self._environment)

    async def _as_json(self, name: str) -> bytes:
        value = await self._hook(name)
        try:
            return msgspec.json.encode(value)
        except (TypeError, ValueError, RecursionError) as error:
            raise self._failure(name, f"its result doesn't fit JSON: {error}") from None

    async def _hook(self, name: str, *arguments: Any) -> Any:
        return await self._guarded(name, self._method(name), *arguments)

    async def _guarded(self, name: str, function: Callable[..., Any], *arguments: Any) -> Any:
        deadline = asyncio.timeout(HOOK_SECONDS)
        try:
            async with deadline:
                return await self._thread.call(function, *arguments)
        except (Ended, FleetableError):
            raise
        except Exception as error:
            problem = f"it took more than {HOOK_SECONDS} s" if deadline.expired() else describe_with_place(error)
            raise self._failure(name, problem) from None

    def _failure(self, name: str, problem: str) -> Ended:
        return Ended("harness_error", f"the environment's `{self._kind.__name__}.{name}` failed: {problem}")


def _own_copy(row: Row) -> Row:
    """An environment may keep a cell as its state and change it, which no other trial must see."""
    own = row.copy()
    own.update(copy.deepcopy(dict(dict.items(row))))  # `row.items()` would count as reading every column.
    return own
