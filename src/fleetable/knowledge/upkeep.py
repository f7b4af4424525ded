"""Tracing, retracting and pruning. A removed fact is only marked, so each removal can be undone."""

import sqlite3
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal, NamedTuple

from fleetable.core.errors import InputError, shorten
from fleetable.knowledge.base import BUSY_SECONDS, KnowledgeBase
from fleetable.knowledge.conflicts import open_conflicts
from fleetable.knowledge.facts import Fact, Removal, now, one_line
from fleetable.knowledge.layout import USES


class Proposal(NamedTuple):
    """A fact that could be pruned, and why."""

    fact: Fact
    kind: Literal["superseded", "duplicate", "stale", "unused"]
    reason: str


def ancestors(base: KnowledgeBase, fact: Fact) -> list[Fact]:
    """Find all that a fact was derived from, the nearest first."""
    return _reachable([fact], lambda known: filter(None, map(base.get, known.derived_from)))[1:]


def with_descendants(base: KnowledgeBase, facts: Sequence[Fact]) -> list[Fact]:
    """Give these facts, and all that was derived from them."""
    return _reachable(facts, lambda known: base.linked("derived_from", known.id))


def _reachable(start: Sequence[Fact], neighbours: Callable[[Fact], Iterable[Fact]]) -> list[Fact]:
    found = {fact.id: fact for fact in start}
    pending = deque(found.values())
    while pending:
        for fact in neighbours(pending.popleft()):
            if fact.id not in found:
                found[fact.id] = fact
                pending.append(fact)
    return list(found.values())


def retract(base: KnowledgeBase, target: str, reason: str, author: str) -> list[Fact]:
    """Mark a fact, or all from a source, and all that was derived from them."""
    batch, roots = _resolve(base, target)
    return _mark(base, roots, Removal("retracted", batch, reason or f"with {target}", author, now()))


def spread_retractions(base: KnowledgeBase) -> None:
    """After a merge, each side's retractions reach the other's facts."""
    known = {r.batch: r for fact in base.linked("retracted") for r in fact.removals if r.kind == "retracted"}
    for batch, removal in known.items():
        _mark(base, [*base.linked("retracted", batch), *base.from_source(batch)], removal)


def _mark(base: KnowledgeBase, roots: Sequence[Fact], removal: Removal) -> list[Fact]:
    marked = with_descendants(base, roots)
    for fact in marked:
        if not any((other.kind, other.batch) == (removal.kind, removal.batch) for other in fact.removals):
            fact.removals = [*fact.removals, removal]
            base.put(fact)
    return marked


def undo_retraction(base: KnowledgeBase, target: str) -> list[Fact]:
    batch, _ = _resolve(base, target)
    restored = _undo(base, "retracted", batch)
    if not restored:
        raise InputError(
            f"`{shorten(target, 100)}` was not itself retracted. `fleetable knowledge why` shows what was."
        )
    return restored


def propose(base: KnowledgeBase, folder: Path, *, stale_days: int, unused_days: int) -> list[Proposal]:
    """List the active facts that could be pruned, each with its strongest reason."""
    active = {fact.id: fact for fact in base if not fact.removals}
    used = last_uses(folder)
    stale, idle = ((datetime.now(UTC) - timedelta(days)).isoformat() for days in (stale_days, unused_days))
    found: dict[str, Proposal] = {}
    for old, new in _superseded(base, active):
        found.setdefault(old.id, Proposal(old, "superseded", f"by {new.id}"))
    first: dict[str, Fact] = {}
    for fact in reversed([fact for fact in active.values() if fact.id not in found]):
        same = " ".join(word.rstrip(".,;:!") for word in fact.text.casefold().split() if word not in ("a", "an", "the"))
        kept = first.setdefault(same, fact)
        if kept is not fact:
            found[fact.id] = Proposal(fact, "duplicate", f"of {kept.id}")
        elif fact.date < stale:
            found[fact.id] = Proposal(fact, "stale", f"dated {fact.date[:10]}")
        elif max(fact.date, used.get(fact.id, "")) < idle and not base.linked("derived_from", fact.id):
            found[fact.id] = Proposal(
                fact, "unused", f"last found on {used[fact.id][:10]}" if fact.id in used else "never found"
            )
    return [found[id] for id in active if id in found]


def prune(base: KnowledgeBase, proposals: Iterable[Proposal], author: str) -> None:
    batch = datetime.now(UTC).isoformat(timespec="microseconds")
    for proposal in proposals:
        if fact := base.get(proposal.fact.id):
            fact.removals = [
                *fact.removals,
                Removal("pruned", batch, f"{proposal.kind}, {proposal.reason}", author, now()),
            ]
            base.put(fact)


def undo_pruning(base: KnowledgeBase) -> list[Fact]:
    """Undo the latest pruning that still stands."""
    batches = [removal.batch for fact in base.linked("pruned") for removal in fact.removals if removal.kind == "pruned"]
    if not batches:
        raise InputError("Nothing has been pruned.")
    return _undo(base, "pruned", max(batches))


def note_uses(folder: Path, facts: Sequence[Fact]) -> None:
    with suppress(sqlite3.DatabaseError), _uses(folder) as db:  # A base on a read-only disk can still be searched.
        db.executemany("INSERT OR REPLACE INTO uses VALUES (?, ?)", [(fact.id, now()) for fact in facts])


def last_uses(folder: Path) -> dict[str, str]:
    if not (folder / USES).exists():
        return {}
    try:
        with _uses(folder) as db:
            return dict(db.execute("SELECT id, date FROM uses"))
    except sqlite3.DatabaseError as error:
        raise InputError(
            f"this can't be read ({error}). It holds only dates of use. Remove it.", folder / USES
        ) from None


@contextmanager
def _uses(folder: Path) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(folder / USES, BUSY_SECONDS)) as db, db:
        db.execute("PRAGMA synchronous = OFF")
        db.execute("CREATE TABLE IF NOT EXISTS uses (id TEXT PRIMARY KEY, date TEXT NOT NULL) WITHOUT ROWID")
        yield db


def _resolve(base: KnowledgeBase, target: str) -> tuple[str, list[Fact]]:
    """Give the batch that a source or an id names, and its facts."""
    target = one_line(target)
    if not base.get(target) and (found := base.from_source(target)):
        return target.casefold(), found
    try:
        fact = base.need(target)
    except InputError:
        raise InputError(f"`{shorten(target, 100)}` is no source here, and no one fact's id.") from None
    return fact.id, [fact]


def _undo(base: KnowledgeBase, kind: str, batch: str) -> list[Fact]:
    found = base.linked(kind, batch)
    for fact in found:
        fact.removals = [removal for removal in fact.removals if (removal.kind, removal.batch) != (kind, batch)]
        base.put(fact)
    return found


def _superseded(base: KnowledgeBase, active: dict[str, Fact]) -> Iterator[tuple[Fact, Fact]]:
    """Yield each fact with its successor: one that says so, or one from the same source that later said otherwise."""
    yield from ((active[id], new) for new in active.values() for id in new.supersedes if id in active)
    for pair in open_conflicts(base):
        old, new = sorted(pair, key=lambda fact: fact.date)
        if old.source.casefold() == new.source.casefold():
            yield old, new
