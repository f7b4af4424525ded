"""The lists of tools that models were offered. Each is stored once, and a reply names it by its digest."""

from collections.abc import Sequence

import msgspec
from sqlalchemy import Connection, select

from fleetable.core.messages import ToolSpec
from fleetable.journal.marks import queue_mark
from fleetable.journal.schema import marks
from fleetable.journal.writer import Writer

_KIND = "offered tools"


def put_tools(writer: Writer, key: str, tools: Sequence[ToolSpec]) -> None:
    queue_mark(writer, _KIND, key, tools)


def read_tools(connection: Connection, key: str) -> list[ToolSpec]:
    value = connection.scalar(select(marks.c.value).where(marks.c.kind == _KIND, marks.c.key == key))
    return msgspec.json.decode(value, type=list[ToolSpec]) if value else []
