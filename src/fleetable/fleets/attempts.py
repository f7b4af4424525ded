"""One agent's part in a fleet. If it ends by its own doing, that is news for the fleet, and not the end of the trial."""

from collections.abc import Awaitable, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar

from fleetable.agent.loop import Agent
from fleetable.agent.trial import WENT_ON
from fleetable.core.outcomes import LOST, Ended
from fleetable.core.prompts import prompt_version
from fleetable.fleets.team import Team
from fleetable.journal.branch import current
from fleetable.runtime.ask import Answer, Question, Unreadable, ask
from fleetable.runtime.verdicts import OneOf, read_last_line, verdict_question

T = TypeVar("T")
_REREAD = "reread"
"""The kind of the step which says that a trial of prompt version 1 went by today's reading of a verdict."""


class Attempt(NamedTuple):
    """How one agent's work ended. `ending` is None if the agent finished."""

    agent: Agent
    ending: Ended | None

    @property
    def lost(self) -> bool:
        return self.ending is not None and self.ending.outcome in LOST

    @property
    def text(self) -> str:
        return "" if self.lost else self.agent.answer.strip()


class Undecided(Ended):
    """A server lost an agent that decides for its fleet. Going on would score that loss, so the trial is lost."""


async def attempt(team: Team, agent: Agent, work: Awaitable[object]) -> Attempt:
    """Await an agent's work, and return how it ended in place of raising.

    In a study, a lost agent loses the whole trial, so that does raise. Only real work goes on without it.
    """
    try:
        await work
    except Undecided:
        raise
    except Ended as end:
        if end.outcome in LOST:
            go_on_without(team, end)
        return Attempt(agent, end)
    return Attempt(agent, None)


def go_on_without(team: Team, loss: Ended) -> None:
    """Flag that real work goes on without an agent. In a study this raises the loss."""
    current().steps.log.lose(loss)
    team.flag(WENT_ON)


def end_if_none_finished(team: Team, attempts: Sequence[Attempt], answer: str) -> str:
    """Return the answer if any agent finished. Otherwise end the trial as its agents did: lost, if they all were."""
    endings = [made.ending for made in attempts if made.ending]
    if len(endings) < len(attempts):
        return answer
    team.draft(answer)
    raise next((ending for ending in endings if ending.outcome not in LOST), endings[0])


async def ask_decider(team: Team, agent: Agent, question: Question[T]) -> Answer[T]:
    """Ask an agent whose answer the fleet acts on. Raises `Undecided` if a server loses it."""
    answer = await ask(agent, question)
    if answer.ending and answer.lost:
        raise Undecided(answer.ending.outcome, f"{agent.name}: {answer.ending.detail}")
    if answer.value is None:
        team.flag("no_verdict")
    return answer


async def ask_verdict(
    team: Team, agent: Agent, text: str, choices: Sequence[str], *, once_assumed: str | None = None
) -> tuple[str | None, str]:
    """Give an agent's choice, or None if it made none, and its reasons.

    fleetable 0.1.0 read only the last line, and took `once_assumed` if that held no choice. Where its journal went on
    from such a verdict, the verdict stands.
    """
    form = OneOf(*choices)
    answer = await ask_decider(team, agent, verdict_question(text, form))
    verdict = answer.value
    if prompt_version() == 1:
        earlier = once_assumed
        if not answer.ending:
            with suppress(Unreadable):
                earlier = read_last_line(answer.text, form)
        if earlier != verdict and not await _can_reread():
            verdict = earlier
    return verdict, answer.text.strip()


async def _can_reread() -> bool:
    """Whether the journal has no other step in the place of one that says so."""
    steps = current().steps
    recorded = steps.next_recorded
    went_on = recorded.kind != _REREAD if recorded else steps.log.writer is None
    return not went_on and await steps.keep(_REREAD, None, True)
