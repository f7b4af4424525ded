"""The index of a study's passages is a SQLite file, whichever database holds the journal.

The viewer builds it from the journal, so a run pays nothing for it, and it may be deleted at any time. Each distinct
text is stored once, with its trigrams: they narrow a search for any part of a word to a few texts, which are then read.
"""

import hashlib
import json
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress

from sqlalchemy import Connection

from fleetable.core.errors import FleetableError
from fleetable.journal.browse import read_last_changes
from fleetable.servers.viewer.search.passages import Passage, read_passages
from fleetable.servers.viewer.snapshot import Snapshot
from fleetable.servers.viewer.snippets import folded, plain
from fleetable.study.spec.design import Design
from fleetable.study.spec.reading import reading

FILE = "search-1.db"
"""A change to the tables, or to what a passage is, takes a new number here."""
TRIALS_AT_ONCE = 2000
PASSAGES_AT_ONCE = 5000
MAX_TRIGRAMS = 16
_BUSY_SECONDS = 60

_SCHEMA = """
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS trials (id TEXT PRIMARY KEY, changed REAL NOT NULL) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS texts (id INTEGER PRIMARY KEY, digest INTEGER UNIQUE, text TEXT NOT NULL, folded TEXT);
CREATE TABLE IF NOT EXISTS passages (
    trial TEXT, position INTEGER, agent TEXT, step TEXT, what TEXT, digest INTEGER, PRIMARY KEY (trial, position)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS passages_by_text ON passages (digest);
CREATE VIRTUAL TABLE IF NOT EXISTS trigrams
    USING fts5(folded, content='', columnsize=0, detail=none, tokenize='trigram case_sensitive 1');
"""
_FOLDED = "coalesce(folded, lower(text))"
"""SQLite folds ASCII itself, so only other texts are stored twice."""
_HITS = f"""FROM json_each(:trials) AS asked
    CROSS JOIN passages ON passages.trial = asked.value CROSS JOIN texts USING (digest) WHERE instr({_FOLDED}, :wanted)"""


class SearchIndex:
    def __init__(self, design: Design) -> None:
        self._path = design.folder.state / FILE
        self._lock = threading.Lock()
        self._covered = 0.0
        """When the latest snapshot that the index covers was made."""
        self._prepared = 0.0

    def prepare(self, snapshot: Snapshot) -> None:
        """Catch up on a thread, so that a later search need not wait."""

        def catch_up() -> None:
            with suppress(FleetableError), reading(snapshot.design) as journal:  # A search tries again, and says why.
                self.catch_up(snapshot, journal)
                _ = snapshot.layout.row_texts

        if snapshot.made > self._prepared and not self._lock.locked():
            self._prepared = snapshot.made
            threading.Thread(target=catch_up, name="index", daemon=True).start()

    def catch_up(self, snapshot: Snapshot, journal: Connection) -> None:
        """Read the trials that have changed since they were last read. Held-out ones have no place, and stay out."""
        with self._lock:
            if snapshot.made <= self._covered and self._path.exists():
                return
            changes = read_last_changes(journal, snapshot.begun)
            if not (changes or self._path.exists()):  # A study that never ran gets no folder for this.
                return
            with self._open() as index:
                index.executescript(_SCHEMA)
                known = dict(index.execute("SELECT id, changed FROM trials"))
                due = [trial for trial in sorted(snapshot.layout.places) if changes.get(trial) != known.get(trial)]
                for start in range(0, len(due), TRIALS_AT_ONCE):
                    _replace(
                        index, journal, {trial: changes.get(trial) for trial in due[start : start + TRIALS_AT_ONCE]}
                    )
            self._covered = snapshot.made

    def trials(self, text: str) -> list[str]:
        """Find the trials that hold a text. One of under three characters has no trigram, so all texts are read."""
        wanted = folded(text)
        trigrams = list(dict.fromkeys(wanted[at : at + 3] for at in range(len(wanted) - 2)))
        some = trigrams[:: len(trigrams) // MAX_TRIGRAMS + 1]
        match = " AND ".join('"{}"'.format(trigram.replace('"', '""')) for trigram in some)
        narrowed = "id IN (SELECT rowid FROM trigrams WHERE trigrams MATCH :match) AND" if match else ""
        texts = f"SELECT digest FROM texts WHERE {narrowed} instr({_FOLDED}, :wanted)"
        # All come in one row, because Python waits for its interpreter's lock after each.
        rows = self._ask(
            f"SELECT group_concat(trial, ' ') FROM passages WHERE digest IN ({texts})", match=match, wanted=wanted
        )
        return rows[0][0].split() if rows and rows[0][0] else []

    def count(self, trials: Sequence[str], text: str) -> int:
        rows = self._ask(f"SELECT count(*) {_HITS}", trials=json.dumps(trials), wanted=folded(text))
        return rows[0][0] if rows else 0

    def hits(self, trials: Sequence[str], text: str, start: int, count: int) -> list[Passage]:
        """Read some of these trials' passages that hold a text, in the order of the trials."""
        query = f"SELECT trial, agent, step, what, text {_HITS} ORDER BY asked.key, position LIMIT :count OFFSET :start"
        rows = self._ask(query, trials=json.dumps(trials), wanted=folded(text), start=start, count=count)
        return list(map(Passage._make, rows))

    def _ask(self, query: str, **values: object) -> list[tuple]:
        if not (self._covered and self._path.exists()):
            return []
        with self._open() as index:
            return index.execute(query, values).fetchall()

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self._path, _BUSY_SECONDS, isolation_level=None)) as index:
                yield index
        except sqlite3.Error as error:
            remedy = "Delete it, and the viewer builds it again."
            raise FleetableError(f"The search index {self._path} can't be used ({error}). {remedy}") from None


def _replace(index: sqlite3.Connection, journal: Connection, changes: dict[str, float | None]) -> None:
    """Index some trials anew, in one transaction, since another viewer may be doing the same."""
    index.execute("PRAGMA synchronous = NORMAL")
    index.execute("BEGIN IMMEDIATE")
    (last,) = index.execute("SELECT coalesce(max(id), 0) FROM texts").fetchone()
    for table, column in (("passages", "trial"), ("trials", "id")):
        index.execute(f"DELETE FROM {table} WHERE {column} IN (SELECT key FROM json_each(?))", [json.dumps(changes)])
    texts: dict[int, str] = {}
    places = []
    for position, passage in enumerate(read_passages(journal, list(changes))):
        text = plain(passage.text)
        digest = int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), signed=True)
        texts[digest] = text
        places.append((passage.trial, position, passage.agent, passage.step, plain(passage.what), digest))
        if len(places) == PASSAGES_AT_ONCE:
            _insert(index, texts, places)
            texts, places = {}, []
    _insert(index, texts, places)
    index.execute(f"INSERT INTO trigrams (rowid, folded) SELECT id, {_FOLDED} FROM texts WHERE id > ?", [last])
    index.executemany("INSERT INTO trials VALUES (?, ?)", (row for row in changes.items() if row[1] is not None))
    index.execute("COMMIT")


def _insert(index: sqlite3.Connection, texts: dict[int, str], places: list[tuple]) -> None:
    rows = ((digest, text, None if text.isascii() else text.casefold()) for digest, text in texts.items())
    index.executemany("INSERT OR IGNORE INTO texts (digest, text, folded) VALUES (?, ?, ?)", rows)
    index.executemany("INSERT INTO passages VALUES (?, ?, ?, ?, ?, ?)", places)
