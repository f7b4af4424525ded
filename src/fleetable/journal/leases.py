"""Leases, which every write checks in its own transaction. A process that was given up for dead can't write."""

from collections.abc import Mapping

from sqlalchemy import Connection, select

from fleetable.core.errors import Stopped
from fleetable.journal.rows import direct, upsert
from fleetable.journal.schema import leases


def take(connection: Connection, names: list[str], holder: str) -> None:
    """Take these leases. Whoever left one of them behind has died or lost its locks, and so loses all of its leases."""
    former = select(leases.c.holder).where(leases.c.name.in_(names), leases.c.holder != holder)
    connection.execute(leases.delete().where(leases.c.holder.in_(connection.scalars(former).all())))
    upsert(leases)(connection, [(name, holder) for name in names])


def end(connection: Connection, names: list[str]) -> None:
    connection.execute(leases.delete().where(leases.c.name.in_(names)))


def check(connection: Connection, own: Mapping[str, str]) -> None:
    if not own.items() <= set(map(tuple, direct(connection, "SELECT name, holder FROM leases"))):
        raise Stopped("Another process has taken over this one's work, so it wrote nothing more.")
