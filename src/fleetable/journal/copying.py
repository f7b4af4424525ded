"""A journal, copied from one database to another."""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Table, select

from fleetable.core.errors import InputError
from fleetable.journal import location, schema
from fleetable.journal.ledger import settled_runs
from fleetable.journal.rows import insert_new
from fleetable.journal.store import Store

PAGE = 1000
PAGE_OF_IMAGES = 8


def copy_journal(folder: Path, target: str) -> dict[str, int]:
    """Copy the journal, and count the rows of each table. The study then uses the copy, and the original stays."""
    url = location.parse(target, folder)
    with closing(Store(folder, create=False)) as source, source.connect() as reading:
        if not source.exists:
            raise InputError("nothing has run here yet.", folder.parent)
        if location.shown(source.url) == location.shown(url):
            raise InputError("the journal is there already.", folder.parent)
        if (runs := settled_runs(source, reading)) is None:
            raise InputError("a run is under way. Copy the journal when it has ended.", folder.parent)
        if url == location.parse("sqlite", folder):  # what an earlier copy left behind is out of date
            _set_old_file_aside(folder)

        def fill(writing: Connection) -> dict[str, int]:
            if writing.execute(select(schema.runs).limit(1)).first():
                raise InputError(f"{location.shown(url)} holds a journal already. Name another, as with ?schema=NAME.")
            counts = copy_rows(reading, writing, schema.metadata.tables.values())
            if settled_runs(source, reading) != runs:
                raise InputError("a run began during the copy, so nothing was copied.", folder.parent)
            return counts

        with closing(Store(folder, url=url)) as copy:
            counts = copy.write(fill)
    location.remember(folder, url)
    return counts


def copy_rows(
    reading: Connection,
    writing: Connection,
    tables: Iterable[Table],
    change: Callable[[Table, Sequence[Any]], Sequence[Any]] = lambda table, rows: rows,
) -> dict[str, int]:
    """Copy these tables a page at a time, each page through `change`, and count the rows of each."""
    counts = {}
    for table in tables:
        counts[table.name] = 0
        page = PAGE_OF_IMAGES if table is schema.images else PAGE
        for rows in reading.execute(select(table).execution_options(yield_per=page)).partitions():
            insert_new(table)(writing, change(table, rows))
            counts[table.name] += len(rows)
    return counts


def _set_old_file_aside(folder: Path) -> None:
    stamp = f"journal-{time.time_ns()}.db"
    for old in folder.glob(f"{location.FILE}*"):
        old.rename(old.with_name(old.name.replace(location.FILE, stamp)))
