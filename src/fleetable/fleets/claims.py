"""Who works on what. A claim is a lease: it is granted to one agent at a time, and ends with that agent."""

from msgspec import Struct

from fleetable.core.items import fold
from fleetable.core.similar import Index, alike
from fleetable.fleets.shared import operation

RESEMBLES = 0.6


class Claim(Struct):
    task: str
    holder: str
    state: str = "held"
    """Or free, or done."""
    delivered: bool = False


class Claims:
    def __init__(self) -> None:
        self.claims: list[Claim] = []
        self.refused = self.resembling = 0
        self._numbers: dict[str, int] = {}
        self._held: dict[str, dict[int, Claim]] = {}
        self._index = Index()

    @operation("claim")
    def claim(self, agent: str, task: str) -> tuple[Claim, Claim | None]:
        """The claim as it then stands, and another agent's live one that resembles it."""
        number = self._numbers.setdefault(_key(task), len(self.claims))
        if number == len(self.claims):
            self.claims.append(Claim(task, agent, "free"))
            self._index.add(number, task)
        if (claim := self.claims[number]).state != "free":
            self.refused += claim.holder != agent
            return claim, None
        claim.holder, claim.state = agent, "held"
        self._held.setdefault(agent, {})[number] = claim
        near = (self.claims[other] for other, _ in self._index.nearest(task, 8))
        twin = next(
            (c for c in near if c.state == "held" and c.holder != agent and alike(task, c.task, RESEMBLES)), None
        )
        self.resembling += twin is not None
        return claim, twin

    @operation("deliver")
    def deliver(self, agent: str) -> None:
        for claim in self._held.get(agent, {}).values():
            claim.delivered = True

    @operation("release")
    def release(self, agent: str, task: str | None) -> list[Claim]:
        """One claim, or all of the agent's. One under which work was delivered is done, and can't be taken again."""
        held = self._held.get(agent, {})
        ended = [held.pop(n) for n in list(held) if task is None or n == self._numbers.get(_key(task))]
        for claim in ended:
            claim.state = "done" if claim.delivered else "free"
        return ended

    @operation("totals")
    def totals(self) -> dict[str, int]:
        return {"claims": len(self.claims), "claims_refused": self.refused, "claims_resembling": self.resembling}


def _key(task: str) -> str:
    return " ".join(fold(task).split()).strip(".")
