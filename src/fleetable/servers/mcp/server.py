"""These MCP tools read a study, add arms to it, run them and fork their trials."""

import asyncio
import functools
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

from fleetable.apps.driver.driver import Driver
from fleetable.core.errors import FleetableError
from fleetable.core.prompts import prompt
from fleetable.core.threads import call
from fleetable.servers.mcp.forks import Forks
from fleetable.study.run import estimate, runner


class _Runs:
    """A run outlives the call that began it, since clients give up on a call after about a minute."""

    def __init__(self, driver: Driver, forks: Forks) -> None:
        self._driver = driver
        self._running: dict[str, asyncio.Task[None]] = {}
        self._progress: dict[str, runner.Progress] = {}
        self.forks = forks

    def estimate_arm(self, arm: str) -> dict[str, Any]:
        """Estimate what running an arm would cost, and the smallest effect that it could detect."""
        design = self._driver.design(arm)
        return estimate.estimate(design, design.select([arm]))

    async def run_arm(self, arm: str, wait_seconds: float = 50) -> dict[str, Any]:
        """Run what is missing or was lost of an arm and the control, within the study's budget, and give the result.

        If `state` is `running`, the run goes on: call this again to wait for it.
        """
        name = (await call(self._driver.design, arm)).arm(arm).name
        if name not in self._running:
            self._progress[name] = runner.Progress()
            watch = functools.partial(self._progress.__setitem__, name)
            self._running[name] = asyncio.create_task(self._driver.run(name, watch=watch))
        run = self._running[name]
        await asyncio.wait([run], timeout=wait_seconds)
        if not run.done():
            progress = self._progress[name]
            return {"arm": name, "state": "running", "done": progress.done, "total": progress.total}
        self._running.pop(name, None)
        run.result()
        found = await call(self._driver.compare)
        return {"arm": name, "state": "done", **found["arms"][name], "warnings": found["warnings"]}

    @asynccontextmanager
    async def lifespan(self, _: object) -> AsyncIterator[None]:
        try:
            yield
        finally:
            runs = [*self._running.values(), *self.forks.running.values()]
            for run in runs:
                run.cancel()
            await asyncio.gather(*runs, return_exceptions=True)


def study_server(path: Path) -> MCPServer[None]:
    driver = Driver(path)
    design = driver.design()  # a broken study is reported to the person who starts the server
    runs = _Runs(driver, Forks(design.file.path.absolute()))
    server = MCPServer(
        "fleetable", instructions=prompt("mcp/instructions"), log_level="WARNING", lifespan=runs.lifespan
    )
    for tool in (driver.read_study, driver.compare, driver.list_trials, driver.read_transcript, runs.estimate_arm):
        server.add_tool(_with_tool_errors(tool), annotations=ToolAnnotations(read_only_hint=True))
    for tool in (driver.add_arm, runs.run_arm, runs.forks.fork):
        server.add_tool(
            _with_tool_errors(tool), annotations=ToolAnnotations(destructive_hint=False, idempotent_hint=True)
        )
    return server


def _with_tool_errors(function: Callable[..., Any]) -> Callable[..., Any]:
    """The SDK shows a client the text of its own error class, and of no other."""

    @functools.wraps(function)
    async def tool(**arguments: Any) -> Any:
        try:
            return await call(function, **arguments)
        except FleetableError as error:
            raise ToolError(str(error)) from None

    return tool
