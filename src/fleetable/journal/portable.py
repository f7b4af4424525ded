"""A journal as one SQLite file that can go to someone else, and the way back in.

Both ways copy row by row into a new database, so that nothing else in the file travels.
"""

import re
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Table, func, inspect, select

from fleetable.core import known_secrets
from fleetable.core.errors import InputError, Stopped, describe
from fleetable.journal import schema
from fleetable.journal.copying import copy_rows
from fleetable.journal.ledger import settled_runs
from fleetable.journal.store import Store

_LOCAL = (schema.formats, schema.grants, schema.leases)
"""Approvals and leases hold only where they were given."""
_TABLES = [table for table in schema.metadata.tables.values() if table not in _LOCAL]
_NAMES_OF_FILES = {schema.runs: ["id"], schema.trials: ["id", "arm"], schema.arms: ["id"]}
"""Locks, caches and workspaces are named after these columns."""
_PLAIN_NAME = re.compile(r"[\w~-]{1,100}")
"""A tilde marks a trial that was set aside."""


def write_portable(folder: Path, file: Path) -> int:
    """Write the folder's journal to a new file, with every known secret blanked. Gives the number of trials."""
    with closing(Store(folder, create=False)) as source, source.connect() as reading:
        if settled_runs(source, reading) is None:
            raise InputError("a run is under way. Export the study when it has ended.", folder.parent)
        with closing(_open(file)) as copy:
            return copy.write(lambda writing: copy_rows(reading, writing, _TABLES, _scrubbed))["trials"]


def read_portable(file: Path, folder: Path) -> int:
    """Copy an untrusted file's rows into the folder's new journal. Gives the number of trials."""
    _check_schema(file)
    try:
        source = _open(file)  # this migrates an older one
    except Stopped as error:
        raise InputError(f"its journal can't be opened. {error}") from None
    with closing(source), source.connect() as reading, closing(Store(folder)) as store:
        _check_columns(reading)

        def fill(writing: Connection) -> int:
            if writing.scalar(select(func.count()).select_from(schema.runs)):
                raise InputError("the store holds a journal already. Name another, as with ?schema=NAME.")
            return copy_rows(reading, writing, _TABLES, _checked)["trials"]

        return store.write(fill)


def _open(file: Path) -> Store:
    return Store(file.parent, url=URL.create("sqlite", database=str(file)))


def _scrubbed(table: Table, rows: Sequence[Any]) -> Sequence[Any]:
    return known_secrets.scrub_rows(list(map(tuple, rows)))


def _check_schema(file: Path) -> None:
    """A view, a trigger or a computed column is a program, which reading or migrating the file would run."""
    try:
        with closing(sqlite3.connect(file)) as connection:
            entries = connection.execute("SELECT type, name, sql FROM sqlite_master").fetchall()
    except sqlite3.Error as error:
        raise InputError(f"its journal is damaged ({describe(error)}).") from None
    for kind, name, sql in entries:
        is_a_program = re.search(r"\b(virtual|as|check|where)\b", str(sql), re.IGNORECASE)
        if kind not in ("table", "index") or is_a_program:
            raise InputError(f"its journal has the {kind} `{name}`, which fleetable didn't write.")
    if "formats" not in [name for _, name, _ in entries]:
        raise InputError("its journal is not one of fleetable's.")


def _check_columns(connection: Connection) -> None:
    found = {
        table: {column["name"] for column in columns}
        for (_, table), columns in inspect(connection).get_multi_columns().items()
    }
    if any(not found.get(table.name, set()).issuperset(table.c.keys()) for table in _TABLES):
        raise InputError("its journal is not one of fleetable's.")


def _checked(table: Table, rows: Sequence[Any]) -> Sequence[Any]:
    for column in _NAMES_OF_FILES.get(table, ()):
        if not all(_PLAIN_NAME.fullmatch(str(getattr(row, column))) for row in rows):
            raise InputError(f"its journal has a path where `{table.name}.{column}` should be a digest.")
    return rows
