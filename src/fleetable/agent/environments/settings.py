"""The `environment` section of an arm, and the tools that it gives an agent."""

import copy
import dataclasses
import inspect
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from pydantic import ConfigDict, model_validator

from fleetable.agent.environments.environment import Environment, defines
from fleetable.agent.environments.instance import EnvironmentInstance, method_tools
from fleetable.agent.episodes import Episode
from fleetable.agent.tools.context import ToolContext, ToolSettings, TrialView
from fleetable.agent.tools.source import ToolSource
from fleetable.agent.tools.tool import Tool, Traits, in_episode, schema_check
from fleetable.core.errors import InputError, suggest
from fleetable.core.folder import Folder
from fleetable.core.plugin import with_options
from fleetable.core.registry import Registry, source_of
from fleetable.core.settings import at_key, key_at_fault

ENVIRONMENTS = Registry(
    "environment",
    "fleetable.environments",
    {"browser": "fleetable.agent.environments.browser:Browser"},
    "Your own is file.py:Class.",
)


class EnvironmentSettings(ToolSource):
    """The keys other than `kind` and `only` are the options of the environment's class."""

    model_config = ConfigDict(extra="allow")

    kind: str
    """This names a built-in environment, an installed one, or your own as `file.py:Class`. Further keys are its options."""
    only: list[str] = []
    """Agents get only these of its tools. By default they get all."""

    @model_validator(mode="before")
    @classmethod
    def _known_kind(cls, data: Any) -> Any:
        if isinstance(data, str):
            data = {"kind": data}
        if isinstance(data, dict) and isinstance(data.get("kind"), str) and data["kind"] not in ENVIRONMENTS:
            raise at_key("kind", ENVIRONMENTS.unknown(data["kind"]))
        return data

    @property
    def options(self) -> dict[str, Any]:
        return self.model_extra or {}

    def files(self) -> Iterator[str]:
        yield from source_of(self.kind)

    def plugins(self) -> Iterator[tuple[Registry, str]]:
        yield ENVIRONMENTS, self.kind

    def narrowed(self, tools: Sequence[str]) -> "EnvironmentSettings | None":
        """Return the environment with only these of its tools, or None if there are none."""
        return self.model_copy(update={"only": list(tools)}) if tools else None

    def episode(self, trial: TrialView, name: str) -> Episode:
        """Return the trial's episode of this name, which may have yet to be opened."""
        kind = self._class(trial.runtime.folder)
        return trial.episodes.get(name, lambda: EnvironmentInstance(kind, partial(self._make, kind), trial))

    def check(self, folder: Folder, settings: ToolSettings) -> Sequence[Tool]:
        kind = self._class(folder)
        kind.check_installed()
        for first, second in (("snapshot", "restore"), ("tool_schemas", "call_tool")):
            if defines(kind, first) != defines(kind, second):
                raise InputError(f"the environment {self.kind} needs both `{first}` and `{second}`, or neither.")
        if dataclasses.is_dataclass(kind):
            self._make(kind)
        else:
            _check_constructor(kind, self.kind, self.options)
        methods = list(method_tools(kind).values())
        if defines(kind, "tool_schemas"):  # Those are known only once an instance has started.
            return ()
        if not methods:
            raise InputError(f"the environment {self.kind} has no tools. Mark its methods with `@fleetable.tool`.")
        return self._chosen(methods)

    async def open(self, context: ToolContext) -> Sequence[Tool]:
        return await self.tools_of(context.trial, context.episode_name)

    async def tools_of(self, trial: TrialView, name: str) -> Sequence[Tool]:
        episode = self.episode(trial, name)
        start = await episode.open()
        methods = method_tools(self._class(trial.runtime.folder))
        tools = [in_episode(episode, name, tool.spec, tool.check, tool.traits) for name, tool in methods.items()]
        tools += [in_episode(episode, spec.name, spec, schema_check(spec.parameters), Traits()) for spec in start.tools]
        return self._chosen(tools)

    def _chosen(self, tools: Sequence[Tool]) -> Sequence[Tool]:
        names = [tool.spec.name for tool in tools]
        for name in self.only:
            if name not in names:
                raise InputError(f"`environment.only`: {self.kind} has no tool `{name}`. {suggest(name, names)}")
        return [tool for tool in tools if not self.only or tool.spec.name in self.only]

    def _class(self, folder: Folder) -> type[Environment]:
        kind = ENVIRONMENTS.load(self.kind, folder)
        if not (isinstance(kind, type) and issubclass(kind, Environment)):
            raise InputError(f"the environment {self.kind} should be a subclass of `fleetable.Environment`.")
        return kind

    def _make(self, kind: type[Environment]) -> Environment:
        options = copy.deepcopy(self.options)  # An instance may change what it is given.
        if not dataclasses.is_dataclass(kind):
            return kind(**options)
        try:
            return with_options(kind, options, other_keys=("kind", "only"))
        except ValueError as error:
            raise InputError(f"`{key_at_fault('environment', error)}`: {error}") from None


def _check_constructor(kind: type[Environment], name: str, options: dict[str, Any]) -> None:
    try:
        inspect.signature(kind).bind(**options)
    except TypeError as error:
        raise InputError(f"the environment {name} is made with the keys beside its `kind`: {error}.") from None
