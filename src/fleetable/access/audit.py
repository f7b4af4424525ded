"""The audit: a record of every decision, each chained to the one before by a hash."""

import hashlib
import time
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, Literal, TypedDict

import msgspec
from msgspec import Struct, field
from sqlalchemy import Connection, select

from fleetable.core.errors import shorten
from fleetable.core.known_secrets import scrub, scrub_json
from fleetable.journal.rows import direct, insert_new, upsert
from fleetable.journal.schema import audit, audit_head

_TAKE_HEAD = "UPDATE audit_head SET id = id RETURNING count, hash"

Decision = Literal["allow", "deny", "grant", "revoke"]


class Record(Struct, kw_only=True):
    """One decision about a tool: who acted, for whom, and who or what allowed it."""

    agent: str
    on_behalf_of: str
    authorized_by: str
    time: float = field(default_factory=time.time)
    tool: str
    decision: Decision
    purpose: str
    expires: float | None = None
    reason: str = ""
    arguments: str | None = None
    act: dict[str, Any] | None = None
    arm: str | None = None
    trial: str | None = None


def excerpt(text: str, limit: int) -> str:
    """Shorten a text for a record. Its secrets go first, since part of one would no longer be known as one."""
    return shorten(scrub(text), limit)


def _link(previous: str, body: bytes) -> str:
    return hashlib.sha256(previous.encode() + body).hexdigest()


def append(connection: Connection, records: list[Record]) -> None:
    """Add records to the chain. Taking the head is a write, so two processes can't both extend the same one."""
    head = direct(connection, _TAKE_HEAD)
    if not head:
        insert_new(audit_head)(connection, [(1, 0, "")])
        head = direct(connection, _TAKE_HEAD)
    count, last = head[0]
    rows = []
    for record in records:
        body = scrub_json(msgspec.json.encode(record))
        count += 1
        last = _link(last, body)
        rows.append((count, body, last))
    insert_new(audit)(connection, rows)
    upsert(audit_head)(connection, [(1, count, last)])


def read_audit(
    connection: Connection, equal: Mapping[str, str | None], since: float | None, until: float | None
) -> Iterator[dict[str, Any]]:
    """The records of a period whose fields have the values in `equal`, as JSON objects. None matches any value."""
    for number, body in connection.execute(select(audit.c.number, audit.c.body).order_by(audit.c.number)):
        record = msgspec.json.decode(body)
        in_time = (since is None or record["time"] >= since) and (until is None or record["time"] < until)
        if in_time and all(wanted is None or record[key] == wanted for key, wanted in equal.items()):
            yield {"number": number} | record | {key: iso(record[key]) for key in ("time", "expires")}


def iso(moment: float | None) -> str | None:
    """Write a Unix time in ISO 8601, in UTC."""
    return None if moment is None else datetime.fromtimestamp(moment, UTC).isoformat(timespec="seconds")


class Verification(TypedDict):
    """The result of checking the chain, as `audit --verify --json` prints it."""

    ok: bool
    problem: str | None
    records: int
    head: str


def verify(connection: Connection, anchor: str | None) -> Verification:
    """Check the chain. Only an `anchor`, a head that was kept elsewhere, catches someone who rewrote all of it."""
    total, head = connection.execute(select(audit_head.c.count, audit_head.c.hash)).first() or (0, "")
    count = 0
    last = ""
    problem = None
    anchor_found = anchor is None
    for number, body, stored in connection.execute(select(audit).order_by(audit.c.number)):
        count += 1
        last = _link(last, body if isinstance(body, bytes) else str(body).encode())
        if (number, stored) != (count, last):
            problem = f"record {count} was {'altered' if number == count else 'removed'}"
            break
        if last == anchor:
            anchor_found = True
        if count == total and last != head:
            problem = f"record {count} or an earlier one was altered"
    problem = problem or _problem_at_the_end(count, total, anchor_found)
    return Verification(ok=problem is None, problem=problem, records=count, head=last)


def _problem_at_the_end(count: int, total: int, anchor_found: bool) -> str | None:
    if count < total:
        return f"records after {count} were removed"
    if count and not total:
        return "the head was removed"
    if not anchor_found:
        return "the anchor is not in the chain, so records were rewritten or removed"
    return None
