"""Batches in the journal: each one's handle, the calls in it, and the replies that no step has taken yet."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, select

from fleetable.journal.budget import Cost
from fleetable.journal.marks import put_marks, queue_mark
from fleetable.journal.rows import direct, upsert
from fleetable.journal.schema import marks, steps
from fleetable.journal.steps import Step
from fleetable.journal.writer import Writer

PREFIX = "batch-"
_MANIFEST = "batch manifest"
_REPLY = "batch reply"


class Batch(msgspec.Struct, kw_only=True):
    """The result of a batch's step. The step begins before the batch is submitted, and is done once it is collected."""

    name: str
    """Our own name for it, which starts with `PREFIX`."""
    route: str
    """A digest of the server, the protocol and the model."""
    model: str
    calls: int
    started: float
    held: Cost
    holder: str
    """The run under which `held` is reserved."""
    tariff: Any = None
    id: str | None = None
    """The vendor's name for it. It is None if no answer came to the submission."""
    not_ours: list[str] = []
    """Batches that looked like this one, and turned out to hold other calls."""
    was_missing: bool = False
    is_collected: bool = False


class Entry(NamedTuple):
    """One call of a batch."""

    id: str
    worst: Cost
    limit: int | None
    """The limit on its reply, if a cap set that."""


def put_batch(connection: Connection, batch: Batch) -> None:
    state = "done" if batch.is_collected else "begun"
    seconds = time.time() - batch.started
    step = Step(
        batch.name, "batch", 1, "batch", batch.route, "", state, batch.started, seconds, msgspec.json.encode(batch)
    )
    upsert(steps)(connection, [step])
    if batch.is_collected:
        direct(connection, "DELETE FROM marks WHERE kind = ? AND key = ?", (_MANIFEST, batch.name))


def read_batches(connection: Connection, prefix: str = PREFIX) -> list[Batch]:
    """Read all batches, collected or not, the oldest first."""
    # A range uses the table's key, where LIKE would read every step.
    query = select(steps.c.result).where(
        steps.c.trial >= prefix, steps.c.trial <= f"{prefix}~", steps.c.kind == "batch"
    )
    return [msgspec.json.decode(row, type=Batch) for row in connection.scalars(query.order_by(steps.c.started))]


def read_batch(connection: Connection, name: str) -> Batch:
    return read_batches(connection, name)[0]


def put_manifest(connection: Connection, name: str, entries: Sequence[Entry]) -> None:
    put_marks(connection, _MANIFEST, {name: entries})


def read_manifest(connection: Connection, name: str) -> list[Entry]:
    return msgspec.json.decode(_read_mark(connection, _MANIFEST, name) or b"[]", type=list[Entry])


def put_reply(writer: Writer, call: str, reply: object) -> None:
    queue_mark(writer, _REPLY, call, reply)


def answered_calls(connection: Connection) -> set[str]:
    return set(connection.scalars(select(marks.c.key).where(marks.c.kind == _REPLY)))


def take_reply(writer: Writer, call: str) -> bytes | None:
    """Read a reply. It is deleted with the next commit, which must be the one that records the call's own step."""
    with writer.store.connect() as connection:
        reply = _read_mark(connection, _REPLY, call)
    writer.put(_delete_replies, call)
    return reply


def _read_mark(connection: Connection, kind: str, key: str) -> bytes | None:
    rows = direct(connection, "SELECT value FROM marks WHERE kind = ? AND key = ?", (kind, key))
    return bytes(rows[0][0]) if rows else None


def _delete_replies(connection: Connection, calls: list[str]) -> None:
    for call in calls:
        direct(connection, "DELETE FROM marks WHERE kind = ? AND key = ?", (_REPLY, call))
