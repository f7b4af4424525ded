"""In one round, the agent reads the thread, works, checks, pushes and answers.

A round is a trial in the journal, so a restart takes it up where it stood.
"""

import logging
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from fleetable.agent.loop import Agent
from fleetable.agent.trial import TrialState, workspaces_of
from fleetable.apps.coworker.coworker import Coworker
from fleetable.apps.coworker.jobs import ITSELF, Job, Post, ThreadMessage
from fleetable.apps.coworker.project import RoundProject
from fleetable.apps.coworker.publishing import Commit, Publisher, StartingPoint
from fleetable.apps.coworker.tools import CoworkerTools, read_memory
from fleetable.core.errors import BudgetSpent, FleetableError, describe, shorten
from fleetable.core.events import announce
from fleetable.core.folder import Folder
from fleetable.core.hashing import digest
from fleetable.core.outcomes import LOST, Ended
from fleetable.core.prompts import clip, prompt, prompt_version, using_prompts
from fleetable.core.setting_names import setting_name
from fleetable.core.threads import call
from fleetable.fleets.standalone import open_trial
from fleetable.fleets.team import Team, run_fleet
from fleetable.journal.budget import Cost
from fleetable.journal.provenance import prompt_version_of_work
from fleetable.journal.records import read_steps
from fleetable.journal.steps import Diverged
from fleetable.runtime.runtime import open_runtime
from fleetable.sandbox.files import remove

log = logging.getLogger(__name__)

MAX_FIXES = 3
MAX_THREAD = 200_000


class _Opening(Struct):
    said: list[ThreadMessage]
    memory: dict[str, str]
    starts: list[StartingPoint]


async def run_round(coworker: Coworker, job: Job) -> None:
    """Run the job's next round. Whatever is not the agent's fault pauses the job, and loses nothing."""
    job.problem = ""
    try:
        with using_prompts(_prompt_version(coworker, job)):
            try:
                await _run_trial(coworker, job, anew=False)
            except Diverged:  # its settings were edited while it was under way
                await _run_trial(coworker, job, anew=True)
    except Exception as error:
        if not isinstance(error, FleetableError | Ended):
            log.warning("The job %s failed: %s", job.id, describe(error))
        coworker.pause_causes[job.id] = error
        job.state = "paused"
        job.problem = str(error) if isinstance(error, Ended) else describe(error)
        if coworker.is_channel and isinstance(error, BudgetSpent):
            job.problem = "The budget is spent for this channel and month. Mention me once it is raised, or next month."
        notice = Post(f"I had to pause, and nothing is lost. {job.problem}")
        coworker.post(job, f"pause {job.round} {digest(notice.text[:60], len(job.said))}", notice)
        coworker.save(job)


def _prompt_version(coworker: Coworker, job: Job) -> int:
    """A job keeps the prompts that it began with, while a later job in the same journal gets the latest."""
    with coworker.store.connect() as connection:
        has_begun = job.round > 1 or bool(read_steps(connection, job.trial))
    return prompt_version_of_work(coworker.store, f"job {job.id}", has_begun=has_begun)


async def _run_trial(coworker: Coworker, job: Job, *, anew: bool) -> None:
    trial = job.trial
    folder = Folder(coworker.folder.root, coworker.folder.state)
    home = workspaces_of(folder.state, trial)
    if anew:
        await call(remove, home)
    seed = home / ".start"
    settings = coworker.settings.model_copy(
        update={"principal": job.principal, "workspace": str(seed) if coworker.remotes else ""}
    )
    if coworker.remotes and prompt_version() >= 2:
        settings = settings.with_project_defaults()
    async with open_runtime(folder, coworker.caps.budget()) as runtime:
        state = open_trial(runtime, trial, settings, anew=anew)
        this_round = _Round(coworker, job, state, seed)
        try:
            this_round.finish(await run_fleet(this_round.work, state))
        finally:
            await runtime.writer.commit()
            this_round.record_cost()
            await state.close(keep=job.trial == trial)
            if job.trial != trial:
                await call(remove, home)


class _Round:
    def __init__(self, coworker: Coworker, job: Job, state: TrialState, seed: Path) -> None:
        self._coworker = coworker
        self._job = job
        self._state = state
        self._seed = seed
        self._number = job.round
        self._heard: dict[str, ThreadMessage] = {}

    async def work(self, team: Team) -> str:
        self._team = team
        self._publisher = Publisher(self._coworker, self._job, team, self._seed)
        self._tools = CoworkerTools(self._coworker, self._job, team, self._state.runtime)
        self._job.doing = "Reading the thread" if self._coworker.is_channel else "Fetching the repository"
        opening = await team.record(self._open, name="open")
        project = ""
        if opening.starts and prompt_version() >= 2:
            project = await RoundProject(self._coworker, self._job, self._state, self._seed).open(team, opening.starts)
        agent = team.agent(brief=self._brief(opening.memory, project), offer=self._tools.offered())
        agent.after_turn.append(self._between_turns)
        self._state.user_said = []
        agent.hear(self._take_in(opening.said))
        self._job.doing = "Thinking"
        try:
            commits, problem = await self._until_checks_pass(agent, opening.starts)
        except Ended as end:
            if end.outcome in LOST:
                raise
            await self._publisher.commit(agent, opening.starts)
            commits, problem = [], f"I didn't finish ({end}), and pushed nothing."
        if not commits and self._state.tally.counts["turn:call_in_text"]:
            mode = setting_name("model.tool_mode")
            announce(f"The model wrote a tool call as text, so it was not run. Try {mode} with `constrained`.")
        answer = "\n\n".join(filter(None, (agent.answer.strip(), problem))) or "I have nothing to add."
        asked_on = [message.branch for message in self._heard.values() if message.branch and not message.heard]
        await self._publisher.publish(commits, answer, asked_on)
        self._job.problem = problem
        return answer

    async def _until_checks_pass(self, agent: Agent, starts: list[StartingPoint]) -> tuple[list[Commit], str]:
        """Return what can be pushed, or else why nothing can."""
        fixes = 0
        while True:
            await agent.ask()
            self.record_cost()
            if await self._listen(agent):
                continue
            commits = await self._publisher.commit(agent, starts)
            if failures := await self._publisher.check(agent, commits):
                fixes += 1
                if fixes > MAX_FIXES:
                    return [], f"The checks still fail, so I pushed nothing.\n{clip(failures, 1500)}"
                agent.hear(prompt("coworker/fix", failures=failures))
                self._job.doing = "Thinking"
            elif not await self._listen(agent, before_pushing=commits):  # checks can take minutes
                return commits, ""

    async def _open(self) -> _Opening:
        starts = await self._publisher.check_out()
        return _Opening(self._job.in_order(), read_memory(self._coworker.store), starts)

    def _brief(self, memory: dict[str, str], project: str) -> str:
        parts = [prompt("coworker/system"), self._publisher.describe(), project, self._tools.describe()]
        notes = "".join(f"\n- {key}: {text}" for key, text in memory.items())
        return "\n\n".join(filter(None, [*parts, notes and f"This channel's memory:{notes}"]))

    def _take_in(self, news: list[ThreadMessage]) -> str:
        self._heard |= {message.id: message for message in news}
        self._state.user_said += [message.text for message in news if message.source in ("thread", "review")]
        return clip("\n\n".join(f"[{message.who}] {message.text}" for message in news if message.text), MAX_THREAD)

    async def _between_turns(self, agent: Agent) -> None:
        last_call = next(message for message in reversed(agent.history) if message.tool_calls).tool_calls[-1]
        self._job.doing = f"Used {last_call.name} {shorten(last_call.arguments, 200)}"
        self.record_cost()
        await self._listen(agent)

    async def _listen(self, agent: Agent, before_pushing: Sequence[Commit] = ()) -> bool:
        """Pass on what was said since the agent last heard, and return whether there was anything.

        Commits are held back within this step, so that a reply to a refusal still reaches the agent.
        """

        async def news() -> list[ThreadMessage]:
            unheard = [message for message in self._job.in_order() if message.id not in self._heard]
            if not unheard:
                await self._publisher.hold_back_if_absurd(before_pushing)
            return unheard

        if text := self._take_in(await self._team.record(news, name="news")):
            agent.hear(text)
        return bool(text)

    def record_cost(self) -> None:
        """Store what the round has cost so far, and post any alert on the caps."""
        job, tally = self._job, self._state.tally
        job.costs.setdefault(self._number, {})["agent"] = Cost(tally.tokens, tally.spend.usd)
        for change in job.changes:
            if change.is_live and self._number not in change.rounds:
                change.rounds.append(self._number)
        for id, text in self._coworker.caps.new_alerts():
            self._coworker.post(job, id, Post(text, "alert"))
        self._coworker.save(job)

    def finish(self, answer: str) -> None:
        """End the round in one write, so that a crash finds the round either under way or over."""
        job = self._job
        for id in self._heard:
            job.said[id].heard = True
        job.hear(ThreadMessage(f"answer {job.round}", ITSELF, answer, wakes=False, heard=True, source="coworker"))
        job.posts[f"answer {job.round}"] = Post(answer, "answer")
        job.round += 1
        job.doing = ""
        job.state = "working" if any(message.wakes and not message.heard for message in job.said.values()) else "idle"
        self.record_cost()
