"""Findings: what agents submit one by one, where the answer is a list. Each distinct one counts once."""

import contextlib
import logging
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
from fleetable.scoring.findings import FINDINGS, MAX_FINDINGS, split_findings

log = logging.getLogger(__name__)

MAX_FINDING = 8000
SAME = 0.85
"""Two findings that share this part of their words are one, with no model asked."""


class Finding(Struct):
    author: str
    text: str
    state: str = "open"
    tokens: int = 0
    """What the trial had used when it was decided."""


class Register:
    """The shared list of findings. They are decided in the order in which they were entered."""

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
        """Find the accepted findings that are most like a text."""
        return [(number, self.findings[number - 1].text) for number, _ in self._index.nearest(text, limit)]

    @operation("decide")
    def decide(self, number: int, state: str, tokens: int) -> None:
        finding = self.findings[number - 1]
        finding.state = state
        finding.tokens = tokens
        if state == "accepted":
            self._index.add(number, finding.text)
        while self._decided < len(self.findings) and self.findings[self._decided].state != "open":
            self._decided += 1

    @operation("listed")
    def listed(self) -> list[Finding]:
        return self.findings


class Collector:
    """A collector keeps each finding that passes the check and is new. Its agents hear nothing of each other."""

    def __init__(self, team: Team, check: str) -> None:
        self._team = team
        self._check = check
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
        """Return the accepted findings as the answer. An agent that submitted none may have listed some in its own."""
        team = self._team
        authors = {finding.author for finding in await self._register.read(Register.listed)}
        for made in attempts:
            if made.ending or made.agent.name in authors:
                continue
            listed = split_findings(made.text)
            if len(listed) > MAX_FINDINGS:
                log.warning(
                    "%s lists %d findings, and only the first %d count.", made.agent.name, len(listed), MAX_FINDINGS
                )
            for text in listed[:MAX_FINDINGS]:
                with contextlib.suppress(ToolError):
                    await self.submit(made.agent, text)
        findings = await self._register.read(Register.listed)
        counts = Counter(finding.state for finding in findings)
        for state in ("accepted", "duplicate", "rejected", "unproven"):
            team.account(f"findings_{state}", counts[state])
        valid = counts["accepted"] + counts["duplicate"]
        team.account("overlap", counts["duplicate"] / valid if valid else None)
        accepted = [(finding.tokens, finding.text) for finding in findings if finding.state == "accepted"]
        await team.keep(FINDINGS, accepted)
        texts = [text for _, text in accepted]
        separator = "\n\n" if any("\n" in text for text in texts) else "\n"
        return separator.join(texts)

    async def _weigh(self, number: int, author: Agent, text: str) -> tuple[str, str]:
        """Return the finding's state, and what its author is told."""
        await self._register.wait(Register.is_next, number)
        return "duplicate" if await self._twin(text) else "accepted", "Recorded."

    async def _twin(self, text: str) -> int | None:
        """Return the number of an accepted finding that says the same, if there is one."""
        nearest = await self._register.read(Register.nearest, text, 5)
        return next((number for number, other in nearest if alike(text, other, SAME)), None)
