"""Gathers the calls to one model into batches, and gives each caller its own result."""

import asyncio
import contextvars
import logging
import time
import uuid
from collections.abc import Coroutine, Iterable
from itertools import accumulate, islice, takewhile
from typing import Any

import msgspec
from sqlalchemy import Connection

from fleetable.core.errors import Stopped
from fleetable.core.hashing import digest
from fleetable.core.interrupt import InFlight
from fleetable.journal import batches
from fleetable.journal.batches import Batch, Entry
from fleetable.journal.budget import Cost
from fleetable.journal.ledger import Ledger, is_alive
from fleetable.journal.writer import Writer
from fleetable.models.batches.api import BatchApi, TooLarge
from fleetable.models.batches.calls import Answer, Call, SubmitAgain
from fleetable.models.batches.follower import Follower, Problems
from fleetable.models.batches.waiting import WAITER
from fleetable.models.failures import Failure
from fleetable.models.transports.direct import Transport

log = logging.getLogger(__name__)

QUIET_SECONDS = 0.25
"""A batch goes once no call has joined it for this long, and no other work is under way."""
PATIENCE_SECONDS = 60
"""It goes after this long with no new call, even if some trial is still at work."""
MAX_BYTES = 32_000_000
"""A batch is built in memory, so it is smaller than most vendors allow."""
FIRST_BACKOFF = 2.0
LONGEST_BACKOFF = 300


def route_of(transport: Transport) -> str:
    """Calls can share a batch if they have one server, model and account."""
    model = transport.model
    return digest(
        transport.base_url, transport.protocol, model.model_id, model.api_key_env, model.plain().get("headers")
    )


class Batcher:
    def __init__(self, api: BatchApi, writer: Writer, ledger: Ledger) -> None:
        self._api = api
        self._writer = writer
        self._ledger = ledger
        self._route = route_of(api.transport)
        self._context = contextvars.copy_context()
        self._max_calls = api.MAX_CALLS
        self._max_bytes = min(MAX_BYTES, api.MAX_BYTES)
        self._one_at_a_time = False
        self._backoff = FIRST_BACKOFF

        self._queue: dict[str, Call] = {}
        self._queued_bytes = 0
        self._last_arrival = 0.0
        self._waiter = WAITER.get()
        self._has_room = asyncio.Event()
        self._submitter: asyncio.Task[None] | None = None
        self._followers: dict[str, asyncio.Task[None]] = {}

        self._coming: dict[str, asyncio.Future[bool]] = {}
        """The calls that are queued, or in an open batch."""
        self._answered: set[str] = set()
        """The calls whose replies are in the journal."""
        self._problems: Problems = {}

    async def open(self) -> None:
        await self._pick_up()
        with self._writer.store.connect() as connection:
            self._answered = batches.answered_calls(connection)

    async def close(self) -> None:
        """Stop waiting. The batches go on at the vendor, and the next run picks them up."""
        tasks = [task for task in (self._submitter, *self._followers.values()) if task]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def complete(self, call: Call, *, may_leave: bool) -> Answer:
        """Give a call's reply. It joins a batch only if no run has put it in one yet.

        The caller must record its step with no `await` before that, since the batch's copy of the reply is deleted.
        """
        id = call.entry.id
        while not self._knows(id) and self._is_full:
            self._has_room.clear()
            await self._has_room.wait()
        if not self._knows(id):
            self._ledger.check()
            self._enqueue(call)
        if id in self._coming:
            await WAITER.get().wait(self._coming[id], may_leave=may_leave)
        if id in self._problems:
            raise self._problems.pop(id).with_traceback(None)  # Thousands of calls may share it.
        self._answered.discard(id)
        stored = batches.take_reply(self._writer, id)
        if stored is None:
            raise SubmitAgain
        return msgspec.json.decode(stored, type=Answer)

    def _knows(self, id: str) -> bool:
        return id in self._coming or id in self._answered or id in self._problems

    @property
    def _is_full(self) -> bool:
        return len(self._queue) >= self._max_calls or self._queued_bytes >= self._max_bytes

    def _enqueue(self, call: Call) -> None:
        self._queue[call.entry.id] = call
        self._queued_bytes += call.size
        self._coming[call.entry.id] = asyncio.Future()
        self._last_arrival = time.monotonic()
        self._waiter = WAITER.get()
        self._submitter = self._submitter or self._start(self._submit_all())

    def _dequeue(self, ids: Iterable[str]) -> None:
        for id in ids:
            if call := self._queue.pop(id, None):
                self._queued_bytes -= call.size
        self._has_room.set()

    def _resolve(self, ids: Iterable[str], problems: Problems) -> None:
        for id in ids:
            if id in problems:
                self._problems[id] = problems[id]
            else:
                self._answered.add(id)
            if coming := self._coming.pop(id, None):
                coming.set_result(id not in problems)

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """The work belongs to no one trial, so it doesn't take the context of the call that happened to start it."""
        return asyncio.create_task(work, context=self._context.copy())

    async def _submit_all(self) -> None:
        try:
            while self._queue:
                await self._gather()
                await self._pick_up()
                if self._queue:
                    await self._submit(self._next_calls())
        except Exception as error:
            queued = list(self._queue)
            self._dequeue(queued)
            self._resolve(queued, dict.fromkeys(queued, error))
        finally:
            self._submitter = None

    async def _gather(self) -> None:
        """Wait until the calls that are ready have all come."""
        quiet_since = self._last_arrival
        while not self._is_full:
            await asyncio.sleep(QUIET_SECONDS / 2)
            self._ledger.check()
            now = time.monotonic()
            if self._waiter.expects_more_calls() and now - self._last_arrival < PATIENCE_SECONDS:
                quiet_since = now
            if now - max(quiet_since, self._last_arrival) >= QUIET_SECONDS:
                break
        while self._one_at_a_time and self._followers:
            await asyncio.wait(self._followers.values())

    def _next_calls(self) -> list[Call]:
        """Take calls from the head of the queue, as far as one batch holds them. A batch has one tariff."""
        first = next(iter(self._queue.values()))
        alike = list(islice((call for call in self._queue.values() if call.tariff == first.tariff), self._max_calls))
        fitting = takewhile(lambda size: size <= self._max_bytes, accumulate(call.size for call in alike))
        return alike[: max(1, len(list(fitting)))]

    async def _submit(self, calls: list[Call]) -> None:
        """Submit as many of these calls, from the first on, as the budget has room for."""
        totals = list(accumulate((call.entry.worst for call in calls), Cost.plus))
        held = await self._ledger.reserve(*reversed(totals))
        calls = calls[: totals.index(held) + 1]
        batch = Batch(
            name=batches.PREFIX + uuid.uuid4().hex,
            route=self._route,
            model=self._api.transport.model.name,
            calls=len(calls),
            started=time.time(),
            held=held,
            holder=self._ledger.id,
            tariff=msgspec.to_builtins(calls[0].tariff),
        )
        follower = Follower(self._api, self._writer, self._ledger, batch, [call.entry for call in calls])
        has_begun = False
        try:
            async with InFlight():
                has_begun = True
                await follower.submit([(call.entry.id, call.payload) for call in calls])
        finally:
            if not has_begun:
                self._ledger.settle(held, Cost())
        self._follow(batch, follower)
        if follower.refusal is None:
            log.info("Submitted %s to %s as %s. It may take up to a day.", _count(batch), batch.model, batch.id)
            self._backoff = FIRST_BACKOFF
        elif isinstance(follower.refusal, Failure) and follower.refusal.kind in ("busy", "failed"):
            await asyncio.sleep(min(LONGEST_BACKOFF, max(self._backoff, follower.refusal.retry_after or 0)))
            self._backoff *= 2

    async def _pick_up(self) -> None:
        """Follow the open batches that other runs submitted, and take over what the dead ones had reserved."""

        def find(connection: Connection) -> list[tuple[Batch, list[Entry]]]:
            found = []
            for batch in batches.read_batches(connection):
                if (
                    batch.is_collected
                    or batch.route != self._route
                    or batch.holder == self._ledger.id
                    or batch.name in followed
                ):
                    continue
                if not is_alive(self._writer.store, batch.holder):
                    self._ledger.settle_in(connection, batch.holder, batch.held, Cost())
                    self._ledger.hold_in(connection, batch.held)
                    batch.holder = self._ledger.id
                    batches.put_batch(connection, batch)
                elif batch.id is None:  # It is being submitted just now.
                    continue
                found.append((batch, batches.read_manifest(connection, batch.name)))
            return found

        followed = set(self._followers)
        for batch, entries in await self._writer.call(find):
            log.info("Picking up a batch of %s to %s.", _count(batch), batch.model)
            self._follow(batch, Follower(self._api, self._writer, self._ledger, batch, entries))

    def _follow(self, batch: Batch, follower: Follower) -> None:
        async def follow() -> None:
            try:
                problems = await follower.follow()
            except Exception as error:  # The batch is still open, so its calls must not be submitted again.
                self._ledger.stop(error)
                problems = dict.fromkeys(follower.entries, error)
            del self._followers[batch.name]
            self._resolve(follower.entries, self._after_a_full_queue(follower, problems))

        self._dequeue(follower.entries)
        for id in follower.entries:
            self._coming.setdefault(id, asyncio.Future())
        self._followers[batch.name] = self._start(follow())

    def _after_a_full_queue(self, follower: Follower, problems: Problems) -> Problems:
        """An account may have only so much waiting. So batches take turns, and one that is too large alone is halved."""
        problem = next(iter(problems.values()), None)
        is_told_to_wait = isinstance(problem, Failure) and problem is follower.refusal and problem.kind == "busy"
        if not (isinstance(problem, TooLarge) or (is_told_to_wait and self._followers)):
            return problems
        self._one_at_a_time = True
        if not self._followers:
            if len(follower.entries) == 1:
                remedy = "Wait for the account's other batches to end, and the same command goes on."
                return dict.fromkeys(problems, Stopped(f"The vendor has no room for a batch: {problem}\n{remedy}"))
            self._max_calls = len(follower.entries) // 2
        return dict.fromkeys(problems, SubmitAgain())


def _count(batch: Batch) -> str:
    return "1 call" if batch.calls == 1 else f"{batch.calls:,} calls"
