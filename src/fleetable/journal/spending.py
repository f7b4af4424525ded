"""The ledger as people read it: what was spent, apart from what is only reserved."""

from collections import Counter
from typing import NamedTuple

from sqlalchemy import Connection

from fleetable.journal.batches import Batch, read_batches
from fleetable.journal.browse import read_runs
from fleetable.journal.budget import NANOS, Cost
from fleetable.journal.ledger import STOP, is_alive
from fleetable.journal.marks import read_marks
from fleetable.journal.store import Store


class Spending(NamedTuple):
    """`spent` and `reserved` together count against the caps."""

    spent: Cost
    reserved: Cost
    """The worst case of the calls that are in flight, or that wait in a batch."""
    unconfirmed: Cost
    """The part of `spent` that was in flight when a run died. It may have been billed, so it stays charged in full."""
    batches: list[Batch]
    """The batches whose replies have not been collected."""
    stopped: str | None
    """Why the latest run stopped early, if it did."""


def read_spending(store: Store, connection: Connection) -> Spending:
    runs = read_runs(connection)
    batches = [batch for batch in read_batches(connection) if not batch.is_collected]
    reserved: Counter[str] = Counter()
    unconfirmed: Counter[str] = Counter()
    for run in runs:
        held = Counter(tokens=run.held_tokens, nanos=run.held_nanos)
        if held.total() and not is_alive(store, run.id):  # A batch outlives its run, and no other call does.
            own = [batch.held for batch in batches if batch.holder == run.id]
            in_batches = Counter(tokens=sum(cost.tokens for cost in own), nanos=sum(cost.nanos for cost in own))
            unconfirmed += held - in_batches
            held &= in_batches
        reserved += held
    spent = unconfirmed + Counter(
        tokens=sum(run.spent_tokens for run in runs), nanos=sum(run.spent_nanos for run in runs)
    )
    is_unpriced = any(run.unpriced_calls for run in runs) and not spent["nanos"]
    stop = read_marks(connection, STOP).get("latest")
    return Spending(
        spent=Cost(spent["tokens"], None if is_unpriced else spent["nanos"] / NANOS),
        reserved=_cost(reserved),
        unconfirmed=_cost(unconfirmed),
        batches=batches,
        stopped=stop["reason"] if stop and runs and runs[0].started <= stop["time"] else None,
    )


def _cost(amounts: Counter[str]) -> Cost:
    """Tokens that were reserved for no money have no known price, or are free."""
    return Cost(amounts["tokens"], amounts["nanos"] / NANOS if amounts["nanos"] or not amounts["tokens"] else None)
