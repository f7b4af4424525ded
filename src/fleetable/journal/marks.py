"""Small facts beside the trials: which arms ran sequentially, looks at the holdout, a monitor's verdicts."""

from typing import Any

import msgspec
from sqlalchemy import Connection, select

from fleetable.core.known_secrets import scrub_rows
from fleetable.journal.rows import upsert
from fleetable.journal.schema import marks
from fleetable.journal.writer import Writer


def put_marks(connection: Connection, kind: str, values: dict[str, Any]) -> None:
    rows = [(kind, key, msgspec.json.encode(value)) for key, value in values.items()]
    upsert(marks)(connection, scrub_rows(rows))


def queue_mark(writer: Writer, kind: str, key: str, value: Any) -> None:
    """Put a mark with the writer's next commit."""
    writer.put(upsert(marks), (kind, key, msgspec.json.encode(value)))


def read_marks(connection: Connection, kind: str) -> dict[str, Any]:
    rows = connection.execute(select(marks.c.key, marks.c.value).where(marks.c.kind == kind))
    return {key: msgspec.json.decode(value) for key, value in rows}
