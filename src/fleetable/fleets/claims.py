"""Who works on what. A claim is a lease: it is granted to one agent at a time, and ends with that agent."""

from typing import Literal

from msgspec import Struct

from fleetable.core.items import fold
from fleetable.core.similar import Index, alike
from fleetable.fleets.shared import operation

RESEMBLES = 0.6
"""Two tasks resemble each other if they share this part of their words."""


class Claim(Struct):
    task: str
    holder: str
    state: Literal["held", "free", "done"] = "held"
    delivered: bool = False
    order: int = 0
    """A claim that was granted later has a higher number."""


class Claims:
    def __init__(self) -> None:
        self.claims: list[Claim] = []
        self.refused = self.resembling = 0
        self._granted = 0
        self._numbers: dict[str, int] = {}
        self._held: dict[str, dict[int, Claim]] = {}
        self._index = Index()

    @operation("claim")
    def claim(self, agent: str, task: str) -> tuple[Claim, Claim | None]:
        """Return the claim as it then stands, and another agent's live one that resembles it."""
        number = self._numbers.setdefault(_key(task), len(self.claims))
        if number == len(self.claims):
            self.claims.append(Claim(task, agent, "free"))
            self._index.add(number, task)
        claim = self.claims[number]
        if claim.state != "free":
            if claim.holder != agent:
                self.refused += 1
            return claim, None
        claim.holder = agent
        claim.state = "held"
        self._granted += 1
        claim.order = self._granted
        self._held.setdefault(agent, {})[number] = claim
        for nearby, _ in self._index.nearest(task, 8):
            other = self.claims[nearby]
            if other.state == "held" and other.holder != agent and alike(task, other.task, RESEMBLES):
                self.resembling += 1
                return claim, other
        return claim, None

    @operation("others")
    def others(self, agent: str, task: str, limit: int) -> tuple[list[Claim], int]:
        """Return the live claims that others made before this one, the nearest and the newest, and how many more."""
        own = self.claims[self._numbers[_key(task)]].order
        live: dict[int, Claim] = {}
        for holder, held in self._held.items():
            if holder != agent:
                live.update((number, claim) for number, claim in held.items() if claim.order < own)
        nearest = [number for number, _ in self._index.nearest(task, limit) if number in live]
        shown = list(dict.fromkeys([*nearest[: limit // 2], *sorted(live, reverse=True)]))[:limit]
        return [live[number] for number in shown], len(live) - len(shown)

    @operation("deliver")
    def deliver(self, agent: str) -> None:
        for claim in self._held.get(agent, {}).values():
            claim.delivered = True

    @operation("release")
    def release(self, agent: str, task: str | None) -> list[Claim]:
        """End one claim, or all of the agent's. A claim under which work was delivered is done, and can't be taken again."""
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
