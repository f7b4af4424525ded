"""An outside agent's own command line, run in a sandbox where the gateway is the only way out."""

import asyncio
import os
import shlex
import shutil
import tempfile
import uuid
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from aiohttp import web
from msgspec import Struct

from fleetable.agent.episodes import NotRestored
from fleetable.agent.loop import Agent
from fleetable.agent.trial import TrialState
from fleetable.core.files import write_whole
from fleetable.core.messages import Message, as_task, images_in
from fleetable.core.outcomes import LOST, Ended
from fleetable.core.prompts import clip
from fleetable.core.templates import render
from fleetable.fleets.program import Program
from fleetable.gateway import relay
from fleetable.gateway.outside import NAME, TrialGateway
from fleetable.gateway.peer_tools import PeerTools
from fleetable.journal.allowance import Allowance
from fleetable.journal.branch import current
from fleetable.journal.steps import Steps
from fleetable.sandbox.process import ProcessResult, killed_because
from fleetable.sandbox.venv import Venv, find_venv
from fleetable.sandbox.workspace import Workspace

INSIDE = "/fleetable"
"""The sandbox sees the socket and the other shared files in this folder."""
GRACE_SECONDS = 3
LONGEST_WAIT = 7 * 86_400
"""The sandbox's own time limit allows for this much waiting for the model, which is not the agent's time."""


class OutsideResult(Struct):
    """The one step that stands for all of an outside agent's work."""

    outcome: str
    detail: str
    answer: str
    seconds: float
    counts: dict[str, int]

    def answer_or_raise(self) -> str:
        if self.outcome != "completed":
            raise Ended(self.outcome, self.detail)
        return self.answer


async def run_alone(program: Program, trial: TrialState, opening: Sequence[Message]) -> OutsideResult:
    """Run a program as the trial's only agent."""
    system = trial.settings.system_text(trial.runtime.folder)
    session = _Session(program, trial, opening, NAME, trial.workspace(), system, trial.allowance)
    return await session.run(Steps(trial.log, "command"))


async def run_as(
    program: Program, agent: Agent, opening: Sequence[Message], mail: Callable[[Agent], Awaitable[str]] | None
) -> OutsideResult:
    """Run a program in an agent's place: in its workspace, within its share, and with its fleet's tools over MCP."""
    trial = agent.trial
    prefix = f"{NAME}{agent.name}."
    system = "".join(message.content for message in agent.history)
    # After a crash the program starts afresh, so its tool calls need new keys.
    agent.conversation.steps = Steps(trial.log, f"{prefix}tools#{uuid.uuid4().hex[:8]}")
    tools = PeerTools(agent, mail or _no_mail)
    session = _Session(program, trial, opening, prefix, agent.workspace, system, agent.client.allowance, tools)
    return await session.run(current().steps)


async def _no_mail(agent: Agent) -> str:
    return ""


@dataclass
class _Session:
    program: Program
    trial: TrialState
    opening: Sequence[Message]
    prefix: str
    """This starts the names of its steps."""
    workspace: Workspace
    system: str
    allowance: Allowance
    tools: PeerTools | None = None

    async def run(self, steps: Steps) -> OutsideResult:
        result = await steps.run("command", (self.program.plain(), self.opening), self._work, OutsideResult)
        for key in self._recorded_keys():  # That one step stands for them.
            del self.trial.log.recorded[key]
        self.trial.tally.counts |= Counter(result.counts)
        current().clock += result.seconds
        return result

    @property
    def _seconds(self) -> float:
        return min(self.program.seconds, self.trial.settings.limits.trial_seconds or self.program.seconds)

    def _recorded_keys(self) -> list[tuple[str, int]]:
        return [(agent, seq) for agent, seq in self.trial.log.recorded if agent.startswith(self.prefix)]

    async def _work(self) -> OutsideResult:
        for calls in self.trial.episodes.recorded_calls().values():
            for step, _ in calls:
                if step.agent.startswith(self.prefix):
                    raise NotRestored(step, "an outside agent starts afresh, and would find its own earlier work")
        if self._recorded_keys():
            self.trial.flag("restarted")
        gateway = TrialGateway(self.trial, self.prefix, self.allowance, self.tools, self._seconds)
        with tempfile.TemporaryDirectory(prefix="fleetable-") as shared:  # A socket's path must be short.
            finished = await self._with_gateway(gateway, Path(shared))
        ending = gateway.ending.result() if gateway.ending.done() else _failure(finished, gateway)
        if ending is None:
            outcome, detail = "completed", ""
        elif isinstance(ending, Ended) and ending.outcome not in LOST:
            outcome, detail = ending.outcome, ending.detail
        else:
            raise ending
        answer = _output(finished, gateway) if finished and self.program.answers_on_stdout else gateway.answer
        seconds = round(gateway.clock.seconds, 3)
        return OutsideResult(outcome, detail, answer, seconds, dict(self.trial.tally.counts))

    async def _with_gateway(self, gateway: TrialGateway, shared: Path) -> ProcessResult | None:
        """Serve the program until it exits. If the gateway ends it first, there is no result."""
        runner = gateway.runner()
        self._write_files(gateway.token, shared)
        await runner.setup()
        try:
            await web.UnixSite(runner, str(shared / "socket")).start()
            os.chmod(shared / "socket", 0o666)
            working = asyncio.ensure_future(self._in_sandbox(gateway, shared))
            try:
                await asyncio.wait([working, gateway.ending], return_when=asyncio.FIRST_COMPLETED)
            finally:
                working.cancel()
                await asyncio.wait([working])
            return None if working.cancelled() else working.result()
        finally:
            await runner.cleanup()

    def _write_files(self, token: str, shared: Path) -> None:
        presets = files("fleetable.fleets") / "presets"
        if self.program.preset:
            script = (presets / f"{self.program.preset}.sh").read_text()
        else:
            script = render(self._with_code(shared), self.trial.item.row)
        if self._venv:
            root = shlex.quote(str(self._venv.root))
            script = f'export VIRTUAL_ENV={root} PATH={root}/bin:"$PATH"\n{script}'
        model = self.trial.settings.model
        (shared / "run.sh").write_text(f"{(presets / 'environment.sh').read_text()}\n{script}\n")
        (shared / "task").write_text(self._task(shared), "utf-8")
        (shared / "system").write_text(self.system, "utf-8")
        (shared / "model").write_text(model.model_id if model else "", "utf-8")
        (shared / "token").write_text(token)
        if self.tools:
            (shared / "peers").touch()
        shutil.copyfile(relay.__file__, shared / "relay.py")

    @property
    def _venv(self) -> Venv | None:
        return find_venv(self.program.venv, self.trial.runtime.folder) if self.program.venv else None

    def _with_code(self, shared: Path) -> str:
        """Copy in the command's Python file with those beside it that it imports, and give the command that runs it."""
        command, folder = self.program.command, self.trial.runtime.folder
        word = self.program.script(folder)
        if word is None:
            return command
        script = folder.path(word[0])
        for file in folder.code.reached(script):
            write_whole(shared / "code" / file.relative_to(script.parent), folder.code.source(file))
        return f'{command[: word.start()]}"$FLEETABLE_FILES"/code/{script.name}{command[word.end() :]}'

    def _task(self, shared: Path) -> str:
        """A program reads its task as text, so each image is a file whose path follows its marker."""
        task = as_task(self.opening)
        for number, image in enumerate(dict.fromkeys(images_in(self.opening))):
            name = f"images/{number:03}-{image.file_name}"
            (shared / "images").mkdir(exist_ok=True)
            (shared / name).write_bytes(image.data)
            task = task.replace(image.marker, f"{image.marker} @{self.workspace.backend.inner_path(INSIDE)}/{name} ")
        return task

    async def _in_sandbox(self, gateway: TrialGateway, shared: Path) -> ProcessResult:
        workspace = self.workspace
        # An outside agent can't be taken up half-way. A peer keeps its files, since the branch holds its earlier work.
        if self.tools:
            await workspace.close(keep=False)
        else:
            await workspace.discard()
        workspace.backend.writable[INSIDE] = shared
        python = "python3"
        if self._venv:
            workspace.backend.readable = {str(path): path.resolve() for path in self._venv.shown}
            python = shlex.quote(str(self._venv.root / "bin" / "python"))
        here = workspace.backend.inner_path(INSIDE)
        relayed = f"{python} {here}/relay.py {here}/socket bash {here}/run.sh 2>{here}/errors"
        await workspace.prepare()
        gateway.clock.restart()
        timekeeper = asyncio.create_task(self._keep_time(gateway, shared))
        try:
            finished = await workspace.shell(f"export FLEETABLE_FILES={here}; {relayed}", self._seconds + LONGEST_WAIT)
        finally:
            timekeeper.cancel()
        if finished.status and gateway.clock.seconds >= self._seconds:
            return finished._replace(killed=killed_because(self._seconds, 0))
        if finished.status and not finished.killed:
            errors = await workspace.shell(f"tail -c 1500 {here}/errors")
            return finished._replace(output=finished.output[-1500:] + errors.output)
        return finished

    async def _keep_time(self, gateway: TrialGateway, shared: Path) -> None:
        """End the program when its own time is up. The relay does that where it can, so that its output is kept."""
        while (left := self._seconds - gateway.clock.seconds) > 0:
            await asyncio.sleep(max(left, 0.1))
        with suppress(FileExistsError):
            (shared / relay.OVERTIME).mkdir()  # Unlike a write, this follows no link that the agent has left.
        await asyncio.sleep(GRACE_SECONDS)
        gateway.end(Ended("time_limit", f"the command {killed_because(self._seconds, 0)}"))


def _output(finished: ProcessResult, gateway: TrialGateway) -> str:
    return finished.text.strip().replace(gateway.token, "[token]")


def _failure(finished: ProcessResult | None, gateway: TrialGateway) -> Ended | None:
    if not finished or not finished.status:
        return None
    if finished.killed:
        return Ended("time_limit", f"the command {finished.killed}")
    if gateway.last_failure:
        return gateway.last_failure
    said = clip(_output(finished, gateway), 2000)
    return Ended("harness_error", f"the command exited with status {finished.status}: {said}")
