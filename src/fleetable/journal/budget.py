"""Costs, and the budgets that cap them."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol, TypeVar

Amount = TypeVar("Amount", int, float)

NANOS = 1_000_000_000
"""Money is summed in billionths of a dollar, so that the order of calls can't change a total."""


class Cost(NamedTuple):
    """Tokens and money. `usd` is None when a price is unknown."""

    tokens: int = 0
    usd: float | None = 0.0

    @property
    def nanos(self) -> int:
        return round((self.usd or 0) * NANOS)

    def plus(self, other: "Cost") -> "Cost":
        return Cost(self.tokens + other.tokens, None if self.usd is None or other.usd is None else self.usd + other.usd)

    def minus(self, other: "Cost") -> "Cost":
        return Cost(self.tokens - other.tokens, None if self.usd is None else (self.nanos - other.nanos) / NANOS)


class HasCaps(Protocol):
    """Settings that name a budget, such as a study's `limits`."""

    @property
    def usd(self) -> float | None: ...

    @property
    def tokens(self) -> int | None: ...


@dataclass(frozen=True, kw_only=True)
class Budget:
    """Caps on all that one journal is charged, over all its runs. None means that there is no cap."""

    usd: float | None = None
    tokens: int | None = None

    @classmethod
    def of(cls, limits: HasCaps) -> "Budget":
        return cls(usd=limits.usd, tokens=limits.tokens)

    def scope(self, caps: HasCaps, since: Cost = Cost()) -> "Budget":
        """Give a smaller budget, for work that may spend `caps` on top of `since`. It never passes this one."""
        return Budget(
            usd=_narrowed(self.usd, caps.usd, since.usd or 0), tokens=_narrowed(self.tokens, caps.tokens, since.tokens)
        )

    def minus(self, cost: Cost) -> "Budget":
        """Give what is left of this budget once `cost` is spent or set aside."""
        return Budget(
            usd=None if self.usd is None else max(0, self.usd - (cost.usd or 0)),
            tokens=None if self.tokens is None else max(0, self.tokens - cost.tokens),
        )

    def exceeded_by(self, tokens: int, nanos: int) -> Literal["usd", "tokens"] | None:
        """Name the cap that this total would pass, if there is one."""
        if self.usd is not None and nanos > self.usd * NANOS + 0.5:  # `round` would fail on a huge cap
            return "usd"
        if self.tokens is not None and tokens > self.tokens:
            return "tokens"
        return None


UNLIMITED = Budget()


def _narrowed(outer: Amount | None, inner: Amount | None, spent: Amount) -> Amount | None:
    if inner is None:
        return outer
    return spent + inner if outer is None else min(outer, spent + inner)
