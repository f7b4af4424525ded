"""The journal's memory of the data set's rows, by which an edited row is known again."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache

import msgspec
from sqlalchemy import Connection, select

from fleetable.core.hashing import digest, digest_bytes
from fleetable.core.items import EVERY_COLUMN, EarlierRow, Item, Row, cell_text, fold
from fleetable.journal.marks import put_marks
from fleetable.journal.schema import marks
from fleetable.study.spec.data.settings import DatasetSettings

_ROWS = "rows"
"""Each of these marks is named by the digest of a table, and lists the versions of rows that it was first to have."""

Cells = dict[str, str]
"""A short digest of each cell, by its folded column. An empty cell has the empty digest."""


class RowVersion(msgspec.Struct, array_like=True, gc=False):
    origin: str
    """The digest of this row's first version."""
    id: str
    digest: str
    cells: Cells
    unwatched: bool = False
    """Whether fleetable 0.1.0 ran trials on it, and so nothing says which cells they read."""


class _Batch(msgspec.Struct):
    number: int
    versions: list[RowVersion]


def cells_of(row: Row) -> Cells:
    return {fold(column): _cell_digest(cell_text(cell)) for column, cell in row.items()}


def _cell_digest(text: str) -> str:
    return digest_bytes(text.encode(errors="replace"))[:16] if text else ""


class RowHistory:
    """Today's rows, set against those that the journal remembers."""

    def __init__(
        self,
        dataset: DatasetSettings,
        items: Sequence[Item],
        released_versions: Callable[[Connection, bool], list[RowVersion]],
    ) -> None:
        """`released_versions` stands in for a memory that the journal lacks. Its flag asks only for edited tables."""
        self._dataset = dataset
        self.items = items
        self._released_versions = released_versions
        self._table = digest(sorted(item.digest for item in items))

    def recall(self, connection: Connection) -> None:
        """Give each row that the journal knows its earlier versions, and the default id that it had first."""
        tables = _tables(connection)
        if tables == [self._table]:
            return
        versions = _read_versions(connection) if tables else self._released_versions(connection, True)
        histories: defaultdict[str, list[RowVersion]] = defaultdict(list)
        for version in versions:
            histories[version.origin].append(version)
        by_digest = {version.digest: version for version in versions}
        for item, origin in self._match(histories, by_digest):
            history = histories[origin]
            if not self._dataset.id:
                item.id = history[0].id
            if len(history) > 1 or origin != item.digest:
                cells = by_digest[item.digest].cells if item.digest in by_digest else cells_of(item.row)
                earlier = history[:-1] if history[-1].digest == item.digest else history
                item.earlier = tuple([_compared(version, cells) for version in earlier])

    def record(self, connection: Connection) -> None:
        """Remember today's rows. This must come before any trial runs on them."""
        tables = _tables(connection)
        if self._table in tables:
            return
        new = [] if tables else self._released_versions(connection, False)
        known = {version.digest for version in new or _read_versions(connection)}
        for item in self.items:
            if item.digest not in known:
                new.append(RowVersion(item.origin, item.id, item.digest, cells_of(item.row)))
        # A table that was edited before anything remembered it must not pass for the only one there ever was.
        is_first_but_edited = not tables and any(item.earlier for item in self.items)
        batches = {"released": _Batch(-1, [])} if is_first_but_edited else {}
        put_marks(connection, _ROWS, batches | {self._table: _Batch(len(tables), new)})

    def _match(
        self, histories: dict[str, list[RowVersion]], by_digest: dict[str, RowVersion]
    ) -> Iterator[tuple[Item, str]]:
        """Pair rows with the origins of earlier ones, one to one, so that distinct rows never share a trial."""
        free = {origin: history[-1] for origin, history in histories.items()}
        newest = {version.digest for version in free.values()}
        unknown = []
        for item in sorted(self.items, key=lambda item: item.digest not in newest):
            # A row can come back beside its own later version. It is then a row of its own.
            while item.digest in by_digest and by_digest[item.digest].origin not in free:
                item.digest += "+"
                item.id += "" if self._dataset.id else "+"
            if item.digest in by_digest:
                yield item, free.pop(by_digest[item.digest].origin).origin
            else:
                unknown.append(item)
        if unknown and free:
            yield from self._match_by_cells(unknown, free)

    def _match_by_cells(self, items: list[Item], free: dict[str, RowVersion]) -> Iterator[tuple[Item, str]]:
        left = [(item, cells_of(item.row)) for item in items]
        shared = _columns(cells for _, cells in left) & _columns(version.cells for version in free.values())
        for columns in self._telling_columns(shared):
            alike: defaultdict[tuple[str, ...], deque[str]] = defaultdict(deque)
            for origin, version in free.items():
                alike[_picked(version.cells, columns)].append(origin)
            unmatched = []
            for item, cells in left:
                if origins := alike.get(_picked(cells, columns)):
                    yield item, free.pop(origins.popleft()).origin
                else:
                    unmatched.append((item, cells))
            left = unmatched

    def _telling_columns(self, shared: set[str]) -> list[list[str]]:
        """The sets of columns by which a row is known again, the strictest first."""
        dataset = self._dataset
        if dataset.id:
            return [sorted(dataset.id_columns)]
        asked = dataset.input_columns - {EVERY_COLUMN}
        if asked and asked.isdisjoint(shared):  # this is another table altogether
            return []
        return [sorted(columns) for columns in (shared, shared - (dataset.target_columns - asked), asked) if columns]


def _columns(rows: Iterable[Cells]) -> set[str]:
    return {column for cells in rows for column in cells}


def _picked(cells: Cells, columns: Sequence[str]) -> tuple[str, ...]:
    return tuple([cells.get(column, "") for column in columns])


def _compared(version: RowVersion, cells: Cells) -> EarlierRow:
    changed = _with_whole_row(frozenset([column for column, cell in version.cells.items() ^ cells.items() if cell]))
    return EarlierRow(version.digest, changed, version.unwatched and not changed.isdisjoint(version.cells))


@lru_cache(maxsize=256)
def _with_whole_row(changed: frozenset[str]) -> frozenset[str]:
    """Most rows change in the same columns, so they share one set."""
    return changed | {EVERY_COLUMN} if changed else changed


def _tables(connection: Connection) -> list[str]:
    return list(connection.scalars(select(marks.c.key).where(marks.c.kind == _ROWS)))


def _read_versions(connection: Connection) -> list[RowVersion]:
    """All versions of all rows, the oldest first."""
    stored = connection.scalars(select(marks.c.value).where(marks.c.kind == _ROWS))
    batches = sorted((msgspec.json.decode(value, type=_Batch) for value in stored), key=lambda batch: batch.number)
    return [version for batch in batches for version in batch.versions]
