"""One round of a job, as a trial: read the thread, work, check, push, answer. So a restart takes it up where it stood."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from fleetable.agent.loop import Agent
from fleetable.agent.trial import TrialState, workspaces_of
from fleetable.apps.coworker.jobs import ITSELF, Job, Post, ThreadMessage
from fleetable.apps.coworker.shipping import Commit, Shipping, Start
from fleetable.apps.coworker.tools import Tools, read_memory
from fleetable.core.errors import BudgetSpent, FleetableError, describe, shorten
from fleetable.core.folder import Folder
from fleetable.core.hashing import digest
from fleetable.core.outcomes import LOST, Ended
from fleetable.core.prompts import clip, prompt
from fleetable.core.threads import call
from fleetable.fleets.standalone import open_trial
from fleetable.fleets.team import Team, run_fleet
from fleetable.journal.budget import Cost
from fleetable.journal.steps import Diverged
from fleetable.runtime.runtime import open_runtime
from fleetable.sandbox.files import remove

if TYPE_CHECKING:
    from fleetable.apps.coworker.coworker import Coworker

log = logging.getLogger(__name__)

FIXES = 3
MAX_THREAD = 200_000


class _Opening(Struct):
    said: list[ThreadMessage]
    memory: dict[str, str]
    starts: list[Start]


async def play_round(desk: "Coworker", job: Job) -> None:
    """Whatever is not the agent's fault pauses the job, and loses nothing."""
    job.problem = ""
    try:
        try:
            await _play(desk, job, anew=False)
        except Diverged:  # its settings were edited while it was under way
            await _play(desk, job, anew=True)
    except Exception as error:
        if not isinstance(error, FleetableError | Ended):
            log.warning("The job %s failed: %s", job.id, describe(error))
        job.state, job.problem = "paused", str(error) if isinstance(error, Ended) else describe(error)
        if desk.is_channel and isinstance(error, BudgetSpent):
            job.problem = "The budget is spent for this channel and month. Mention me once it is raised, or next month."
        notice = Post(f"I had to pause, and nothing is lost. {job.problem}")
        desk.post(job, f"pause {job.round} {digest(notice.text[:60], len(job.said))}", notice)
        desk.save(job)


async def _play(desk: "Coworker", job: Job, *, anew: bool) -> None:
    trial, folder = job.trial, Folder(desk.folder.root, desk.folder.state)
    home = workspaces_of(folder.state, trial)
    if anew:
        await call(remove, home)
    seed = home / ".start"
    settings = desk.settings.model_copy(
        update={"principal": job.principal, "workspace": str(seed) * bool(desk.remotes)}
    )
    async with open_runtime(folder, desk.caps.budget()) as runtime:
        state = open_trial(runtime, trial, settings, anew=anew)
        playing = _Round(desk, job, state, seed)
        try:
            playing.finish(await run_fleet(playing.work, state))
        finally:
            await runtime.writer.commit()
            playing.account()
            await state.close(keep=job.trial == trial)
            if job.trial != trial:
                await call(remove, home)


class _Round:
    def __init__(self, desk: "Coworker", job: Job, state: TrialState, seed: Path) -> None:
        self._desk, self._job, self._state, self._seed, self._number = desk, job, state, seed, job.round
        self._heard: dict[str, ThreadMessage] = {}

    async def work(self, team: Team) -> str:
        self._team = team
        self._shipping = Shipping(self._desk, self._job, team, self._seed)
        self._tools = Tools(self._desk, self._job, team, self._state.runtime)
        self._job.doing = "Reading the thread"
        opening = await team.record(self._open, name="open")
        agent = team.agent(brief=self._brief(opening.memory), offer=self._tools.offered())
        agent.after_turn.append(self._between_turns)
        self._state.user_said = []
        agent.hear(self._take_in(opening.said))
        self._job.doing = "Thinking"
        try:
            commits, problem = await self._until_checks_pass(agent, opening.starts)
        except Ended as end:
            if end.outcome in LOST:
                raise
            await self._shipping.commit(agent, opening.starts)
            commits, problem = [], f"I didn't finish ({end}), and pushed nothing."
        answer = "\n\n".join(filter(None, (agent.answer.strip(), problem))) or "I have nothing to add."
        asked_on = [said.branch for said in self._heard.values() if said.branch and not said.heard]
        await self._shipping.publish(commits, answer, asked_on)
        self._job.problem = problem
        return answer

    async def _until_checks_pass(self, agent: Agent, starts: list[Start]) -> tuple[list[Commit], str]:
        """Gives what can be pushed, or else why nothing can."""
        fixes = 0
        while True:
            await agent.ask()
            if await self._listen(agent):
                continue
            commits = await self._shipping.commit(agent, starts)
            if failures := await self._shipping.check(agent, commits):
                if (fixes := fixes + 1) > FIXES:
                    return [], f"The checks still fail, so I pushed nothing.\n{clip(failures, 1500)}"
                agent.hear(prompt("coworker/fix", failures=failures))
            elif not await self._listen(agent):  # checks can take minutes
                return commits, ""

    async def _open(self) -> _Opening:
        starts = await self._shipping.check_out()
        return _Opening(self._job.in_order(), read_memory(self._desk.store), starts)

    def _brief(self, memory: dict[str, str]) -> str:
        parts = [prompt("coworker/system"), self._shipping.describe(), self._tools.describe()]
        notes = "".join(f"\n- {key}: {text}" for key, text in memory.items())
        return "\n\n".join(filter(None, [*parts, notes and f"This channel's memory:{notes}"]))

    def _take_in(self, news: list[ThreadMessage]) -> str:
        self._heard |= {said.id: said for said in news}
        self._state.user_said += [said.text for said in news if said.source in ("thread", "review")]
        return clip("\n\n".join(f"[{said.who}] {said.text}" for said in news if said.text), MAX_THREAD)

    async def _between_turns(self, agent: Agent) -> None:
        made = next(message for message in reversed(agent.history) if message.tool_calls).tool_calls[-1]
        self._job.doing = f"Used {made.name} {shorten(made.arguments, 200)}"
        self.account()
        await self._listen(agent)

    async def _listen(self, agent: Agent) -> bool:
        async def news() -> list[ThreadMessage]:
            return [said for said in self._job.in_order() if said.id not in self._heard]

        if text := self._take_in(await self._team.record(news, name="news")):
            agent.hear(text)
        return bool(text)

    def account(self) -> None:
        job, tally = self._job, self._state.tally
        job.costs.setdefault(self._number, {})["agent"] = Cost(tally.tokens, tally.spend.usd)
        for change in job.changes:
            if change.is_live and self._number not in change.rounds:
                change.rounds.append(self._number)
        for id, text in self._desk.caps.new_alerts():
            self._desk.post(job, id, Post(text, "alert"))
        self._desk.save(job)

    def finish(self, answer: str) -> None:
        """In one write, so that a crash finds the round either under way or over."""
        job = self._job
        for id in self._heard:
            job.said[id].heard = True
        job.hear(ThreadMessage(f"answer {job.round}", ITSELF, answer, wakes=False, heard=True, source="coworker"))
        job.posts[f"answer {job.round}"] = Post(answer, "answer")
        job.round, job.doing = job.round + 1, ""
        job.state = "working" if any(said.wakes and not said.heard for said in job.said.values()) else "idle"
        self.account()
