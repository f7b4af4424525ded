"""Group commit: whatever is written while one transaction is on its way to disk shares the next."""

import asyncio
import time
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
COMPANY_SECONDS = 0.2
"""An agent counts as alone once no commit has had several waiters for this long."""

Sink = Callable[[Connection, list[Any]], None]
"""A sink writes all the rows that one commit has for it."""


@dataclass
class Commit:
    """One transaction: what it is to write, and who waits for it."""

    rows: defaultdict[Sink, list[Any]] = field(default_factory=lambda: defaultdict(list))
    calls: list[Callable[[Connection], Any]] = field(default_factory=list)
    results: list[Any] = field(default_factory=list)
    done: asyncio.Event = field(default_factory=asyncio.Event)
    error: Exception | None = None
    waiters: int = 0

    async def wait(self) -> None:
        """Wait until it is on disk, and so all earlier ones too."""
        self.waiters += 1
        await self.done.wait()
        if self.error:
            raise self.error

    def end(self, error: Exception | None) -> None:
        self.error = error
        self.rows.clear()  # A trial keeps its latest commit.
        self.done.set()


class Writer:
    """Everything that is put with no `await` in between commits together, or not at all."""

    def __init__(self, store: Store) -> None:
        known_secrets.remember_environment()
        self.store = store
        self.leases: dict[str, str] = {}
        """The holder of each lease, by its name. The table is replaced, never changed, since another thread reads it."""
        self._next: Commit | None = None
        self._draining: asyncio.Task[None] | None = None
        self._error: Exception | None = None
        self._company_until = 0.0
        self._thread = ThreadPoolExecutor(1, "journal")

    def put(self, sink: Sink, row: Any) -> None:
        (self._next or self.next_commit()).rows[sink].append(row)

    def next_commit(self) -> Commit:
        """The commit that will hold what is put now."""
        if self._next is None:
            self._next = Commit()
            self._draining = self._draining or asyncio.create_task(self._drain())
        return self._next

    async def commit(self) -> None:
        """Wait until all that was put is on disk."""
        await self.next_commit().wait()

    async def call(self, function: Callable[[Connection], T]) -> T:
        """Run a function in the next transaction, after its rows."""
        commit = self.next_commit()
        index = len(commit.calls)
        commit.calls.append(function)
        await commit.wait()
        return commit.results[index]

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

    async def _drain(self) -> None:
        while commit := self._next:
            await asyncio.sleep(0)  # The tasks that are ready add their part first, as the ledger's does.
            if commit.waiters < CROWD and time.monotonic() < self._company_until:
                await asyncio.sleep(LINGER_SECONDS)
            self._next = None
            # After one failure nothing more is written: a later row may depend on a lost one.
            if self._error is None:
                try:
                    write = partial(self.store.write, partial(self._write, commit))
                    await asyncio.get_running_loop().run_in_executor(self._thread, write)
                except Exception as error:
                    self._error = error
            commit.end(self._error)
            if commit.waiters > 1:
                self._company_until = time.monotonic() + COMPANY_SECONDS
        self._draining = None

    def _write(self, commit: Commit, connection: Connection) -> None:
        if self.leases:
            leases.check(connection, self.leases)
        for sink, rows in commit.rows.items():
            sink(connection, known_secrets.scrub_rows(rows))
        commit.results = [call(connection) for call in commit.calls]
