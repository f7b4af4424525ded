"""Findings: what agents submit one by one, where the answer is a list. Each distinct one counts once."""

import contextlib
from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from fleetable.agent.loop import Agent
from fleetable.agent.tools.function import with_traits
from fleetable.agent.tools.tool import WITHIN_FLEET, ToolError
from fleetable.core.similar import Index, alike
from fleetable.fleets.attempts import Attempt
from fleetable.fleets.shared import operation
from fleetable.fleets.team import Team
from fleetable.journal.branch import current
from fleetable.scoring.findings import FINDINGS, split_findings

MAX_FINDING = 8000
SAME = 0.85
"""The share of words that makes two findings one, with no model asked."""


class Finding(Struct):
    author: str
    text: str
    state: str = "open"
    tokens: int = 0
    """What the trial had used when it was decided."""


class Register:
    def __init__(self) -> None:
        self.findings: list[Finding] = []
        self._index = Index()
        self._decided = 0

    @operation("enter")
    def enter(self, author: str, text: str) -> int:
        self.findings.append(Finding(author, text))
        return len(self.findings)

    @operation("is_next")
    def is_next(self, number: int) -> bool:
        return self._decided == number - 1

    @operation("nearest")
    def nearest(self, text: str, limit: int) -> list[tuple[int, str]]:
        """Among the accepted."""
        return [(number, self.findings[number - 1].text) for number, _ in self._index.nearest(text, limit)]

    @operation("decide")
    def decide(self, number: int, state: str, tokens: int) -> None:
        finding = self.findings[number - 1]
        finding.state, finding.tokens = state, tokens
        if state == "accepted":
            self._index.add(number, finding.text)
        while self._decided < len(self.findings) and self.findings[self._decided].state != "open":
            self._decided += 1

    @operation("listed")
    def listed(self) -> list[Finding]:
        return self.findings


class Collector:
    """It keeps what passes the check and is new. Its agents hear nothing of each other."""

    def __init__(self, team: Team, check: str) -> None:
        self._team, self._check = team, check
        self._register = team.share("findings", Register())

    @with_traits(WITHIN_FLEET)
    async def submit(self, agent: Agent, summary: str) -> str:
        """Submit one finding, complete in itself, with its evidence."""
        if not 0 < len(summary.strip()) <= MAX_FINDING:
            raise ToolError(f"A finding holds 1 to {MAX_FINDING:,} characters.")
        passed, output = await self._team.check(self._check, text=summary) if self._check else (True, "")
        number = await self._register.change(Register.enter, agent.name, summary.strip())
        state, reply = await self._weigh(number, agent, summary) if passed else ("unproven", "")
        await self._register.change(Register.decide, number, state, await self._team.spent())
        if not passed:
            raise ToolError(f"Not accepted: the check failed.\n{output}")
        return reply

    async def conclude(self, attempts: Sequence[Attempt]) -> str:
        """An agent that submitted nothing may have listed its findings in its answer."""
        team, authors = self._team, {finding.author for finding in await self._register.read(Register.listed)}
        for made in (made for made in attempts if made.agent.name not in authors and not made.ending):
            for text in split_findings(made.text):
                with contextlib.suppress(ToolError):
                    await self.submit(made.agent, text)
        findings = await self._register.read(Register.listed)
        counts = Counter(finding.state for finding in findings)
        for state in ("accepted", "duplicate", "rejected", "unproven"):
            team.account(f"findings_{state}", counts[state])
        valid = counts["accepted"] + counts["duplicate"]
        team.account("overlap", counts["duplicate"] / valid if valid else None)
        accepted = [(finding.tokens, finding.text) for finding in findings if finding.state == "accepted"]
        await current().steps.keep(FINDINGS, None, accepted)
        texts = [text for _, text in accepted]
        return ("\n\n" if any("\n" in text for text in texts) else "\n").join(texts)

    async def _weigh(self, number: int, author: Agent, text: str) -> tuple[str, str]:
        """The finding's state, and what its author is told."""
        await self._register.wait(Register.is_next, number)
        return "duplicate" if await self._twin(text) else "accepted", "Recorded."

    async def _twin(self, text: str) -> int | None:
        nearest = await self._register.read(Register.nearest, text, 5)
        return next((number for number, other in nearest if alike(text, other, SAME)), None)
