"""Search by words, in a time that doesn't grow with the number of facts."""

import heapq
import math
import re
import sqlite3
import string
from collections import Counter
from collections.abc import Sequence
from functools import cache

import tantivy

SCHEMA = """
CREATE VIRTUAL TABLE search USING fts5(stems, detail=none, tokenize=ascii);
CREATE TABLE counts (stem TEXT PRIMARY KEY, facts INTEGER NOT NULL) WITHOUT ROWID;
"""
MAX_STEMS = 32
POSTINGS = 2000
"""How many entries of the index one search adds up."""
SHORTLIST = 100
USUAL_LENGTH = 12
_ALL = ""
"""The stem whose count is that of all facts."""
_UNSPACED = re.compile(r"([\u3040-\u30ff\u3400-\u9fff])")
_MARKS = str.maketrans("", "", string.punctuation)
"""Folding makes `(1)` of `⑴`, and SQLite would take that for a phrase."""
_FILLER = (
    "a an and are as at be by did do does for from had has have how in is it its "
    "of on or s that the this to was were what when where which who with"
)


@cache
def _analyser() -> tantivy.TextAnalyzer:
    filters = tantivy.Filter
    builder = tantivy.TextAnalyzerBuilder(tantivy.Tokenizer.simple())
    for step in (
        filters.lowercase(),
        filters.ascii_fold(),
        filters.custom_stopword(re.findall(r"\w+", _FILLER)),
        filters.stemmer("english"),
    ):
        builder = builder.filter(step)
    return builder.build()


def stems(text: str) -> list[str]:
    """Give the distinct stems of a text. Each Chinese or Japanese character counts as a word."""
    found = _analyser().analyze(_UNSPACED.sub(r" \1 ", text.encode(errors="replace").decode()))
    return list(dict.fromkeys(stem if stem.isalnum() else stem.translate(_MARKS) for stem in found))


def add(db: sqlite3.Connection, number: int, text: str) -> None:
    found = stems(text)
    db.execute("INSERT INTO search (rowid, stems) VALUES (?, ?)", (number, " ".join(found)))
    _count(db, found, 1)


def remove(db: sqlite3.Connection, number: int) -> None:
    for (found,) in db.execute("SELECT stems FROM search WHERE rowid = ?", (number,)).fetchall():
        db.execute("DELETE FROM search WHERE rowid = ?", (number,))
        _count(db, found.split(), -1)


def _count(db: sqlite3.Connection, found: Sequence[str], change: int) -> None:
    statement = "INSERT INTO counts VALUES (?, ?) ON CONFLICT DO UPDATE SET facts = facts + excluded.facts"
    db.executemany(statement, [(stem, change) for stem in (*found, _ALL)])


def search(dbs: Sequence[sqlite3.Connection], text: str, limit: int, before: int) -> list[tuple[int, int]]:
    """Give the best facts of these databases, each as the database's position and its number there.

    In the first database, only facts numbered below `before` count. Scores are BM25's (k1 1.2, b 0.75), for words
    that occur once.
    """
    wanted = [*stems(text)[:500], _ALL]
    query = f"SELECT stem, facts FROM counts WHERE facts AND stem IN ({','.join('?' * len(wanted))})"
    counts = [dict(db.execute(query, wanted)) for db in dbs]
    totals = sum(map(Counter, counts), Counter[str]())
    everything = totals.pop(_ALL, 0)
    rarest = sorted(totals, key=lambda stem: (totals[stem], stem))[:MAX_STEMS]
    weights = {stem: math.log(1 + (everything - totals[stem] + 0.5) / (totals[stem] + 0.5)) for stem in rarest}
    scored = []
    for position, db in enumerate(dbs):
        own = {stem: count for stem in rarest if (count := counts[position].get(stem))}
        numbers = _shortlist(db, own, weights, max(SHORTLIST, limit), 2**62 if position else before)
        rows = db.execute(f"SELECT id, c0 FROM search_content WHERE id IN ({','.join('?' * len(numbers))})", numbers)
        for number, joined in rows:
            held = joined.split()
            score = sum(weights.get(stem, 0) for stem in held) / (1.3 + 0.9 * len(held) / USUAL_LENGTH)
            scored.append((score, -position, number))
    return [(-position, number) for _, position, number in heapq.nlargest(limit, scored)]


def _shortlist(
    db: sqlite3.Connection, counts: dict[str, int], weights: dict[str, float], size: int, before: int
) -> list[int]:
    """Find the facts that hold the most of the rare words, and the newest that hold common ones with them."""

    def holding(together: Sequence[str], limit: int) -> list[int]:
        query = "SELECT rowid FROM search WHERE search MATCH ? AND rowid < ? ORDER BY rowid DESC LIMIT ?"
        return [row[0] for row in db.execute(query, (" ".join(f'"{stem}"' for stem in together), before, limit))]

    scores: dict[int, float] = {}
    room = POSTINGS
    for stem, count in counts.items():
        room -= count
        if room < 0:
            break
        for number in holding([stem], count):
            scores[number] = scores.get(number, 0) + weights[stem]
    found = heapq.nlargest(size, scores, key=lambda number: (scores[number], number))
    if room < 0:
        rarest = list(counts)
        wanted = size
        # Fewer words together match more facts, and worse ones.
        for together in dict.fromkeys(tuple(rarest[:width]) for width in (8, 3, 2, 1)):
            more = holding(together, wanted)
            found += more
            wanted -= len(more)
            if wanted <= size // 2:
                break
    return list(dict.fromkeys(found))
