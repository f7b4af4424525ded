"""Which cells a piece of work has read, and so under which key it is found after its row was edited.

Settings say beforehand which columns a template reads. What code reads of `item` is recorded as it happens.
"""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Collection

from msgspec.structs import replace
from sqlalchemy import Connection

from fleetable.core.hashing import digest
from fleetable.core.items import EVERY_COLUMN, Item, Row, cell_text, fold
from fleetable.core.watched_row import WatchedRow
from fleetable.journal.marks import queue_mark, read_marks
from fleetable.journal.writer import Writer
from fleetable.study.spec.arms import Arm
from fleetable.study.spec.identity.released import may_have_read_all, unwatched_arms

_READ = "cells read"
"""Each of these marks is named by a reader and a column, and holds the digest of what it found there."""


def trial_reader(arm: Arm, row_key: str) -> str:
    """The name under which the reads of an arm's trials on one row are kept, for all epochs together."""
    return f"{arm.id}:{row_key}"


def score_reader(scorer_key: str, item: Item) -> str:
    return f"{scorer_key}:{item.origin}"


def _found(row: Row, column: str) -> str:
    if column == EVERY_COLUMN:
        return digest({fold(name): cell_text(cell) for name, cell in row.items()})
    cell = row.get(column, ...)
    return "" if cell is ... else digest(cell_text(cell))


class ReadRecorder:
    """Records what is read of `item`, in the same commit as the step or score that depends on it, or an earlier one."""

    def __init__(self, writer: Writer, item: Item) -> None:
        self._item = item
        self._writer = writer
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()
        self._reader = ""
        self._known: set[str] = set()

    def watched_item(self) -> Item:
        """A copy of the item whose row reports to this recorder."""
        return replace(self._item, row=WatchedRow(self._item.row, self._on_read))

    def begin(self, reader: str, declared: Collection[str]) -> None:
        """From now on, reads are this reader's. The columns that its settings declare need no record."""
        self._reader, self._known = reader, set(declared)

    def _on_read(self, column: str) -> None:
        column = fold(column)
        if column in self._known:
            return
        self._known.add(column)
        mark = (self._writer, _READ, f"{self._reader} {column}", _found(self._item.row, column))
        if threading.get_ident() == self._thread:
            queue_mark(*mark)
        else:  # a user's plain function runs in a thread
            self._loop.call_soon_threadsafe(queue_mark, *mark)


class Reads:
    """The recorded reads. Only items that have earlier versions need them."""

    def __init__(self, connection: Connection) -> None:
        self._cells: defaultdict[str, dict[str, str]] = defaultdict(dict)
        for key, found in read_marks(connection, _READ).items():
            reader, _, column = key.partition(" ")
            self._cells[reader][column] = found
        self._unwatched_arms = unwatched_arms(connection)

    def row_key(self, arm: Arm, item: Item) -> str:
        """The key of this arm's trials on the row: the same as before, unless something that they read has changed."""
        key = item.digest
        for version in item.earlier:
            if version.may_be_stale and arm.id in self._unwatched_arms and may_have_read_all(arm):
                continue
            if version.changed.isdisjoint(arm.columns):
                key = version.digest
                break
        while self._cells and self._has_changed(trial_reader(arm, key), item):
            key = digest(key)
        return key

    def scorer_key(self, key: str, declared: frozenset[str], item: Item) -> str:
        """The scorer's own key, or else a new one if something that it read has changed."""
        first = item.earlier[0]
        if first.may_be_stale:
            key = digest(key, _found(item.row, EVERY_COLUMN))
        elif not first.changed.isdisjoint(declared):
            key = digest(key, [_found(item.row, column) for column in sorted(declared)])
        while self._cells and self._has_changed(score_reader(key, item), item):
            key = digest(key)
        return key

    def _has_changed(self, reader: str, item: Item) -> bool:
        cells = self._cells.get(reader, {})
        return any(_found(item.row, column) != found for column, found in cells.items())
