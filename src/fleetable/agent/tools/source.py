"""The entries of an arm's `tools` list."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from pydantic import model_serializer

from fleetable.agent.tools.builtin import BUILTIN, NEED_A_CORPUS
from fleetable.agent.tools.coding import with_time_limit
from fleetable.agent.tools.context import ToolContext, ToolSettings
from fleetable.agent.tools.facts import FACT_TOOLS
from fleetable.agent.tools.function import from_function
from fleetable.agent.tools.skills import USE_SKILL, catalogue
from fleetable.agent.tools.tool import Tool
from fleetable.core.errors import InputError
from fleetable.core.folder import Folder
from fleetable.core.items import Row
from fleetable.core.prompts import prompt_version
from fleetable.core.registry import Registry, import_attribute, source_of
from fleetable.core.settings import Settings

TOOLS = Registry("tool", "fleetable.tools", BUILTIN, "Your own is tools.py:function.")

SECTIONS = {
    "mcp": "fleetable.agent.tools.mcp:McpSource",
    "column": "fleetable.agent.tools.offered:Offered",
    "web": "fleetable.agent.tools.web:Web",
}


class ToolSource(Settings):
    """One entry of the list. It gives an agent any number of tools."""

    differs_by_item: ClassVar[bool] = False
    """Whether each item brings its own tools."""

    @classmethod
    def choose(cls, data: Any) -> "ToolSource":
        if isinstance(data, ToolSource):
            return data
        if isinstance(data, str):
            if data not in TOOLS:
                raise ValueError(TOOLS.unknown(data))
            return Named(name=data)
        for key, section in SECTIONS.items():
            if isinstance(data, dict) and key in data:
                return import_attribute(section).model_validate(data)
        raise ValueError("should be a built-in tool's name, tools.py:function, or {mcp: {command: [...]}}.")

    async def open(self, context: ToolContext) -> Sequence[Tool]:
        """Return the tools for one agent, before its first turn."""
        raise NotImplementedError

    def check(self, folder: Folder, settings: ToolSettings) -> Sequence[Tool]:
        """Find faults before a run starts, and give the tools that are known by then."""
        return ()

    async def freeze(self, folder: Folder) -> None:
        """Pin what a server says of its tools now."""

    def check_row(self, row: Row) -> None:
        """Find faults in an item before a run starts."""


class Named(ToolSource):
    """A built-in tool, an installed one, or a user's function."""

    name: str

    @model_serializer
    def _as_name(self) -> str:
        return self.name

    def files(self) -> Iterator[str]:
        yield from source_of(self.name)

    def plugins(self) -> Iterator[tuple[Registry, str]]:
        yield TOOLS, self.name

    @property
    def needs_sandbox(self) -> bool:
        return self.name in BUILTIN and from_function(BUILTIN[self.name]).traits.in_sandbox

    async def open(self, context: ToolContext) -> Sequence[Tool]:
        return self.check(context.folder, context.settings)

    def check(self, folder: Folder, settings: ToolSettings) -> Sequence[Tool]:
        if self.name in NEED_A_CORPUS and not settings.corpus:
            raise InputError(f"the tool `{self.name}` reads the study's documents. Name them with `corpus:`.")
        # Arms may share a list of tools, and differ in what those would read.
        if (self.name == USE_SKILL and not settings.skills) or (self.name in FACT_TOOLS and not settings.knowledge):
            return ()
        if self.name == USE_SKILL:
            catalogue(folder, settings.skills)
        if self.name in FACT_TOOLS and settings.knowledge:
            settings.knowledge.base_in(folder)
        tool = from_function(TOOLS.load(self.name, folder))
        if self.name == "bash" and prompt_version() >= 2:
            return [with_time_limit(tool, settings.sandbox.seconds)]
        return [tool]
