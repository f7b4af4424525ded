"""The statements that each commit makes, which take a good part of a run's CPU. So they are plain SQL and tuples."""

import sqlite3
from collections.abc import Callable, Sequence
from functools import cache
from itertools import chain
from typing import Any

from sqlalchemy import Connection, Table
from sqlalchemy.exc import DBAPIError

from fleetable.journal.schema import AnyText

Insert = Callable[[Connection, Sequence[Sequence[Any]]], None]
_AT_ONCE = (64, 8, 4, 2, 1)
"""SQLite gives up the interpreter's lock for each statement. With few sizes, they all stay prepared."""


def direct(connection: Connection, sql: str, values: tuple[Any, ...] = ()) -> Sequence[Any]:
    """Run a statement that both databases read alike, with `?` for each value, and give its rows."""
    driver = connection.connection.dbapi_connection
    if not isinstance(driver, sqlite3.Connection):
        result = connection.exec_driver_sql(sql.replace("?", "%s"), values)
        return result.all() if result.returns_rows else ()
    try:  # SQLAlchemy's part of a statement costs several times SQLite's
        return driver.execute(sql, values).fetchall()
    except sqlite3.Error as error:
        raise DBAPIError(sql, None, error) from error


@cache
def upsert(table: Table) -> Insert:
    keys = ", ".join(f'"{column.name}"' for column in table.primary_key)
    changes = ", ".join(f'"{c.name}" = excluded."{c.name}"' for c in table.c if not c.primary_key)
    return _insert(table, f"({keys}) DO UPDATE SET {changes}")


@cache
def insert_new(table: Table) -> Insert:
    return _insert(table, "DO NOTHING")


def _insert(table: Table, on_conflict: str) -> Insert:
    def statement(mark: str, rows: int) -> str:
        values = ", ".join([f"({', '.join([mark] * len(table.c))})"] * rows)
        return f"INSERT INTO {table.name} VALUES {values} ON CONFLICT {on_conflict}"

    for_sqlite = {size: statement("?", size) for size in _AT_ONCE}
    for_postgres = statement("%s", 1)
    needs_escape = [isinstance(column.type, AnyText) for column in table.c]

    def escaped(row: Sequence[Any]) -> tuple[Any, ...]:
        cells = zip(row, needs_escape, strict=True)
        return tuple(AnyText.escape(value) if escape else value for value, escape in cells)

    def insert(connection: Connection, rows: Sequence[Sequence[Any]]) -> None:
        if rows and connection.dialect.name != "sqlite":
            connection.exec_driver_sql(for_postgres, [escaped(row) for row in rows])
            return
        start = 0
        for size, sql in for_sqlite.items():
            while len(rows) - start >= size:
                direct(connection, sql, tuple(chain.from_iterable(rows[start : start + size])))
                start += size

    return insert
