"""A channel's caps hold for a calendar month, and a task's for good. The journal's ledger enforces both."""

import time
from collections.abc import Iterator

from sqlalchemy import Connection

from fleetable.agent.settings import Limits
from fleetable.journal.budget import UNLIMITED, Budget, Cost
from fleetable.journal.ledger import charged, in_flight
from fleetable.journal.marks import put_marks, read_marks
from fleetable.journal.store import Store
from fleetable.report.numbers import money

ALERTS = (0.75, 0.95)


def month() -> str:
    return time.strftime("%Y-%m", time.gmtime())


def cost_in_words(cost: Cost) -> str:
    return f"{cost.tokens:,} tokens" + ("" if cost.usd is None else f", {money(cost.usd)}")


class SpendingCaps:
    def __init__(self, store: Store, limits: Limits, *, monthly: bool) -> None:
        self._store = store
        self._monthly = monthly
        self._caps = Budget.of(limits)

    def budget(self) -> Budget:
        """Give the period's caps as a scope of all that the journal has been charged."""
        start, _ = self._read()
        return UNLIMITED.scope(self._caps, since=start)

    def left(self) -> Budget:
        start, now = self._read()
        return self._caps.minus(now.minus(start))

    def new_alerts(self) -> Iterator[tuple[str, str]]:
        """Yield the id and text of each alert that is due. An alert counts as given once the caller has taken it."""
        if not self._monthly:
            return
        rest = self.left()
        for key, cap, left in (("tokens", self._caps.tokens, rest.tokens), ("usd", self._caps.usd, rest.usd)):
            if cap is None or left is None:
                continue
            for share in ALERTS:
                if cap - left < share * cap:
                    continue
                with self._store.connect() as connection:
                    given = read_marks(connection, "alerts")
                id = f"alert {month()} {key} {cap} {share}"
                if id not in given:
                    whole = money(cap) if key == "usd" else f"{cap:,} tokens"
                    yield id, f"This channel has used {share:.0%} of its {whole} for {month()}."
                    self._mark("alerts", id, True)

    def _read(self) -> tuple[Cost, Cost]:
        """Return what had been charged when the period began, and what is charged now."""
        with self._store.connect() as connection:
            now = self._used(connection)
            if not self._monthly:
                return Cost(), now
            if start := read_marks(connection, "months").get(month()):
                return Cost(*start), now
        self._mark("months", month(), now)
        return now, now

    def _used(self, connection: Connection) -> Cost:
        """Leave out what is only reserved for calls in flight, which is far more than they will cost."""
        held = in_flight(self._store, connection)
        return charged(connection).plus(Cost(-held.tokens, -(held.usd or 0)))

    def _mark(self, kind: str, key: str, value: object) -> None:
        self._store.write(lambda connection: put_marks(connection, kind, {key: value}))
