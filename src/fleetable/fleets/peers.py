"""The tools that peers share: the board, claims and messages."""

from collections.abc import Callable, Sequence
from typing import Any

from fleetable.agent.loop import Agent
from fleetable.agent.tools.function import with_traits
from fleetable.agent.tools.tool import WITHIN_FLEET, ToolError
from fleetable.core.errors import shorten, suggest
from fleetable.core.events import announce
from fleetable.core.messages import BYTES_PER_TOKEN
from fleetable.core.prompts import prompt_version, revises
from fleetable.fleets.board import Entry
from fleetable.fleets.claims import Claims
from fleetable.fleets.team import Team

MAX_TEXT = 8000
MAX_TASK = 300
HEADLINE = 160
CLAIMS_SHOWN = 12
MESSAGES_PER_TURN = 4
PREFERRED_KINDS = ("fact", "fail", "observed", "finding")
"""When there is more news than fits, these come before claims and patches."""


class Peers:
    """The tools of a group of peers with these names. Offer `tools` to each, or subclass this to add to them."""

    def __init__(self, team: Team, names: Sequence[str]) -> None:
        self.team = team
        self.board = team.board
        self.claims = team.share("claims", Claims())
        self.board_tokens = 0
        self._names = dict.fromkeys(names)

    @property
    def tools(self) -> list[Callable[..., Any]]:
        """The peer tools, for the `offer` of `Team.agent`."""
        return [self.board_post, self.board_read, self.claim, self.release, self.message]

    @with_traits(WITHIN_FLEET)
    async def board_post(self, agent: Agent, kind: str, text: str) -> str:
        """Tell all peers something. Put the point first. kind: observed, fact, or fail (what didn't work)."""
        number = await self.board.post(agent.name, _one_line(kind.lower(), 20), _checked(text, MAX_TEXT))
        return f"Posted as entry {number}."

    @with_traits(WITHIN_FLEET)
    async def board_read(self, agent: Agent, query: str = "", entry: int = 0) -> str:
        """Read what is new on the board. Or search all of it by a query, or read one entry whole."""
        if entry:
            if not (found := await self.board.entry(entry)):
                raise ToolError("There is no such entry.")
            text = f"{found.author}, {found.kind}: {found.text}"
        elif query:
            text = _headlines(await self.board.search(query[:MAX_TASK])) or "No entry matches."
        else:
            news, more = await self.board.news(agent.name, prefer=PREFERRED_KINDS)
            text = _headlines(news) or "Nothing new."
            if more:
                text += f"\n{more} more entries can be searched."
        self.board_tokens += len(text.encode()) // BYTES_PER_TOKEN
        return text

    @with_traits(WITHIN_FLEET)
    async def claim(self, agent: Agent, task: str) -> str:
        """Take a task, named in a few words, so that no peer does it too."""
        claim, twin = await self.claims.change(Claims.claim, agent.name, _checked(task, MAX_TASK))
        if claim.state == "done":
            raise ToolError(f"Refused: {claim.holder} has already done that task. Take another.")
        if claim.holder != agent.name:
            raise ToolError(f"Refused: {claim.holder} holds that task. Take another.")
        await self.board.post(agent.name, "claim", claim.task)
        granted = "Claimed."
        if twin:
            granted += f' Warning: {twin.holder} holds a similar task, "{twin.task}". If it is the same, release yours.'
        return granted + await self._other_claims(agent, task) if prompt_version() >= 2 else granted

    async def _other_claims(self, agent: Agent, task: str) -> str:
        """Words can't tell whether two tasks are the same work, but a model that sees them both can."""
        others, more = await self.claims.read(Claims.others, agent.name, task, CLAIMS_SHOWN)
        if not others:
            return ""
        lines = [f"- {claim.holder}: {_one_line(claim.task, HEADLINE)}" for claim in others]
        if more:
            lines.append(f"- and {more} more")
        text = "\n".join(["\nThese were claimed before yours. If one covers your task, release yours.", *lines, ""])
        self.board_tokens += len(text.encode()) // BYTES_PER_TOKEN
        return text

    @with_traits(WITHIN_FLEET)
    async def release(self, agent: Agent, task: str) -> str:
        """Give up a task that you claimed."""
        if not await self.leave(agent, task):
            raise ToolError("You hold no such task.")
        return "Released."

    @revises(release, version=2)
    @with_traits(WITHIN_FLEET)
    async def _release_with_reason(self, agent: Agent, task: str, reason: str = "") -> str:
        """Give up a task that you claimed. Say why, so that your peers know whether it still needs doing."""
        ended = await self.claims.change(Claims.release, agent.name, task)
        if not ended:
            raise ToolError("You hold no such task.")
        if ended[0].state == "free":
            why = _one_line(reason, MAX_TASK) or "another claim may cover it"
            await self.board.post(agent.name, "release", f"Released ({why}): {ended[0].task}")
            announce(f"{agent.name} released: {ended[0].task} ({why})")
        return "Released."

    @with_traits(WITHIN_FLEET)
    async def message(self, agent: Agent, to: str, text: str) -> str:
        """Send one peer a message. They read it after their next turn."""
        if to not in self._names:
            raise ToolError(f"There is no peer `{shorten(to, 60)}`. {suggest(to[:60], self._names)}")
        await self.board.send(agent.name, to, _checked(text, MAX_TEXT))
        return "Sent."

    async def mail(self, agent: Agent) -> str:
        """Take an agent's oldest messages, as text."""
        messages = await self.board.receive(agent.name, MESSAGES_PER_TURN)
        return "\n\n".join(f"Message from {message.author}: {message.text}" for message in messages)

    async def deliver_mail(self, agent: Agent) -> None:
        """Add this to a peer's `after_turn`, so that it hears its messages."""
        if text := await self.mail(agent):
            agent.hear(text)

    async def leave(self, agent: Agent, task: str | None = None) -> bool:
        """End one of an agent's claims, or all of them, and say whether it held any. Call it when a peer ends."""
        ended = await self.claims.change(Claims.release, agent.name, task)
        for claim in ended:
            if claim.state == "free":
                await self.board.post(agent.name, "fail", f"Gave up, so it is free: {claim.task}")
        return bool(ended)

    async def mark_delivered(self, agent: Agent) -> None:
        """Note that an agent's work has landed, so that its present claims end as done, and can't be taken again."""
        await self.claims.change(Claims.deliver, agent.name)

    async def account(self) -> None:
        """Add the figures on claims and the board to the trial's accounts."""
        for name, value in (await self.claims.read(Claims.totals)).items():
            self.team.account(name, value)
        self.team.account("board_tokens", self.board_tokens)


def _checked(text: str, limit: int) -> str:
    if not 0 < len(text.strip()) <= limit:
        raise ToolError(f"That takes 1 to {limit:,} characters.")
    return text.strip()


def _one_line(text: str, limit: int) -> str:
    """Put a text on one line, so that no text can pass for another entry."""
    return shorten(" ".join(text.split()), limit)


def _headlines(entries: Sequence[Entry]) -> str:
    return "\n".join(f"{e.number}. {e.author}, {e.kind}: {_one_line(e.text, HEADLINE)}" for e in entries)
