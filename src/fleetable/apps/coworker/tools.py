"""The coworker has its own tools for the channel's memory, research and studies. Each passes the gate like any other."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from fleetable.agent.tools.function import with_traits
from fleetable.agent.tools.source import Named
from fleetable.agent.tools.tool import ToolError, Traits
from fleetable.apps.coworker.coworker import Coworker
from fleetable.apps.coworker.jobs import Job, Post
from fleetable.apps.driver.driver import Driver, brief
from fleetable.core.errors import FleetableError, suggest
from fleetable.core.files import write_whole
from fleetable.core.hashing import digest
from fleetable.core.messages import Message
from fleetable.core.outcomes import LOST, Ended
from fleetable.core.prompts import prompt
from fleetable.core.threads import call
from fleetable.fleets.lead import Lead
from fleetable.fleets.standalone import open_trial
from fleetable.fleets.team import Team, run_fleet
from fleetable.journal.budget import UNLIMITED, Cost
from fleetable.journal.marks import put_marks, read_marks
from fleetable.journal.store import Store
from fleetable.report.comparison import compare
from fleetable.runtime.runtime import Runtime
from fleetable.study.run.runner import Progress

MAX_NOTES = 50
MAX_NOTE = 500
_READS = Traits(read_only=True, builtin=True)
_CHANGES = Traits(builtin=True)


def read_memory(store: Store) -> dict[str, str]:
    with store.connect() as connection:
        return {key: text for key, text in sorted(read_marks(connection, "memory").items()) if text}


class CoworkerTools:
    def __init__(self, coworker: Coworker, job: Job, team: Team, runtime: Runtime) -> None:
        self._coworker = coworker
        self._job = job
        self._team = team
        self._runtime = runtime
        self._costs = job.costs.setdefault(job.round, {})
        self._studies = {
            Path(name).name: coworker.folder.root / Path(name).expanduser() for name in coworker.settings.studies
        }
        self._sources = [source for source in coworker.settings.tools if not source.needs_sandbox]

    def offered(self) -> list[Callable[..., Any]]:
        can_read = self._coworker.settings.corpus or any(not isinstance(source, Named) for source in self._sources)
        tools: list[Callable[..., Any]] = []
        if self._coworker.is_channel:
            tools.append(self.remember)
        if can_read:
            tools.append(self.research)
        if self._studies:
            tools += [self.read_study, self.add_arm, self.run_arm]
        return tools

    def describe(self) -> str:
        return f"Studies that you can work on: {', '.join(self._studies)}." if self._studies else ""

    @with_traits(_CHANGES)
    async def remember(self, key: str, text: str) -> str:
        """Keep a fact for every later thread in this channel. The same key replaces it; empty text deletes it."""

        async def remember() -> str:
            if len(key) + len(text) > MAX_NOTE or (text and len({*read_memory(self._coworker.store), key}) > MAX_NOTES):
                raise ToolError(f"The memory holds {MAX_NOTES} notes of {MAX_NOTE} characters.")
            self._coworker.store.write(lambda connection: put_marks(connection, "memory", {key: text}))
            said = f"I'll remember this in this channel. {key}: {text}" if text else f"I forgot {key}."
            self._coworker.post(self._job, f"memory {digest(self._job.round, key, text)}", Post(said))
            return "Done."

        return await self._once(remember)

    @with_traits(_READS)
    async def research(self, question: str) -> str:
        """Have a team research a hard question. Its report, with checked citations, is posted to the thread."""

        async def research() -> str:
            self._job.doing = f"Researching: {question}"
            id = f"{self._job.trial}-{digest(question)[:8]}"
            own = {"system": prompt("fleets/research"), "tools": self._sources, "workspace": ""}
            trial = open_trial(self._runtime, id, self._team.settings.model_copy(update=own))
            lead = Lead(kind="lead", cite=True)
            try:
                report = await asyncio.create_task(run_fleet(lead.run, trial, [Message("user", question)]))
            except Ended as end:
                if end.outcome in LOST:
                    raise
                raise ToolError(f"The research didn't finish ({end}). {trial.answer_so_far}") from None
            finally:
                self._costs[id] = Cost(trial.tally.tokens, trial.tally.spend.usd)
            self._coworker.post(self._job, f"research {id}", Post(report, "answer"))
            return report

        return await self._once(research)

    @with_traits(_READS)
    async def read_study(self, study: str) -> Any:
        """Read a study: its question, its settings, the keys that arms may vary, and its arms."""
        return await self._on_study(study, lambda driver: call(driver.read_study))

    @with_traits(_CHANGES)
    async def add_arm(self, study: str, name: str, changes: dict[str, Any], note: str = "") -> Any:
        """Add an arm to a study. `changes` holds only keys that may vary, and `note` is the hypothesis."""
        return await self._on_study(study, lambda driver: call(driver.add_arm, name, changes, note))

    @with_traits(_CHANGES)
    async def run_arm(self, study: str, arm: str) -> Any:
        """Run an arm and the control, and post the verdict and the plot to the thread."""
        return await self._on_study(study, lambda driver: self._run_arm(driver, arm))

    async def _run_arm(self, driver: Driver, arm: str) -> Any:
        from fleetable.report import drawing, plots

        coworker, job = self._coworker, self._job
        spent = await call(driver.spent)
        key = f"arm {digest(str(driver.root), arm, spent)}"
        charged = Cost()

        def watch(progress: Progress) -> None:
            """The study has its own ledger, so the channel's is charged as the run goes."""
            nonlocal charged
            job.doing = f"Running {arm}: {progress.done:,} of {progress.total:,} trials"
            now = progress.spent
            if now != charged:
                usd = None if now.usd is None else now.usd - (charged.usd or 0)
                self._runtime.ledger.settle(Cost(), Cost(now.tokens - charged.tokens, usd))
                self._costs[key] = charged = now

        await driver.run(arm, UNLIMITED.scope(coworker.caps.left(), since=spent), watch=watch)
        design = await call(driver.design, arm)
        comparison = await call(compare, design)
        result = brief(comparison)["arms"][design.arm(arm).name]
        id = f"plot {digest(job.trial, str(driver.root), arm)}"
        image = coworker.folder.state / "plots" / f"{digest(id)}.png"
        write_whole(image, (await call(drawing.render, lambda: plots.effect(comparison)))["png"])
        coworker.post(job, id, Post(result["summary"], "image", str(image)))
        return result | {"warnings": comparison.warnings}

    async def _on_study(self, name: str, use: Callable[[Driver], Awaitable[Any]]) -> Any:
        async def study() -> Any:
            if name not in self._studies:
                raise ToolError(f"There is no study `{name}`. {suggest(name, self._studies)}")
            try:
                return await use(Driver(self._studies[name]))
            except FleetableError as error:
                raise ToolError(str(error)) from None

        return await self._once(study)

    async def _once(self, effect: Callable[[], Awaitable[Any]]) -> Any:
        """Run an effect as a step. A refusal is recorded too, or a resumed round could see another."""

        async def tool() -> tuple[Any, str]:
            try:
                return await effect(), ""
            except ToolError as error:
                return None, str(error)

        result, problem = await self._team.record(tool, name="tool")
        if problem:
            raise ToolError(problem)
        return result
