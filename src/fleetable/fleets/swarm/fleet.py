"""The `swarm` fleet: workers claim tasks, change their own checkouts, and submit to one merge queue."""

from itertools import cycle
from typing import Annotated, Any, ClassVar, NamedTuple, Self

from pydantic import BeforeValidator, Field, model_validator

from fleetable.agent.settings import AgentSettings
from fleetable.agent.tools.builtin import coding_tools
from fleetable.agent.trial import MAIN
from fleetable.core.errors import InputError
from fleetable.core.events import announce
from fleetable.core.folder import Folder
from fleetable.core.prompts import prompt, prompt_version
from fleetable.core.settings import at_key, listed
from fleetable.core.templates import Template, render
from fleetable.fleets.attempts import Attempt, attempt, end_if_none_finished
from fleetable.fleets.command import Command
from fleetable.fleets.fleet import MAX_WORKERS, Fleet, refuse_followups
from fleetable.fleets.swarm.checks import CheckResult
from fleetable.fleets.swarm.merger import Merger
from fleetable.fleets.swarm.protection import Protection
from fleetable.fleets.swarm.queue import MergeQueue
from fleetable.fleets.swarm.repo import SwarmRepo
from fleetable.fleets.swarm.tools import WorkerTools
from fleetable.fleets.team import Team
from fleetable.sandbox.project.briefing import describe_limits, read_instructions
from fleetable.sandbox.project.setups import ProjectEnvironment
from fleetable.scoring.landings import LANDINGS

REVIEW_SHARE = 0.15
CHIEF = "chief"


class _WorkerReport(NamedTuple):
    attempt: Attempt
    seconds: float
    left_changes: bool


class _Project(NamedTuple):
    environment: ProjectEnvironment
    instructions: str


def _as_command(value: Any) -> Any:
    return {"kind": "command"} | value if isinstance(value, dict) else value


class Swarm(Fleet):
    """Workers with no orchestrator build software on one git branch, where only what passes the check lands."""

    ledgers: ClassVar = ("claims", "merges")

    n: int = Field(default=4, ge=1, le=MAX_WORKERS)
    """The swarm has this many workers."""
    check: Template = Field(min_length=1)
    """This command runs on the merged tree, and decides whether a change lands."""
    check_seconds: float = Field(default=600, gt=0)
    """One run of the check may take this many seconds."""
    protect: Annotated[list[str], BeforeValidator(listed)] = []
    """No worker may change the paths that match these globs."""
    protect_tests: bool = True
    """With `true`, workers may add tests, and may not weaken one."""
    detect_setup: bool = False
    """With `true`, the project's own files say how to set it up, where `sandbox` doesn't."""
    review: bool = False
    """With `true`, a fresh agent reads each diff before it lands, and can send it back."""
    roles: list[str] = []
    """These descriptions of roles are dealt out to the workers in turn."""
    chief: bool = False
    """With `true`, one agent goes first and lays out the work."""
    worker: Annotated[Command | None, BeforeValidator(_as_command)] = None
    """Each worker is this outside agent, in place of fleetable's own."""
    repo: str = ""
    """The swarm starts from this git repository, in place of `workspace`. It needs `commit`."""
    commit: str = Field(default="", pattern="^[0-9a-f]{40}$")
    """The swarm starts from the commit of `repo` that has this full id."""

    @model_validator(mode="after")
    def _keys_fit_together(self) -> Self:
        if bool(self.repo) != bool(self.commit):
            raise at_key("repo", "goes with `commit`, a full id, so that all trials start alike.")
        if self.worker and self.worker.preset == "mini-swe-agent":
            raise at_key("worker", "mini-swe-agent has no MCP client, so it can't reach the peer tools.")
        return self

    @property
    def needs_sandbox(self) -> bool:
        return True

    def prepare(self, folder: Folder, settings: AgentSettings) -> None:
        refuse_followups(self, settings)
        if self.repo and settings.workspace:
            raise InputError("A swarm starts from either `fleet.repo` or `workspace`. Remove one.")
        if self.worker:
            self.worker.prepare(folder, settings)

    async def run(self, team: Team) -> str:
        if not self.worker:
            team.default_tools(coding_tools())
        check = render(self.check, team.item)
        repo = SwarmRepo(team, await team.repository(self.repo, self.commit))
        workers = [f"worker-{number}" for number in range(1, self.n + 1)]
        peers = [*workers, CHIEF] if self.chief else workers
        project = await self._set_up(repo) if prompt_version() >= 2 else None
        protection = Protection(repo.git.files, check, self.protect, tests=self.protect_tests)
        tools = WorkerTools(repo, peers, protection, review=self.review, outside=bool(self.worker))
        merger = Merger(repo, check, self.check_seconds, keep_tests=self.protect_tests)
        await merger.open()
        rules = self._rules(team, project, protection, merger.standing) if project else ""
        reports: list[_WorkerReport] = []

        async def run_workers() -> None:
            if self.chief:
                reports.append(await self._work(team, tools, CHIEF, rules, prompt("fleets/swarm_chief")))
            roles = cycle([f"Your role: {role}" for role in self.roles] or [""])
            reports.extend(await team.gather(self._work(team, tools, name, rules, next(roles)) for name in workers))
            await repo.queue.change(MergeQueue.close)

        await team.gather([run_workers(), merger.run()])
        totals = await repo.queue.read(MergeQueue.totals)
        await _hand_over_for_scoring(repo, merger)
        await tools.account()
        for name, value in (totals | _figures(reports, tools, merger)).items():
            team.account(name, value)
        answer = f"{totals['merged']} changes landed, and the check {'fails' if merger.standing.status else 'passes'}."
        return end_if_none_finished(team, [report.attempt for report in reports], answer)

    async def _set_up(self, repo: SwarmRepo) -> _Project:
        async def set_up() -> _Project:
            return _Project(await repo.git.set_up_start(), await read_instructions(repo.git, repo.git.start))

        setups = repo.git.share_setups(detect=self.detect_setup)
        project = await repo.team.record(set_up, name="set_up")
        setups.adopt(project.environment)
        return project

    def _rules(self, team: Team, project: _Project, protection: Protection, check: CheckResult) -> str:
        """What each worker is told of its limits, of what can land, and of the project."""
        settings = team.settings
        limits = describe_limits(settings.sandbox, project.environment, settings.limits.turns, self._share(team))
        if self.worker:  # An outside agent has limits of its own, and reads AGENTS.md itself.
            return protection.describe()
        landing = f"At the start, the check {check.summary}."
        if check.is_opaque:
            landing += " Nothing lands until it passes or names its tests."
        elif check.status:
            landing += " A change lands if all tests that passed still pass."
        return "\n\n".join(filter(None, (limits, f"{landing} {protection.describe()}".strip(), project.instructions)))

    def _share(self, team: Team) -> int | None:
        workers_share = 1 - REVIEW_SHARE if self.review else 1
        return team.token_share(workers_share / (self.n + 1 if self.chief else self.n))

    async def _work(self, team: Team, tools: WorkerTools, name: str, rules: str, role: str) -> _WorkerReport:
        started = team.clock
        opening = prompt("fleets/swarm", name=name, n=self.n, check=render(self.check, team.item))
        brief = "\n\n".join(filter(None, (opening, rules, role))).strip()
        agent = team.agent(
            name,
            brief=brief,
            offer=tools.tools,
            tokens=self._share(team),
            private=True,
            share_environment=True,
            steerable=True,
        )
        if self.worker:
            made = await attempt(team, agent, team.run_program(self.worker, agent, tools.mail_and_inbox))
        else:
            agent.after_turn.append(tools.deliver_mail)
            made = await attempt(team, agent, agent.ask(*team.opening))
        announce(f"{name} stopped: {made.ending}" if made.ending else f"{name} finished: {made.text}")
        await tools.leave(agent)
        agent.history.clear()  # The journal has it, and a thousand would stay in memory until the last has ended.
        seconds = team.clock - started
        return _WorkerReport(made, seconds, await team.record(tools.unsubmitted, name, name="unsubmitted"))


async def _hand_over_for_scoring(repo: SwarmRepo, merger: Merger) -> None:
    """Put the head of the branch in the scored workspace, and record its earlier heads for the scorers."""

    async def check_out() -> None:
        final = repo.checkout(MAIN)
        final.stands_alone = True
        await final.discard()
        await final.prepare()

    await repo.team.record(check_out, name="check_out_for_scoring")
    await repo.team.keep(LANDINGS, merger.heads)


def _figures(reports: list[_WorkerReport], tools: WorkerTools, merger: Merger) -> dict[str, Any]:
    worked = sum(report.seconds for report in reports)
    return {
        "unsubmitted": sum(report.left_changes for report in reports),
        "checks": merger.checks,
        "check_passes": int(not merger.standing.status),
        "merge_seconds": round(merger.busy_seconds, 3),
        "queue_seconds": round(tools.queued_seconds, 3),
        "merge_overhead": tools.queued_seconds / worked if worked else None,
        "merged/seconds": merger.merged,
    }
