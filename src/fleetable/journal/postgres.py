"""The journal as a schema on a Postgres server, which many machines can reach."""

import threading
from contextlib import suppress

from sqlalchemy import URL, Connection, create_engine, text
from sqlalchemy.exc import DBAPIError

from fleetable.core.errors import FleetableError, Stopped
from fleetable.core.extras import require
from fleetable.core.hashing import digest
from fleetable.journal.database import Database, Release
from fleetable.journal.location import shown

STALLED_SECONDS = 30
"""The server ends a writer that stalls for this long inside a transaction, since all others wait for it."""


class Postgres(Database):
    def __init__(self, url: URL) -> None:
        require("psycopg", "postgres")
        self._url, self._schema = url, str(url.query["schema"])
        # Without the keepalives, a machine that vanishes would hold its locks for two hours.
        keepalives = "-ctcp_keepalives_idle=20 -ctcp_keepalives_interval=5"
        options = f"{url.query.get('options', '')} -csearch_path={self._schema} {keepalives}"
        self.engine = create_engine(
            url.set(drivername="postgresql+psycopg").difference_update_query(["schema", "options"]),
            connect_args={"options": options, "connect_timeout": 10, "client_encoding": "utf8"},
            pool_size=3,
            max_overflow=-1,
            pool_pre_ping=True,
        )
        self._session: Connection | None = None
        self._held: set[int] = set()
        self._mutex = threading.Lock()

    def exists(self) -> bool:
        with self.engine.connect() as connection:
            return connection.scalar(text("SELECT to_regclass('formats')")) is not None

    def prepare(self, connection: Connection) -> None:
        # A user may own a schema, and have no right to make one.
        if connection.scalar(text("SELECT current_schema()")) is None:
            connection.exec_driver_sql(f'CREATE SCHEMA "{self._schema}"')

    def begin_writing(self, connection: Connection) -> None:
        patience = f"set_config('idle_in_transaction_session_timeout', '{STALLED_SECONDS}s', true)"
        connection.exec_driver_sql(f"SELECT {patience}, pg_advisory_xact_lock({self._key('')})")

    def try_lock(self, name: str) -> Release | None:
        key = self._key(name)

        def release() -> None:
            with self._mutex, suppress(DBAPIError):  # a server that went away has freed it
                self._held.discard(key)
                self._call(f"pg_advisory_unlock({key})")

        with self._mutex:
            # The server would give one session the same lock twice.
            if key in self._held or not self._call(f"pg_try_advisory_lock({key})"):
                return None
            self._held.add(key)
        return release

    def explain(self, error: DBAPIError) -> FleetableError:
        cause = str(error.orig).strip().partition("\n")[0]
        remedy = "Put its password in PGPASSWORD" if "password" in cause else "Mend that"
        return Stopped(
            f"The journal {shown(self._url)} can't be used ({cause}). {remedy}, and the same command goes on."
        )

    def is_away(self, error: DBAPIError) -> bool:
        return error.connection_invalidated or (error.statement is None and not getattr(error.orig, "sqlstate", None))

    def close(self) -> None:
        if self._session:
            self._session.invalidate()
        super().close()

    def _call(self, call: str) -> bool:
        """Call a lock function in the session that holds our locks. A session that was lost is opened again."""
        if self._session:
            try:
                return bool(self._session.exec_driver_sql(f"SELECT {call}").scalar())
            except DBAPIError:
                self._session.invalidate()
        self._session = None
        self._session = self.engine.connect().execution_options(isolation_level="AUTOCOMMIT")
        # After a restart the locks are taken again. If another process was quicker, it has taken our leases too.
        for key in self._held:
            self._session.exec_driver_sql(f"SELECT pg_try_advisory_lock({key})")
        return bool(self._session.exec_driver_sql(f"SELECT {call}").scalar())

    def _key(self, name: str) -> int:
        return int(digest(self._schema, name)[:15], 16)
