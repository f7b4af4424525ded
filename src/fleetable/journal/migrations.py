"""The migrations from each format to the next. Each spells out its tables, since schema.py has only the newest."""

from collections.abc import Callable

from sqlalchemy import Column, Connection, Double, Index, Integer, MetaData, Table, column, func, select, table

from fleetable.journal.schema import FORMAT, Key, formats


def _add_leases(connection: Connection) -> None:
    columns = Column("name", Key, primary_key=True), Column("holder", Key, nullable=False)
    Table("leases", MetaData(), *columns).create(connection)


def _add_provenance(connection: Connection) -> None:
    Table(
        "provenance",
        MetaData(),
        Column("trial", Key, primary_key=True),
        Column("arm", Key, nullable=False),
        Column("fleetable", Key, nullable=False),
        Column("prompts", Integer, nullable=False),
        Column("plugins", Key, nullable=False),
        Index("provenance_by_arm", "arm"),
    ).create(connection)
    # All work in an older journal began under prompt version 1, and goes on under it.
    marks = table("marks", column("kind"), column("key"), column("value"))
    connection.execute(marks.insert(), {"kind": "prompts", "key": "journal", "value": b"1"})


def _add_score_columns(connection: Connection) -> None:
    for definition in (
        f"doubt {Key.compile(connection.dialect)} NOT NULL DEFAULT ''",
        "revision INTEGER NOT NULL DEFAULT '0'",
        "parts TEXT NOT NULL DEFAULT ''",
        f"scored {Double().compile(connection.dialect)} NOT NULL DEFAULT '0'",
    ):
        connection.exec_driver_sql(f"ALTER TABLE scores ADD COLUMN {definition}")


def _to_format_3(connection: Connection) -> None:
    _add_provenance(connection)
    _add_score_columns(connection)


_TO: dict[int, Callable[[Connection], None]] = {2: _add_leases, 3: _to_format_3}


def read_format(connection: Connection) -> int | None:
    return connection.scalar(select(func.max(formats.c.version)))


def migrate(connection: Connection) -> None:
    """Bring the journal to the newest format. It runs in the caller's transaction, so a crash leaves the old one whole."""
    for version in range((read_format(connection) or FORMAT) + 1, FORMAT + 1):
        _TO[version](connection)
        connection.execute(formats.insert(), {"version": version})
