"""The tools that one agent has, and which of them its model is shown."""

from collections.abc import Sequence

from fleetable.access.grants import read_grants
from fleetable.agent.tools import elevation
from fleetable.agent.tools.context import ToolContext
from fleetable.agent.tools.guard import Guard
from fleetable.agent.tools.source import ToolSource
from fleetable.agent.tools.tool import Tool, by_name
from fleetable.agent.tools.turns import Check
from fleetable.core.messages import ToolCall, ToolSpec


class Toolset:
    """What is shown is a courtesy to the model. The gate decides at each call what may run."""

    def __init__(
        self, context: ToolContext, guard: Guard, sources: Sequence[ToolSource], offered: Sequence[Tool]
    ) -> None:
        self._context = context
        self._guard = guard
        self._sources = sources
        self._offered = offered
        self._is_open = False
        self._permitted: dict[str, Tool] = {}
        self._askable: dict[str, Tool] = {}
        """These tools are hidden, unless a person has granted them."""
        self.specs: list[ToolSpec] = []
        self.checks: dict[str, Check] = {}

    def __getitem__(self, name: str) -> Tool:
        return self._permitted.get(name) or self._askable[name]

    async def open(self) -> None:
        """Get the tools from their sources, and leave out those that the policy could never allow."""
        if self._is_open:
            return
        listed = [tool for source in self._sources for tool in await source.open(self._context)]
        for name, tool in by_name([*listed, *self._offered]).items():
            best = self._guard.at_best(tool)
            if best == "permitted":
                self._permitted[name] = tool
            elif best == "not granted" and self._guard.can_ask:
                self._askable[name] = tool
        settings = self._context.settings
        grantable = [*self._permitted.values(), *self._askable.values()]
        if grantable and self._guard.can_ask and (settings.policy or settings.elevation):
            self._permitted = by_name([*self._permitted.values(), elevation.request_tool(grantable)])
        self._is_open = True
        self._show([])
        await self.refresh()

    async def refresh(self) -> None:
        """Show the hidden tools that a person has granted by now, and hide those whose grant has ended."""
        if self._askable:
            self._show(await self._context.conversation.steps.run("grants", None, self._granted, list[str]))

    def end_the_work(self, calls: Sequence[ToolCall]) -> bool:
        """Say whether every call is to a tool after which nothing follows, or all tools are of that kind."""
        final = {name for name, tool in self._permitted.items() if tool.traits.final}
        if not final:
            return False
        return len(final) == len(self.specs) or all(call.name in final for call in calls)

    def _show(self, granted: Sequence[str]) -> None:
        shown = [*self._permitted.values(), *(self._askable[name] for name in granted)]
        self.specs = [tool.spec for tool in shown]
        self.checks = {tool.spec.name: tool.check for tool in (*shown, *self._askable.values())}

    async def _granted(self) -> list[str]:
        context = self._context
        with context.runtime.store.connect() as connection:
            grants = read_grants(connection, state="granted")
        own = [grant for grant in grants if grant.is_live() and grant.reaches(context.trial.log.trial, context.name)]
        return sorted({grant.tool for grant in own if grant.tool in self._askable})
