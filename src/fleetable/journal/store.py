"""A study's journal, in whichever database holds it, and the locks that processes sharing it take."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self, TypeVar

from sqlalchemy import URL, Connection, create_engine, inspect
from sqlalchemy.exc import DBAPIError

from fleetable.core.errors import InputError
from fleetable.core.files import write_whole
from fleetable.journal import location, schema
from fleetable.journal.database import Database, Release
from fleetable.journal.migrations import migrate, read_format
from fleetable.journal.postgres import Postgres
from fleetable.journal.sqlite import Sqlite

T = TypeVar("T")
POLL_SECONDS = 0.02
RESTART_SECONDS = 30
"""How long replies are kept in memory for a server that went away."""


class Lock:
    def __init__(self, release: Release) -> None:
        self.release = release

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


class Store:
    def __init__(self, folder: Path, *, create: bool = True, url: URL | None = None) -> None:
        """Open the folder's journal, or the one at `url`. Without `create`, one that was never made reads as empty."""
        self.folder = folder
        self.url = url or location.wanted(folder)
        self._database: Database = Sqlite(self.url) if self.url.drivername == "sqlite" else Postgres(self.url)
        self._engine = self._database.engine
        self._writing: Connection | None = None
        """This connection is kept open, since a trip to the pool costs as much as a small commit."""
        self._write_mutex = threading.Lock()
        try:
            self._open(create, own=url is None)
        except BaseException:
            self.close()
            raise

    def _open(self, create: bool, *, own: bool) -> None:
        with self._explaining():
            self.exists = self._database.exists()
        if own and not self.exists:
            self._refuse_if_elsewhere()
        if not create and not self.exists:
            self._engine = create_engine("sqlite://")
            schema.metadata.create_all(self._engine)
            return
        if not (self.folder / ".gitignore").exists():
            write_whole(self.folder / ".gitignore", "*\n")
        if not self.exists or self._format() != schema.FORMAT:
            with self.lock("schema"):
                self._prepare()
        if own and create:
            location.remember(self.folder, self.url)

    def _refuse_if_elsewhere(self) -> None:
        before = location.present(self.folder)
        if before and location.shown(before) != location.shown(self.url):
            remedy = f"To take it along, run `fleetable copy {self.folder.parent} --to URL`."
            raise InputError(
                f"This study's journal is in {location.shown(before)}, and starting anew would pay again. {remedy}"
            )

    def _format(self) -> int | None:
        with self.connect() as connection:
            return read_format(connection) if inspect(connection).has_table("formats") else None

    def _prepare(self) -> None:
        version = self._format()
        if version is None:
            with self.connect() as connection:
                self._database.prepare(connection)
                schema.metadata.create_all(connection)
                connection.execute(schema.formats.insert(), {"version": schema.FORMAT})
        if version and version > schema.FORMAT:
            problem = f"a newer fleetable wrote this journal (format {version}). Upgrade fleetable."
            raise InputError(problem, location.shown(self.url))
        if version and version < schema.FORMAT:
            self.write(migrate)

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        """Open a transaction. Reading blocks nobody."""
        with self._explaining(), self._engine.begin() as connection:
            yield connection

    def write(self, function: Callable[[Connection], T]) -> T:
        """Run a function in a transaction that is the only one writing. It runs again if the server restarts."""
        deadline = time.monotonic() + RESTART_SECONDS
        with self._explaining(), self._write_mutex:
            while True:
                committing = False
                try:
                    self._writing = self._writing or self._engine.connect()
                    with self._writing.begin():
                        self._database.begin_writing(self._writing)
                        result = function(self._writing)
                        committing = True
                    return result
                except DBAPIError as error:  # a commit that was cut short may have held, and must not count twice
                    if committing or not self._database.is_away(error) or time.monotonic() > deadline:
                        raise
                time.sleep(10 * POLL_SECONDS)

    def try_lock(self, name: str) -> Lock | None:
        if self._engine is not self._database.engine:  # The journal was never made, so nobody shares it.
            return Lock(lambda: None)
        with self._explaining():
            release = self._database.try_lock(name)
        return Lock(release) if release else None

    def lock(self, name: str) -> Lock:
        """Wait for a lock, and take it."""
        while not (lock := self.try_lock(name)):
            time.sleep(POLL_SECONDS)
        return lock

    def is_locked(self, name: str) -> bool:
        if lock := self.try_lock(name):
            lock.release()
        return not lock

    def close(self) -> None:
        if self._writing:
            self._writing.close()
        self._engine.dispose()
        self._database.close()

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except DBAPIError as error:
            raise self._database.explain(error) from error
