"""A lead that plans, sends out waves of workers with fresh contexts, and writes the answer."""

from typing import Any, ClassVar

from pydantic import Field

from fleetable.agent.loop import Agent
from fleetable.agent.tools.builtin import note
from fleetable.agent.tools.function import with_traits
from fleetable.agent.tools.tool import WITHIN_FLEET, ToolError, page_of
from fleetable.core.events import announce
from fleetable.core.outcomes import LOST, Ended
from fleetable.core.prompts import prompt
from fleetable.fleets.attempts import attempt
from fleetable.fleets.citations import Sources, cite
from fleetable.fleets.fleet import Fleet
from fleetable.fleets.shared import Count
from fleetable.fleets.team import Team
from fleetable.models.settings import ModelSettings

WAVE_SHARE = 0.6
"""A wave of workers gets this share of the tokens that the lead has left. It keeps the rest, to read the results and to answer."""
CITER_SHARE = 0.1
SHORT_REPORT = 2500
"""A longer report is stored as an artifact, and the lead gets its start."""


class Lead(Fleet):
    """A lead delegates to workers, who start from their brief alone, run at once and share its workspace."""

    is_self_contained: ClassVar = True

    max_workers: int = Field(default=20, ge=1, le=1000)
    """The lead may start this many workers, in all waves together."""
    worker_model: ModelSettings | None = None
    """The workers call this model. By default it is the arm's."""
    worker_turns: int | None = Field(default=None, ge=1)
    """A worker may make this many model calls. By default it is `limits.turns`."""
    cite: bool = False
    """With `true`, the answer's claims get footnotes to the passages that the agents read."""

    async def run(self, team: Team) -> str:
        delegator = _Delegator(team, self)
        offered: list[Any] = [delegator.delegate, delegator.read_artifact]
        if all(source.plain() != "note" for source in team.settings.tools):
            offered.append(note)
        lead = team.agent(
            "lead",
            brief=prompt("fleets/lead", max_workers=self.max_workers),
            offer=offered,
            tokens=team.token_share(1 - CITER_SHARE) if self.cite else None,
            steerable=True,
        )
        try:
            answer = await team.converse(lead)
        except Ended as end:
            if self.cite and end.outcome not in LOST and lead.answer.strip():
                team.draft(await delegator.cited(lead))
            raise
        finally:
            team.account("workers", len(delegator.sources_read))
        return await delegator.cited(lead) if self.cite else answer


class _Delegator:
    def __init__(self, team: Team, settings: Lead) -> None:
        self._team = team
        self._settings = settings
        self._workers = team.share("roster", Count())
        self.sources_read: dict[int, Sources] = {}
        """Each worker that has reported is listed here, by its number."""

    @with_traits(WITHIN_FLEET)
    async def delegate(self, lead: Agent, objective: str, output_format: str = "", boundaries: str = "") -> str:
        """Give a worker one task. It knows nothing else. Several calls in one turn run at once.

        Args:
            output_format: What to hand back.
            boundaries: What to leave to others, and when to stop.
        """
        team, settings = self._team, self._settings
        number = await self._workers.change(Count.next)
        if number > settings.max_workers:
            raise ToolError(f"All {settings.max_workers} workers have been used. Finish with what you have.")
        wave = min(settings.max_workers, sum(call.name == "delegate" for call in lead.history[-1].tool_calls))
        worker = team.agent(
            f"worker-{number}",
            parent=lead,
            model=settings.worker_model,
            brief=prompt("fleets/worker"),
            tokens=None if lead.tokens_left is None else max(1, int(lead.tokens_left * WAVE_SHARE / wave)),
            turns=settings.worker_turns,
            steerable=True,
        )
        parts = {"Objective": objective, "Output format": output_format, "Boundaries": boundaries}
        task = "\n".join(f"{label}: {text}" for label, text in parts.items() if text)
        announce(f"{worker.name} started: {objective}")
        made = await attempt(team, worker, worker.ask(task))
        announce(f"{worker.name} failed: {made.ending}" if made.ending else f"{worker.name} reported.")
        self.sources_read[number] = Sources.of(worker) if settings.cite else Sources()
        report = made.text
        if len(report) > SHORT_REPORT:
            report = f"{report[:SHORT_REPORT]}\n[The whole report is {await team.board.store(report)}.]"
        if made.ending:
            last_words = f" Its last words: {report}" if report else ""
            raise ToolError(f"The worker failed ({made.ending}).{last_words}")
        return report or "The worker reported nothing."

    @with_traits(WITHIN_FLEET)
    async def read_artifact(self, lead: Agent, id: str, page: int = 1) -> str:
        """Read a worker's long report."""
        if (text := await self._team.board.load(id.strip())) is None:
            raise ToolError("There is no such artifact.")
        return page_of(text, page, lead.settings.limits.tool_output)

    async def cited(self, lead: Agent) -> str:
        sources = Sources.of(lead)
        for number in sorted(self.sources_read):
            sources.add_all(self.sources_read[number])
        return await cite(self._team, lead.answer, sources)
