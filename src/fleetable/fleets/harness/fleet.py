"""A harness as an arm. It decides what happens next, and reaches the model and tools through the journal and the gate."""

import ast
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar, Literal

from msgspec import Struct
from pydantic import Field

from fleetable.agent.conversation import OUTCOME_OF_STOP
from fleetable.agent.settings import AgentSettings
from fleetable.agent.tools.source import Named
from fleetable.core.errors import InputError, suggest
from fleetable.core.files import read_text
from fleetable.core.folder import Folder
from fleetable.core.messages import Message, as_task
from fleetable.core.outcomes import LOST, Ended
from fleetable.fleets.fleet import Fleet, refuse_followups
from fleetable.fleets.harness.process import HarnessMessage, Process, started
from fleetable.fleets.team import Team
from fleetable.journal.branch import current

ENTRY = "run"
TRACE = "trace"
MAX_SOURCE = 200_000
MAX_TRACE = 400
_GOES_ON = ("truncated", "refused", "turn_limit", "context_overflow")
"""Endings of one request, after which the harness may try another way."""


class Trace(Struct, omit_defaults=True):
    """What a harness did in one trial. It is the trial's last step."""

    functions: list[str] = []
    lines: list[str] = []
    reached: str = ""
    """The first file, program or address that it tried to use by itself."""
    fault: Literal["", "crash", "loop"] = ""
    place: str = ""


class Harness(Fleet):
    needs_local_sandbox: ClassVar = True

    file: str = "harness.py"
    calls: int = Field(default=50, ge=1, le=10_000)
    """Of `env.ask`, `env.tool` and `env.agent` together."""
    seconds: float = Field(default=10, gt=0)
    """CPU time of its own code."""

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
        session, folder = _Session(team, self), team._trial.runtime.folder
        opening = {"source": self.source(folder), "task": as_task(team.opening), "seconds": self.seconds}
        try:
            async with started(team._trial) as process:
                answer = await session.serve(process, await process.exchange(opening | {"seed": team.epoch}))
        except Ended as end:
            if end.outcome not in LOST or session.trace.fault:  # otherwise a retry has more to add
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
    def __init__(self, team: Team, harness: Harness) -> None:
        self.trace = Trace()
        self._team, self._harness = team, harness
        self._main = team.agent(system="")
        self._cut_short: tuple[str, Ended] | None = None
        self._calls = 0

    async def serve(self, process: Process, said: HarnessMessage) -> str:
        requests = {"ask": self._ask, "tool": self._tool, "agent": self._agent}
        while True:
            self._follow(said)
            if said.kind not in requests:
                return self._finish(said)
            if self._calls == self._harness.calls:
                self.trace.fault, self.trace.place = "loop", f"call {self._calls + 1} to `env`"
                raise Ended("turn_limit", f"the harness had no answer after {self._calls} calls")
            self._calls += 1
            text, is_error = await requests[said.kind](said)
            said = await process.exchange({"text": text, "error": is_error})

    async def keep_trace(self) -> None:
        await current().steps.keep(TRACE, None, self.trace)

    def _follow(self, said: HarnessMessage) -> None:
        self.trace.lines += said.lines[: MAX_TRACE - len(self.trace.lines)]
        self.trace.functions = said.functions[:MAX_TRACE] or self.trace.functions
        self.trace.reached = self.trace.reached or said.reached

    def _finish(self, said: HarnessMessage) -> str:
        if said.kind == "answer":
            self._main.answer = said.text
            if self._cut_short and self._cut_short[0].strip() == said.text.strip():  # as the plain agent would end
                raise self._cut_short[1]
            return said.text
        self.trace.fault, self.trace.place = "loop" if said.kind == "loop" else "crash", said.place
        if said.kind == "loop":
            cause = said.text or f"it used {self._harness.seconds:g} s of CPU time"
            raise Ended("time_limit", f"the harness was stopped at {said.place}: {cause}")
        raise Ended("harness_error", f"the harness crashed at {said.place}: {said.text}")

    async def _ask(self, said: HarnessMessage) -> tuple[str, bool]:
        system = said.system
        if system is None:
            system = self._team.settings.system_text(self._team.folder)
        messages = [Message("user", said.text)]
        if system:
            messages.insert(0, Message("system", system))
        try:
            reply = await self._main.complete(messages, schema=said.schema, max_tokens=said.max_tokens)
        except Ended as end:
            return self._go_on("", end)
        ending = None if reply.stop == "end" else Ended(OUTCOME_OF_STOP[reply.stop])
        return self._go_on(reply.message.content, ending)

    async def _tool(self, said: HarnessMessage) -> tuple[str, bool]:
        result = await self._main.use(said.text, said.arguments)
        return result.content, result.is_error

    async def _agent(self, said: HarnessMessage) -> tuple[str, bool]:
        settings = self._team.settings
        named = {source.name.rpartition(":")[2]: source.name for source in settings.tools if isinstance(source, Named)}
        if unknown := [name for name in said.tools or () if name not in named]:
            return f"there is no tool `{unknown[0]}` to give an agent. {suggest(unknown[0], named)}", True
        agent = self._team.agent(
            f"agent-{self._calls}",
            system=said.system,
            tools=said.tools and [named[name] for name in dict.fromkeys(said.tools)],
            turns=said.turns and min(said.turns, settings.limits.turns),
        )
        try:
            return self._go_on(await agent.ask(said.text), None)
        except Ended as end:
            return self._go_on(agent.answer, end)

    def _go_on(self, text: str, ending: Ended | None) -> tuple[str, bool]:
        if ending and ending.outcome not in _GOES_ON:
            self._main.answer = text
            raise ending
        self._cut_short = ending and (text, ending)
        return text, False
