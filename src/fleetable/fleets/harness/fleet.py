"""A harness as an arm. It decides what happens next, and reaches the model and tools through the journal and the gate."""

import ast
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar, Literal

from msgspec import Struct
from pydantic import Field

from fleetable.agent.settings import AgentSettings
from fleetable.agent.tools.source import Named
from fleetable.core.errors import InputError, suggest
from fleetable.core.files import read_text
from fleetable.core.folder import Folder
from fleetable.core.messages import Message, as_task
from fleetable.core.outcomes import LOST, Ended
from fleetable.fleets.fleet import Fleet, refuse_followups
from fleetable.fleets.harness.process import HarnessMessage, HarnessProcess, start_harness
from fleetable.fleets.team import Team

ENTRY = "run"
TRACE = "trace"
MAX_SOURCE = 200_000
MAX_TRACE = 400
_GOES_ON = ("truncated", "refused", "turn_limit", "context_overflow")
"""After a request ends in one of these ways, the harness may try another way."""


class Trace(Struct, omit_defaults=True):
    """What a harness did in one trial. It is the trial's last step."""

    functions: list[str] = []
    lines: list[str] = []
    reached: str = ""
    """The first file, program or address that it tried to use by itself."""
    fault: Literal["", "crash", "loop"] = ""
    place: str = ""


class Harness(Fleet):
    """A Python program in the sandbox decides when to call the model and the tools. `fleetable grow` writes such programs."""

    needs_local_sandbox: ClassVar = True

    file: str = "harness.py"
    """This file holds the harness's code."""
    calls: int = Field(default=50, ge=1, le=10_000)
    """This limits the calls to `env.ask`, `env.tool` and `env.agent` together."""
    seconds: float = Field(default=10, gt=0)
    """This limits the CPU time of the harness's own code."""

    @property
    def needs_sandbox(self) -> bool:
        return True

    def files(self) -> Iterator[str]:
        yield self.file

    def source(self, folder: Folder) -> str:
        return folder.once(("harness", self.file), lambda: read_harness(folder.path(self.file)))

    def prepare(self, folder: Folder, settings: AgentSettings) -> None:
        refuse_followups(self, settings)
        self.source(folder)

    async def run(self, team: Team) -> str:
        session = _Session(team, self)
        opening = {
            "source": self.source(team.folder),
            "task": as_task(team.opening),
            "seconds": self.seconds,
            "seed": team.epoch,
        }
        try:
            async with start_harness(team) as process:
                answer = await session.serve(process, await process.exchange(opening))
        except Ended as end:
            if end.outcome not in LOST or session.trace.fault:  # Otherwise a retry has more to add.
                await session.keep_trace()
            raise
        await session.keep_trace()
        return answer


def read_harness(path: Path) -> str:
    source = read_text(path, MAX_SOURCE)
    try:
        body = ast.parse(source).body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        problem, line = getattr(error, "msg", "it can't be parsed"), getattr(error, "lineno", None)
        raise InputError(f"broken Python: {problem}.", path, line) from None
    if not any(isinstance(node, ast.FunctionDef) and node.name == ENTRY for node in body):
        raise InputError(f"a harness needs a plain function `def {ENTRY}(task, env):` that returns the answer.", path)
    return source


class _Session:
    """One trial's exchange with its harness: each request is answered with a text, and whether that is an error."""

    def __init__(self, team: Team, harness: Harness) -> None:
        self.trace = Trace()
        self._team = team
        self._harness = harness
        self._main = team.agent(system="")
        self._cut_short: tuple[str, Ended] | None = None
        self._calls = 0

    async def serve(self, process: HarnessProcess, request: HarnessMessage) -> str:
        requests = {"ask": self._ask, "tool": self._tool, "agent": self._agent}
        while True:
            self._add_to_trace(request)
            if request.kind not in requests:
                return self._finish(request)
            if self._calls == self._harness.calls:
                self.trace.fault = "loop"
                self.trace.place = f"call {self._calls + 1} to `env`"
                raise Ended("turn_limit", f"the harness had no answer after {self._calls} calls")
            self._calls += 1
            text, is_error = await requests[request.kind](request)
            if await self._main.episode_is_over():
                return text if request.kind == "agent" else ""
            request = await process.exchange({"text": text, "error": is_error})

    async def keep_trace(self) -> None:
        await self._team.keep(TRACE, self.trace)

    def _add_to_trace(self, request: HarnessMessage) -> None:
        self.trace.lines += request.lines[: MAX_TRACE - len(self.trace.lines)]
        self.trace.functions = request.functions[:MAX_TRACE] or self.trace.functions
        self.trace.reached = self.trace.reached or request.reached

    def _finish(self, request: HarnessMessage) -> str:
        if request.kind == "answer":
            self._main.answer = request.text
            if (
                self._cut_short and self._cut_short[0].strip() == request.text.strip()
            ):  # A plain agent would end so too.
                raise self._cut_short[1]
            return request.text
        self.trace.fault = "loop" if request.kind == "loop" else "crash"
        self.trace.place = request.place
        if request.kind == "loop":
            cause = request.text or f"it used {self._harness.seconds:g} s of CPU time"
            raise Ended("time_limit", f"the harness was stopped at {request.place}: {cause}")
        raise Ended("harness_error", f"the harness crashed at {request.place}: {request.text}")

    async def _ask(self, request: HarnessMessage) -> tuple[str, bool]:
        system = request.system
        if system is None:
            system = self._team.settings.system_text(self._team.folder)
        messages = [Message("user", request.text)]
        if system:
            messages.insert(0, Message("system", system))
        try:
            reply = await self._main.complete(messages, schema=request.schema, max_tokens=request.max_tokens)
        except Ended as end:
            return self._go_on("", end)
        return self._go_on(reply.message.content, reply.ending)

    async def _tool(self, request: HarnessMessage) -> tuple[str, bool]:
        result = await self._main.use(request.text, request.arguments)
        return result.content, result.is_error

    async def _agent(self, request: HarnessMessage) -> tuple[str, bool]:
        settings = self._team.settings
        named = {source.name.rpartition(":")[2]: source.name for source in settings.tools if isinstance(source, Named)}
        named |= {name: name for name in self._team.environment_tools}
        if unknown := [name for name in request.tools or () if name not in named]:
            return f"there is no tool `{unknown[0]}` to give an agent. {suggest(unknown[0], named)}", True
        agent = self._team.agent(
            f"agent-{self._calls}",
            system=request.system,
            tools=request.tools and [named[name] for name in dict.fromkeys(request.tools)],
            turns=request.turns and min(request.turns, settings.limits.turns),
        )
        try:
            return self._go_on(await agent.ask(request.text), None)
        except Ended as end:
            return self._go_on(agent.answer, end)

    def _go_on(self, text: str, ending: Ended | None) -> tuple[str, bool]:
        if ending and ending.outcome not in _GOES_ON:
            self._main.answer = text
            raise ending
        self._cut_short = (text, ending) if ending else None
        return text, False
