"""A knowledge base: one SQLite file. Nothing in it is ever deleted or overwritten."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import msgspec
from msgspec.structs import replace

from fleetable.core.errors import InputError, Stopped, shorten
from fleetable.knowledge import index
from fleetable.knowledge.facts import Fact
from fleetable.knowledge.layout import FILE

FORMAT = 1
BUSY_SECONDS = 120

_SCHEMA = f"""
CREATE TABLE facts (number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, source TEXT NOT NULL, body BLOB NOT NULL);
CREATE INDEX facts_by_source ON facts (source);
CREATE TABLE links (kind TEXT, other TEXT, fact TEXT, PRIMARY KEY (kind, other, fact)) WITHOUT ROWID;
CREATE INDEX links_by_fact ON links (fact);
{index.SCHEMA}
PRAGMA user_version = {FORMAT}
"""
_PASSING_FAULTS = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
_LINKS = ("derived_from", "supersedes", "contradicts")
_decode = msgspec.json.Decoder(Fact).decode


@contextmanager
def opened(path: Path, *, write: bool = False, under: Path | None = None) -> Iterator["KnowledgeBase"]:
    """Open a base for one transaction. The base `under` is read as part of this one, and never written."""
    with ExitStack() as stack:
        dbs = []
        if write or not under or path.exists():
            dbs.append(stack.enter_context(_connect(path, write)))
        if under:
            dbs.append(stack.enter_context(_connect(under, False)))
        yield KnowledgeBase(dbs)


@contextmanager
def _connect(path: Path, write: bool) -> Iterator[sqlite3.Connection]:
    if not write and not path.exists():
        raise InputError(
            f"there is no knowledge base here (no {FILE}). `fleetable knowledge add` starts one, or restores an export.",
            path.parent,
        )
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # No write-ahead log: the file alone is the base, so that its digest can freeze it.
        with closing(sqlite3.connect(path, BUSY_SECONDS, isolation_level=None)) as db:
            db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            if (version := db.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
                raise InputError("a newer fleetable wrote this knowledge base. Upgrade fleetable.", path)
            if version:
                yield db
            elif write:
                yield _create(db)
            else:  # Its first writer has yet to commit.
                with closing(sqlite3.connect(":memory:")) as empty:
                    yield _create(empty)
            db.execute("COMMIT")
    except (sqlite3.DatabaseError, OSError) as error:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in _PASSING_FAULTS:
            raise Stopped(f"{path} can't be used just now ({error}). Nothing was lost.") from None
        raise InputError(f"this can't be used as a knowledge base ({error}).", path) from None


def _create(db: sqlite3.Connection) -> sqlite3.Connection:
    for statement in _SCHEMA.split(";"):  # `executescript` would commit.
        db.execute(statement)
    return db


class KnowledgeBase:
    def __init__(self, dbs: list[sqlite3.Connection]) -> None:
        """Read all of these databases, and write to the first."""
        self._dbs = dbs
        self._db = dbs[0]

    def __iter__(self) -> Iterator[Fact]:
        """Yield the facts from the oldest on, with those that were removed."""
        return (
            _decode(body) for db in self._dbs[::-1] for (body,) in db.execute("SELECT body FROM facts ORDER BY number")
        )

    def get(self, id: str) -> Fact | None:
        return next(iter(self._select("id = ?", id)), None)

    def need(self, start: str) -> Fact:
        """Find a fact by its id, or by enough of its start. Raises `InputError` unless exactly one matches."""
        start = start.strip("[] ").lower()
        found = self._select("id >= ?1 AND id < ?1 || 'z' LIMIT 2", start) if len(start) >= 4 else []
        if len(found) != 1:
            raise InputError(f"No one fact has the id `{shorten(start, 40)}`. A search shows ids.")
        return found[0]

    def from_source(self, source: str) -> list[Fact]:
        """Find the facts from a source, or from a part of it such as `notes.md#prices`."""
        return self._select("source = ?1 OR (source > ?1 || '#' AND source < ?1 || '$')", source.casefold())

    def linked(self, kind: str, other: str | None = None) -> list[Fact]:
        """Find the facts that have a link of this kind to `other`, or to anything."""
        if other is None:
            return self._select("id IN (SELECT fact FROM links WHERE kind = ?) ORDER BY number", kind)
        return self._select("id IN (SELECT fact FROM links WHERE kind = ? AND other = ?) ORDER BY number", kind, other)

    def rivals(self, fact: Fact) -> list[Fact]:
        """Find the active facts that this one contradicts, or that contradict it."""
        found = [*filter(None, map(self.get, fact.contradicts)), *self.linked("contradicts", fact.id)]
        return [other for other in found if not other.removals]

    def search(self, query: str, limit: int, *, before: Fact | None = None) -> list[Fact]:
        """Search the active facts, and give the best first."""
        row = before and self._db.execute("SELECT number FROM facts WHERE id = ?", (before.id,)).fetchone()
        found = index.search(self._dbs, query, limit, row[0] if row else 2**62)
        select = "SELECT body FROM facts WHERE number = ?"
        rows = (self._dbs[position].execute(select, (number,)).fetchone() for position, number in found)
        return _distinct(_decode(body) for (body,) in rows)

    def add(self, fact: Fact) -> tuple[Fact, bool]:
        """Add a fact. Give it as it is stored, and whether it is new."""
        known = self.get(fact.id)
        if (known and known.state == "retracted") or self._has_retracted_source(fact):
            raise InputError(
                f"That fact or its source, {shorten(fact.source, 100)}, was retracted. Find another source."
            )
        parents = [self.need(id) for id in fact.derived_from]
        if cited := self.get(fact.source.casefold().strip("[]")):  # Its source is itself a fact.
            parents.append(cited)
        if gone := next((parent for parent in parents if parent.state == "retracted"), None):
            raise InputError(f"The fact {gone.id} was retracted, so nothing can be derived from it.")
        # A known fact gains the links that come with it, and is no longer pruned.
        stored = replace(known or fact, removals=[])
        for kind, others in (("derived_from", parents), ("supersedes", map(self.need, fact.supersedes))):
            ids = [*(getattr(known, kind) if known else ()), *(other.id for other in others if other.id != fact.id)]
            setattr(stored, kind, list(dict.fromkeys(ids)))
        if stored != known:
            self.put(stored)
        return stored, not known

    def _has_retracted_source(self, fact: Fact) -> bool:
        source = fact.source.casefold()
        query = "SELECT 1 FROM links WHERE kind = 'retracted' AND other = ? LIMIT 1"
        names = {source, source.partition("#")[0]}
        return any(db.execute(query, (name,)).fetchone() for name in names for db in self._dbs)

    def put(self, fact: Fact) -> None:
        db = self._db
        statement = (
            "INSERT INTO facts VALUES (NULL, ?, ?, ?) ON CONFLICT DO UPDATE SET body = excluded.body RETURNING number"
        )
        (number,) = db.execute(statement, (fact.id, fact.source.casefold(), msgspec.json.encode(fact))).fetchall()[0]
        links = [(kind, other) for kind in _LINKS for other in getattr(fact, kind)]
        links += [(removal.kind, removal.batch) for removal in fact.removals]
        db.execute("DELETE FROM links WHERE fact = ?", (fact.id,))
        db.executemany("INSERT OR IGNORE INTO links VALUES (?, ?, ?)", [(*link, fact.id) for link in links])
        index.remove(db, number)
        if not fact.removals:
            index.add(db, number, fact.text)

    def _select(self, where: str, *values: str) -> list[Fact]:
        cleaned = [value.encode(errors="replace").decode() for value in values]
        query = f"SELECT body FROM facts WHERE {where}"
        return _distinct(_decode(body) for db in self._dbs for (body,) in db.execute(query, cleaned))


def _distinct(facts: Iterable[Fact]) -> list[Fact]:
    """Keep the first of each fact, since a trial may hold its own copy of one in the snapshot."""
    found: dict[str, Fact] = {}
    for fact in facts:
        found.setdefault(fact.id, fact)
    return list(found.values())
