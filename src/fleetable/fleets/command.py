"""An outside agent's own command line as the fleet. In its sandbox, the gateway is the only way out."""

import asyncio
import os
import shutil
import tempfile
import time
import uuid
from collections import Counter
from collections.abc import Awaitable, Callable
from importlib.resources import files
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple, Self

from aiohttp import web
from msgspec import Struct
from pydantic import Field, model_validator

from fleetable.agent.loop import Agent
from fleetable.agent.settings import AgentSettings
from fleetable.agent.trial import TrialState
from fleetable.core.errors import InputError
from fleetable.core.folder import Folder
from fleetable.core.messages import as_task
from fleetable.core.outcomes import LOST, Ended
from fleetable.core.prompts import clip
from fleetable.core.templates import Template, render
from fleetable.fleets.fleet import Fleet
from fleetable.fleets.team import Team
from fleetable.gateway import relay
from fleetable.gateway.outside import NAME, TrialGateway
from fleetable.gateway.peer_tools import PeerTools
from fleetable.journal.allowance import Allowance
from fleetable.journal.branch import current
from fleetable.journal.steps import Steps
from fleetable.sandbox.process import ProcessResult
from fleetable.sandbox.workspace import Workspace

INSIDE = "/fleetable"


class _Result(Struct):
    outcome: str
    detail: str
    answer: str
    seconds: float
    counts: dict[str, int]

    def answer_or_raise(self) -> str:
        if self.outcome != "completed":
            raise Ended(self.outcome, self.detail)
        return self.answer


class _Seat(NamedTuple):
    name: str
    workspace: Workspace
    system: str
    allowance: Allowance
    tools: PeerTools | None = None


class Command(Fleet):
    uses_agent_loop: ClassVar = False
    needs_local_sandbox: ClassVar = True

    preset: Literal["claude-code", "codex", "mini-swe-agent"] | None = None
    command: Template = ""
    answer: Literal["stdout", "reply"] | None = None
    """By default the command's standard output, or with a preset the model's last reply."""
    seconds: float = Field(default=3600, gt=0)

    @model_validator(mode="after")
    def _one_of(self) -> Self:
        if bool(self.preset) == bool(self.command):
            raise ValueError("needs either `preset` or `command`.")
        return self

    @property
    def needs_sandbox(self) -> bool:
        return True

    def prepare(self, folder: Folder, settings: AgentSettings) -> None:
        if settings.policy or settings.auto:
            raise InputError(
                "An outside agent's own tools don't pass the gate, so `policy` and `auto` would guard nothing. See `fleetable proxy`."
            )
        if settings.sandbox.is_remote(folder):
            raise InputError(
                "An outside agent reaches its model through a socket file, so its sandbox can't be remote."
            )
        if settings.tools or getattr(settings, "followups", None) or not settings.context.works_in_gateway:
            raise InputError(
                "An outside agent brings its own tools, and takes no follow-ups. Its `context` is full or cliff."
            )

    async def run(self, team: Team) -> str:
        trial = team._trial
        seat = _Seat(NAME, trial.workspace(), trial.settings.system_text(trial.runtime.folder), trial.allowance)
        result = await self._step(team, Steps(trial.log, "command"), seat)
        team.draft(result.answer)
        return result.answer_or_raise()

    async def act_as(self, team: Team, agent: Agent, mail: Callable[[Agent], Awaitable[str]]) -> None:
        """Work in an agent's place: in its workspace, within its share, and with its fleet's tools over MCP."""
        name = f"{NAME}{agent.name}."
        system = "".join(message.content for message in agent.history)
        agent.conversation.steps = Steps(
            team._trial.log, f"{name}tools#{uuid.uuid4().hex[:8]}"
        )  # after a crash, it starts afresh
        seat = _Seat(name, agent.workspace, system, agent.client.allowance, PeerTools(agent, mail))
        result = await self._step(team, current().steps, seat)
        agent.answer = result.answer_or_raise()

    async def _step(self, team: Team, steps: Steps, seat: _Seat) -> _Result:
        trial = team._trial
        result = await steps.run("command", (self.plain(), team.opening), lambda: self._work(team, seat), _Result)
        for key in [key for key in trial.log.recorded if key[0].startswith(seat.name)]:  # that step stands for them
            del trial.log.recorded[key]
        trial.tally.counts |= Counter(result.counts)
        current().clock += result.seconds
        return result

    async def _work(self, team: Team, seat: _Seat) -> _Result:
        trial, started = team._trial, time.monotonic()
        trial.tally.counts.update(
            ["flag:restarted"] * any(name.startswith(seat.name) for name, _ in trial.log.recorded)
        )
        gateway = TrialGateway(trial, seat.name, seat.allowance, seat.tools)
        with tempfile.TemporaryDirectory(prefix="fleetable-") as shared:  # a socket's path must be short
            finished = await self._with_gateway(team, seat, gateway, Path(shared))
        failure = gateway.ending.result() if gateway.ending.done() else self._failure(finished, gateway)
        if failure and not (isinstance(failure, Ended) and failure.outcome not in LOST):
            raise failure
        from_stdout = finished and (self.answer or ("reply" if self.preset else "stdout")) == "stdout"
        answer = finished.text.strip().replace(gateway.token, "[token]") if finished and from_stdout else gateway.answer
        outcome, detail = (failure.outcome, failure.detail) if isinstance(failure, Ended) else ("completed", "")
        return _Result(outcome, detail, answer, round(time.monotonic() - started, 3), dict(trial.tally.counts))

    async def _with_gateway(self, team: Team, seat: _Seat, gateway: TrialGateway, shared: Path) -> ProcessResult | None:
        trial, runner = team._trial, gateway.runner()
        self._write_files(team, seat, gateway.token, shared)
        await runner.setup()
        try:
            await web.UnixSite(runner, str(shared / "socket")).start()
            os.chmod(shared / "socket", 0o666)
            working = asyncio.ensure_future(self._in_sandbox(trial, seat, shared))
            try:
                await asyncio.wait([working, gateway.ending], return_when=asyncio.FIRST_COMPLETED)
            finally:
                working.cancel()
                await asyncio.wait([working])
            return None if working.cancelled() else working.result()
        finally:
            await runner.cleanup()

    def _write_files(self, team: Team, seat: _Seat, token: str, shared: Path) -> None:
        trial = team._trial
        presets = files("fleetable.fleets").joinpath("presets")
        script = presets.joinpath(f"{self.preset}.sh").read_text() if self.preset else render(self.command, team.item)
        (shared / "run.sh").write_text(f"{presets.joinpath('environment.sh').read_text()}\n{script}\n")
        (shared / "task").write_text(as_task(team.opening), "utf-8")
        (shared / "system").write_text(seat.system, "utf-8")
        if seat.tools:
            (shared / "peers").touch()
        (shared / "model").write_text(trial.settings.model.model_id if trial.settings.model else "", "utf-8")
        (shared / "token").write_text(token)
        shutil.copyfile(relay.__file__, shared / "relay.py")

    async def _in_sandbox(self, trial: TrialState, seat: _Seat, shared: Path) -> ProcessResult:
        workspace = seat.workspace
        # An outside agent can't be taken up half-way. A peer keeps its files, since the branch holds its earlier work.
        await (workspace.close(keep=False) if seat.tools else workspace.discard())
        workspace.backend.writable[INSIDE] = shared
        here = workspace.backend.inner_path(INSIDE)
        relayed = (
            f"export FLEETABLE_FILES={here}; python3 {here}/relay.py {here}/socket bash {here}/run.sh 2>{here}/errors"
        )
        seconds = min(self.seconds, trial.settings.limits.trial_seconds or self.seconds)
        finished = await workspace.shell(relayed, seconds)
        if finished.status and not finished.killed:
            errors = await workspace.shell(f"tail -c 1500 {here}/errors")
            return finished._replace(output=finished.output[-1500:] + errors.output)
        return finished

    def _failure(self, finished: ProcessResult | None, gateway: TrialGateway) -> Ended | None:
        if not finished or not finished.status:
            return None
        if finished.killed:  # time spent waiting for a server is not the agent's
            return Ended(
                "retries_exhausted" if gateway.mostly_waited() else "time_limit", f"the command {finished.killed}"
            )
        said = clip(finished.text.strip().replace(gateway.token, "[token]"), 2000)
        return gateway.last_failure or Ended(
            "harness_error", f"the command exited with status {finished.status}: {said}"
        )
