"""One batch, from its submission until its replies are in the journal and its cost is settled."""

import asyncio
import time
from functools import partial

import msgspec
from sqlalchemy import Connection

from fleetable.core.errors import Stopped
from fleetable.core.setting_names import setting_name
from fleetable.journal import batches
from fleetable.journal.batches import Batch, Entry
from fleetable.journal.budget import Cost
from fleetable.journal.ledger import Ledger
from fleetable.journal.writer import Writer
from fleetable.models.batches.api import BatchApi, Json, Payloads, TooLarge
from fleetable.models.batches.calls import Answer, SubmitAgain
from fleetable.models.calls import Reply
from fleetable.models.failures import MALFORMED, Failure, from_malformed
from fleetable.models.prices import Tariff

FIRST_POLL_SECONDS = 1.0
LONGEST_POLL_SECONDS = 60
MAX_FAILED_POLLS = 20
_COMMIT_EVERY = 500
_TRANSIENT = ("busy", "failed", "garbled", "unreachable")

Problems = dict[str, Exception]
"""Why each call that has no reply has none, by its id."""


class Follower:
    def __init__(self, api: BatchApi, writer: Writer, ledger: Ledger, batch: Batch, entries: list[Entry]) -> None:
        self._api = api
        self._writer = writer
        self._ledger = ledger
        self._batch = batch
        self._tariff = msgspec.convert(batch.tariff, Tariff | None)
        self.entries = {entry.id: entry for entry in entries}
        self.refusal: Exception | None = None
        """Why the submission failed, if it did."""

    async def submit(self, payloads: Payloads) -> None:
        """Record the batch, and then submit it. After a crash in between, `follow` looks for it at the vendor."""

        def begin(connection: Connection) -> None:
            if not self._ledger.is_capped:  # A later run may have a cap.
                self._ledger.hold_in(connection, self._batch.held)
            batches.put_manifest(connection, self._batch.name, list(self.entries.values()))
            batches.put_batch(connection, self._batch)

        await self._writer.call(begin)
        try:
            self._batch.id = await self._api.submit(self._batch.name, payloads)
        except Failure as failure:
            self.refusal = failure
        except MALFORMED as error:
            self.refusal = from_malformed(error)
        else:
            await self._save()

    async def follow(self) -> Problems:
        """Wait for the batch to end, and collect it. If this raises, the batch stays open for a later run."""
        refusal = self.refusal
        if isinstance(refusal, Failure) and not (refusal.maybe_billed or (refusal.status or 0) >= 500):
            return await self._close_unrun(refusal)
        pause, failures = FIRST_POLL_SECONDS, 0
        while True:
            await self._sleep(pause)
            pause = min(LONGEST_POLL_SECONDS, pause * 1.5)
            try:
                problems = await self._poll()
            except Failure as failure:
                failures += 1
                if failure.status == 404 and self._batch.id:
                    return await self._missing(failure)
                if failure.kind not in _TRANSIENT or failures > MAX_FAILED_POLLS:
                    raise self._out_of_reach(failure.detail) from None
                pause = max(pause, min(failure.retry_after or 0, LONGEST_POLL_SECONDS))
            except MALFORMED as error:
                raise self._out_of_reach(from_malformed(error).detail) from None
            else:
                if problems is not None:
                    return problems
                failures = 0

    async def _poll(self) -> Problems | None:
        """Collect the batch if it has ended. One whose id never came is first looked for in the account."""
        batch = self._batch
        if batch.id is None:
            with self._writer.store.connect() as connection:
                taken = {other.id for other in batches.read_batches(connection)}.union(batch.not_ours)
            found = [id for id in await self._api.find(batch.name, batch.calls, batch.started) if id not in taken]
            if not found:
                return await self._close_unrun(self.refusal or SubmitAgain())
            batch.id = found[0]
            await self._save()
        ended = await self._api.ended(batch.id)
        return None if ended is None else await self._collect(ended)

    async def _collect(self, ended: Json) -> Problems | None:
        """Store an ended batch's replies and settle it, unless its results show that it is someone else's."""
        unseen, problems, cost, strangers = dict(self.entries), {}, Cost(), 0
        async for id, result in self._api.results(ended, list(self.entries)):
            entry = unseen.pop(id, None)
            if entry is None:
                strangers += 1
                continue
            reply = result if isinstance(result, Exception) else self._read(result)
            if isinstance(reply, Exception):
                problems[id] = reply
            else:
                batches.put_reply(self._writer, id, Answer(reply, entry.limit))
            cost = cost.plus(_cost_of(reply, entry))
            if len(unseen) % _COMMIT_EVERY == 0:
                await self._writer.commit()
        if strangers and len(unseen) == len(self.entries):
            self._batch.not_ours.append(str(self._batch.id))
            self._batch.id = None
            await self._save()
            return None
        fate = self._api.fate_of_the_rest(ended)
        for entry in unseen.values():
            cost = cost.plus(_cost_of(fate, entry))
        await self._close(cost)
        return problems | dict.fromkeys(unseen, self._blaming_no_call(fate))

    def _read(self, body: Json) -> Reply | Failure:
        reader = self._api.transport.codec.reader()
        try:
            reader.read_whole(body)
            reply = reader.reply()
        except Failure as failure:
            return failure.with_traceback(None)
        except MALFORMED as error:
            return from_malformed(error)
        reply.usd = self._tariff.cost(reply.usage, reply.hour_cache_write) if self._tariff and reply.usage else None
        return reply

    async def _close_unrun(self, reason: Exception) -> Problems:
        await self._close(Cost())
        return dict.fromkeys(self.entries, self._blaming_no_call(reason))

    def _blaming_no_call(self, reason: Exception) -> Exception:
        """A refusal of a whole batch is no fault of any one call, so it must lose no trial."""
        if not isinstance(reason, Failure) or reason.kind not in ("rejected", "refused", "overflow"):
            return reason
        if reason.status == 413:
            return TooLarge(reason.detail)
        return Stopped(
            f"{self._batch.model}: the batch was refused. {reason.detail}\n"
            f"Correct that, or remove {setting_name('model.batch')}. No trial was lost."
        )

    async def _missing(self, failure: Failure) -> Problems:
        """Another account's key finds no batch either, so the first time the batch is not given up."""
        if self._batch.was_missing:
            await self._close(self._batch.held)
            return dict.fromkeys(self.entries, SubmitAgain())
        self._batch.was_missing = True
        await self._save()
        raise Stopped(
            f"{self._batch.model}: the batch {self._batch.id} is not found. {failure.detail}\nUse the key that submitted it. "
            "If it is still not found, the same command charges it in full and submits its calls again."
        )

    def _out_of_reach(self, detail: str) -> Stopped:
        return Stopped(
            f"{self._batch.model}: a batch can't be read. {detail}\nFix that, and the same command picks it up."
        )

    async def _sleep(self, seconds: float) -> None:
        """A run that has stopped doesn't wait for a batch. The next run picks it up."""
        until = time.monotonic() + seconds
        while (left := until - time.monotonic()) > 0:
            await asyncio.sleep(min(left, 1))
            self._ledger.check()

    async def _save(self) -> None:
        await self._writer.call(partial(self._update, None))

    async def _close(self, cost: Cost) -> None:
        await self._writer.call(partial(self._update, cost))
        self._ledger.count(cost)

    def _update(self, final_cost: Cost | None, connection: Connection) -> None:
        """Another process may follow the same batch, so it is settled only if it is still open."""
        stored = batches.read_batch(connection, self._batch.name)
        if stored.is_collected:
            return
        self._batch.holder = stored.holder
        if final_cost is not None:
            self._ledger.settle_in(connection, stored.holder, stored.held, final_cost)
            self._batch.is_collected = True
        batches.put_batch(connection, self._batch)


def _cost_of(result: Reply | Exception, entry: Entry) -> Cost:
    if isinstance(result, Reply):
        return Cost(result.usage.total, result.usd) if result.usage else entry.worst
    return entry.worst if isinstance(result, Failure) and result.maybe_billed else Cost()
