"""Group commit: whatever is written while one transaction is on its way to disk shares the next."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from sqlalchemy import Connection

from fleetable.core import known_secrets
from fleetable.journal import leases
from fleetable.journal.store import Store

T = TypeVar("T")

LINGER_SECONDS = 0.004
CROWD = 32
"""A commit costs as much CPU as a call. So a few agents wait a moment for each other; one alone, or a crowd, doesn't."""

Sink = Callable[[Connection, list[Any]], None]
"""A sink writes all the rows that one batch has for it."""


@dataclass
class _Batch:
    rows: defaultdict[Sink, list[Any]] = field(default_factory=lambda: defaultdict(list))
    calls: list[Callable[[Connection], Any]] = field(default_factory=list)
    results: list[Any] = field(default_factory=list)
    done: asyncio.Event = field(default_factory=asyncio.Event)
    error: Exception | None = None
    waiters: int = 0


class Writer:
    """Everything that is put with no `await` in between commits together, or not at all."""

    def __init__(self, store: Store) -> None:
        known_secrets.remember_environment()
        self.store = store
        self.leases: dict[str, str] = {}
        """The holder of each lease, by its name. The table is replaced, never changed, since another thread reads it."""
        self._batch: _Batch | None = None
        self._draining: asyncio.Task[None] | None = None
        self._error: Exception | None = None
        self._thread = ThreadPoolExecutor(1, "journal")

    def put(self, sink: Sink, row: Any) -> None:
        (self._batch or self._open()).rows[sink].append(row)

    async def commit(self) -> None:
        """Wait until all that was put is on disk."""
        batch = self._open()
        batch.waiters += 1
        await batch.done.wait()
        if batch.error:
            raise batch.error

    async def call(self, function: Callable[[Connection], T]) -> T:
        """Run a function in the next transaction, after its rows."""
        batch = self._open()
        index = len(batch.calls)
        batch.calls.append(function)
        await self.commit()
        return batch.results[index]

    @asynccontextmanager
    async def leasing(self, names: list[str], holder: str) -> AsyncIterator[None]:
        """Hold these leases for a block. At its end, all that was put is on disk."""
        await self.call(lambda connection: leases.take(connection, names, holder))
        self.leases = self.leases | dict.fromkeys(names, holder)
        try:
            yield
        finally:
            await self.commit()
            self.leases = {name: own for name, own in self.leases.items() if name not in names}
            await self.call(lambda connection: leases.end(connection, names))

    async def close(self) -> None:
        try:
            await self.commit()
        finally:
            self._thread.shutdown()

    def _open(self) -> _Batch:
        if self._batch is None:
            self._batch = _Batch()
            self._draining = self._draining or asyncio.create_task(self._drain())
        return self._batch

    async def _drain(self) -> None:
        while batch := self._batch:
            self._batch = None
            # After one failure nothing more is written: a later row may depend on a lost one.
            if self._error is None:
                try:
                    write = partial(self.store.write, partial(self._write, batch))
                    await asyncio.get_running_loop().run_in_executor(self._thread, write)
                except Exception as error:
                    self._error = error
            batch.error = self._error
            batch.done.set()
            if 1 < batch.waiters < CROWD:
                await asyncio.sleep(LINGER_SECONDS)
        self._draining = None

    def _write(self, batch: _Batch, connection: Connection) -> None:
        if self.leases:
            leases.check(connection, self.leases)
        for sink, rows in batch.rows.items():
            sink(connection, known_secrets.scrub_rows(rows))
        batch.results = [call(connection) for call in batch.calls]
