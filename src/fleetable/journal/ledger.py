"""The ledger, which holds one budget across all runs and processes that share a journal."""

import asyncio
import time
import uuid
from collections import deque
from functools import partial
from itertools import islice

from sqlalchemy import Connection, select

from fleetable.core.errors import BudgetSpent, Stopped
from fleetable.core.setting_names import setting_name
from fleetable.journal.budget import NANOS, UNLIMITED, Budget, Cost
from fleetable.journal.marks import queue_mark
from fleetable.journal.rows import direct, insert_new
from fleetable.journal.schema import runs
from fleetable.journal.store import Store
from fleetable.journal.writer import Writer

POLL_SECONDS = 0.2
_ADMIT_AT_ONCE = 512
STOP = "run stopped"
"""This kind of mark says when and why a run last stopped early."""

Choices = tuple[Cost, ...]
"""The reservations that would do for one call, with the preferred one first."""

_COUNTERS = ("spent_tokens", "spent_nanos", "held_tokens", "held_nanos", "unpriced_calls")
_ADD = f"UPDATE runs SET {', '.join(f'{name} = {name} + ?' for name in _COUNTERS)} WHERE id = ?"
_CHARGED = "SELECT sum(spent_tokens + held_tokens), sum(spent_nanos + held_nanos), sum(unpriced_calls) FROM runs"


def charged(connection: Connection) -> Cost:
    """Sum all that counts against the caps, with the reservations of runs that died."""
    tokens, nanos, unpriced = (int(total or 0) for total in direct(connection, _CHARGED)[0])
    return Cost(tokens, None if unpriced and not nanos else nanos / NANOS)


def is_alive(store: Store, run: str) -> bool:
    return store.is_locked(_lock_of(run))


def in_flight(store: Store, connection: Connection) -> Cost:
    """Sum what live runs have reserved for calls that are not yet settled."""
    holders = connection.execute(select(runs).where(runs.c.held_tokens > 0))
    live = [run for run in holders.all() if is_alive(store, run.id)]
    return Cost(sum(run.held_tokens for run in live), sum(run.held_nanos for run in live) / NANOS)


def settled_runs(store: Store, connection: Connection) -> list[str] | None:
    """List the ids of all runs so far, or give None if one is under way."""
    found = sorted(connection.scalars(select(runs.c.id)))
    return None if any(is_alive(store, run) for run in found) else found


def _lock_of(run: str) -> str:
    return f"run-{run}"


class Ledger:
    """Reserve the worst case before a call, and settle after it.

    A reservation is granted inside a transaction, so the caps hold across processes and crashes.
    """

    def __init__(self, writer: Writer, budget: Budget) -> None:
        self.budget = budget
        self.spent = Cost()
        self._writer = writer
        self.is_capped = budget != UNLIMITED
        self.id = uuid.uuid4().hex
        self._alive = writer.store.lock(_lock_of(self.id))
        self._waiting: deque[tuple[Choices, asyncio.Future[Cost]]] = deque()
        self._granting: asyncio.Task[None] | None = None
        self._settled = asyncio.Event()
        self.stopped: Exception | None = None
        writer.put(insert_new(runs), (self.id, time.time(), 0, 0, 0, 0, 0))

    async def reserve(self, worst: Cost, *smaller: Cost) -> Cost:
        """Wait until the worst case fits, and give what was reserved.

        If it never will, the first of the `smaller` ones that fits stands in for it. If none does, raise `Stopped`.
        """
        self.check()
        if not self.is_capped:
            return worst
        granted = asyncio.get_running_loop().create_future()
        self._waiting.append(((worst, *smaller), granted))
        self._granting = self._granting or asyncio.create_task(self._grant())
        return await granted

    def settle(self, worst: Cost, actual: Cost) -> None:
        """Replace a reservation with what the call really cost."""
        held = (-worst.tokens, -worst.nanos) if self.is_capped else (0, 0)
        self._writer.put(self._add, (actual.tokens, actual.nanos, *held, actual.usd is None))
        self.count(actual)

    def count(self, actual: Cost) -> None:
        """Add a settled cost to this run's running total, and let waiters try again."""
        self.spent = self.spent.plus(actual)
        self._settled.set()

    def hold_in(self, connection: Connection, worst: Cost) -> None:
        """Reserve, whatever the caps say, for work that is already under way."""
        self._add(connection, [(0, 0, worst.tokens, worst.nanos, 0)])

    def settle_in(self, connection: Connection, holder: str, worst: Cost, actual: Cost) -> None:
        """Settle, inside a transaction, a reservation that any run holds. A batch can outlive its run."""
        direct(connection, _ADD, (0, 0, -worst.tokens, -worst.nanos, 0, holder))
        self._add(connection, [(actual.tokens, actual.nanos, 0, 0, int(actual.usd is None))])

    def check(self) -> None:
        """Raise the reason for which the run has stopped, if it has."""
        if self.stopped:
            raise self.stopped

    def stop(self, reason: Exception) -> None:
        """Refuse all further calls. Those in flight finish, and are recorded."""
        self.stopped = self.stopped or reason
        self._settled.set()

    async def close(self) -> None:
        if self.stopped:
            queue_mark(self._writer, STOP, "latest", {"time": time.time(), "reason": str(self.stopped)})
        self.stop(Stopped("The run is over."))
        if self._granting:
            await self._granting

    def leave(self) -> None:
        """End this run, once all is on disk. What it still holds then counts as spent."""
        self._alive.release()

    def _add(self, connection: Connection, changes: list[tuple[int, ...]]) -> None:
        """Add changes to this run's row. Each change has an amount for each counter."""
        direct(connection, _ADD, (*map(sum, zip(*changes, strict=True)), self.id))

    async def _grant(self) -> None:
        """Serve waiters in order, so that a run cut short by its budget is still a fair sample."""
        try:
            while self._waiting and not self.stopped:
                await self._grant_some()
        except Exception as error:
            self.stop(error)
        if self.stopped:
            self._refuse(self.stopped)
        self._granting = None

    def _refuse(self, reason: Exception) -> None:
        while self._waiting:
            if not (granted := self._waiting.popleft()[1]).done():
                granted.set_exception(reason)

    async def _grant_some(self) -> None:
        self._settled.clear()
        requests = [choices for choices, _ in islice(self._waiting, _ADMIT_AT_ONCE)]
        admitted = await self._writer.call(partial(self._admit, requests))
        if isinstance(admitted, Stopped):
            self._refuse(admitted)
            return
        for worst in admitted:
            _, granted = self._waiting.popleft()
            if granted.cancelled():
                self.settle(worst, Cost())
            else:
                granted.set_result(worst)
        if len(admitted) < len(requests):
            waiting = asyncio.ensure_future(self._settled.wait())
            await asyncio.wait([waiting], timeout=POLL_SECONDS)  # another process's settling sends no signal
            waiting.cancel()

    def _admit(self, requests: list[Choices], connection: Connection) -> list[Cost] | Stopped:
        """Give the reservations that fit, or say why none ever will. Raising would undo the rest of the transaction."""
        used = charged(connection)
        tokens, nanos = used.tokens, used.nanos
        grants = []
        for preferred, *_ in requests:
            tokens, nanos = tokens + preferred.tokens, nanos + preferred.nanos
            if self.budget.exceeded_by(tokens, nanos):
                break
            grants.append(preferred)
        if not grants and not in_flight(self._writer.store, connection).tokens:
            grants = [choice for choice in requests[0] if not self._cap_passed(used, choice)][:1]
            if not grants:
                return self._explain(self._cap_passed(used, requests[0][-1]), used, requests[0][-1])
        if grants:
            self._add(connection, [(0, 0, grant.tokens, grant.nanos, 0) for grant in grants])
        return grants

    def _cap_passed(self, used: Cost, request: Cost) -> str | None:
        return self.budget.exceeded_by(used.tokens + request.tokens, used.nanos + request.nanos)

    def _explain(self, cap: str | None, used: Cost, request: Cost) -> Stopped:
        if cap == "usd":
            state = f"${used.nanos / NANOS:.4g} of ${self.budget.usd:g} is charged, and the next call could cost ${request.usd:.4g}"
        else:
            state = f"{used.tokens:,} of {self.budget.tokens:,} tokens are charged, and the next call could use {request.tokens:,}"
        name = setting_name(f"limits.{cap}")
        return BudgetSpent(f"The budget is spent: {state}. Raise {name}, and the same command goes on.")
