"""The `swarm` fleet."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from fleetable.agent.loop import Agent
from fleetable.agent.settings import AgentSettings
from fleetable.agent.tools.source import ToolSource
from fleetable.agent.trial import MAIN
from fleetable.core.errors import InputError
from fleetable.core.folder import Folder
from fleetable.core.prompts import prompt
from fleetable.core.settings import at_key, listed
from fleetable.core.templates import Template, render
from fleetable.fleets.attempts import Attempt, attempt, end_if_none_finished, share
from fleetable.fleets.command import Command
from fleetable.fleets.fleet import MAX_WORKERS, Fleet, refuse_followups
from fleetable.fleets.swarm.merger import Merger
from fleetable.fleets.swarm.queue import MergeQueue
from fleetable.fleets.swarm.repo import SwarmRepo, guard
from fleetable.fleets.swarm.tools import WorkerTools
from fleetable.fleets.team import Team
from fleetable.journal.branch import current
from fleetable.scoring.landings import LANDINGS

TOOLS = ("bash", "read_file", "write_file", "edit_file")
"""For an arm that lists none."""
REVIEW_SHARE = 0.15
CHIEF = "chief"


def _outside(value: Any) -> Any:
    return {"kind": "command"} | value if isinstance(value, dict) else value


class Swarm(Fleet):
    n: int = Field(default=4, ge=1, le=MAX_WORKERS)
    check: Template = Field(min_length=1)
    check_seconds: float = Field(default=600, gt=0)
    protect: Annotated[list[str], BeforeValidator(listed)] = []
    protect_tests: bool = True
    review: bool = False
    roles: list[str] = []
    chief: bool = False
    worker: Annotated[Command | None, BeforeValidator(_outside)] = None
    repo: str = ""
    commit: str = Field(default="", pattern="^[0-9a-f]{40}$")

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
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
        trial, check = team._trial, render(self.check, team.item)
        if not (trial.settings.tools or self.worker):
            trial.settings = trial.settings.model_copy(update={"tools": list(map(ToolSource.choose, TOOLS))})
        site = await SwarmRepo.open(team, self.repo, self.commit)
        names = [f"worker-{number}" for number in range(1, self.n + 1)]
        is_protected = guard(site.files, check, self.protect, tests=self.protect_tests)
        desk = WorkerTools(
            site, names + [CHIEF] * self.chief, is_protected, review=self.review, outside=bool(self.worker)
        )
        merger = Merger(site, check, self.check_seconds)
        await merger.open()

        async def staff() -> list[tuple[Attempt, float, bool]]:
            first = [await self._work(team, desk, CHIEF, prompt("fleets/swarm_chief"))] if self.chief else []
            roles = [f"Your role: {role}" for role in self.roles] or [""]
            rest = await team.gather(
                self._work(team, desk, name, roles[k % len(roles)]) for k, name in enumerate(names)
            )
            await site.queue.change(MergeQueue.close)
            return first + rest

        worked: Any = (await team.gather([staff(), merger.run()]))[0]
        attempts, seconds, unsubmitted = zip(*worked, strict=True)
        totals = await _account(site, desk, merger, sum(seconds), sum(unsubmitted))
        answer = f"{totals['merged']} changes landed, and the check {'fails' if merger.standing.status else 'passes'}."
        return end_if_none_finished(team, attempts, answer)

    async def _work(self, team: Team, desk: WorkerTools, name: str, role: str) -> tuple[Attempt, float, bool]:
        """How it ended, how long it worked, and whether it left changes behind."""
        started = current().clock
        brief = f"{prompt('fleets/swarm', name=name, n=self.n, check=render(self.check, team.item))}\n\n{role}".strip()
        tokens = share(team, (1 - REVIEW_SHARE * self.review) / (self.n + self.chief))
        agent = team.agent(name, brief=brief, offer=desk.tools, tokens=tokens, private=True)
        made = await attempt(team, agent, self._act(team, desk, agent))
        await desk.leave(agent)
        agent.history.clear()  # the journal has it, and a thousand would stay in memory until the last has ended
        return made, current().clock - started, await team.record(desk.unsubmitted, name, name="unsubmitted")

    async def _act(self, team: Team, desk: WorkerTools, agent: Agent) -> None:
        if self.worker:
            await self.worker.act_as(team, agent, desk.mail)
        else:
            agent.after_turn.append(desk.deliver_mail)
            await agent.ask(*team.opening)


async def _account(
    site: SwarmRepo, desk: WorkerTools, merger: Merger, worked: float, unsubmitted: int
) -> dict[str, int]:
    team, totals = site.team, await site.queue.read(MergeQueue.totals)

    async def check_out_for_scoring() -> None:
        final = site.checkout(MAIN)
        await final.discard()
        await final.prepare()

    await team.record(check_out_for_scoring, name="check_out_for_scoring")
    await current().steps.keep(LANDINGS, None, merger.heads)
    await desk.account()
    figures = totals | {
        "unsubmitted": unsubmitted,
        "checks": merger.checks,
        "check_passes": int(not merger.standing.status),
        "merge_seconds": round(merger.busy, 3),
        "queue_seconds": round(desk.queued, 3),
        "merge_overhead": desk.queued / worked if worked else None,
        "merged/seconds": merger.merged,
    }
    for name, value in figures.items():
        team.account(name, value)
    return totals
