"""The migrations from each format to the next. Each spells out its tables, since schema.py has only the newest."""

import json
from collections.abc import Callable

from sqlalchemy import (
    Column,
    Connection,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    column,
    func,
    select,
    table,
)

from fleetable.journal.schema import FORMAT, Key, formats

_LOST_IN_FORMAT_2 = ("rejected", "retries_exhausted", "bad_reply", "sandbox_error", "harness_error")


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


def _lose_fleets_that_lost_an_agent(connection: Connection) -> None:
    """Until format 3, a trial that lost a worker or a guard went on and was scored. Its steps and scores are kept."""
    steps = table("steps", column("trial"), column("agent"), column("state"), column("result", LargeBinary))
    trials = table("trials", *map(column, ("id", "item", "outcome", "error")), column("counts", LargeBinary))
    scores = table("scores", column("trial"), column("name"))
    losses: dict[str, list[str]] = {}
    for trial, agent, result in connection.execute(
        select(steps.c.trial, steps.c.agent, steps.c.result).where(steps.c.state == "lost")
    ):
        outcome, detail = json.loads(result)
        # A scorer's loss is a null score, a crash is the code's own, and a citer that was refused is asked again.
        if not (agent.startswith(("@score", "citer-")) or outcome == "harness_error"):
            losses.setdefault(trial, [outcome, f"{agent}: {detail}"])
    one_off_jobs = select(scores.c.trial).where(scores.c.name == "answered")
    real_work = set(
        connection.scalars(select(trials.c.id).where(trials.c.item == "task", trials.c.id.in_(one_off_jobs)))
    )
    changes = {}
    for trial, outcome, counts in connection.execute(select(trials.c.id, trials.c.outcome, trials.c.counts)):
        if trial in real_work or outcome in _LOST_IN_FORMAT_2:
            continue
        if trial in losses or b'"flag:agent_lost"' in counts:
            outcome, error = losses.get(trial, ["harness_error", "an agent was lost, and its fleet went on"])
            flagged = json.dumps({"flag:agent_lost": 1} | json.loads(counts)).encode()
            changes[trial] = {"outcome": outcome, "error": error.replace("\0", ""), "counts": flagged}
    for trial, values in changes.items():
        connection.execute(trials.update().where(trials.c.id == trial).values(values))


def _add_images(connection: Connection) -> None:
    columns = Column("digest", Key, primary_key=True), Column("body", LargeBinary, nullable=False)
    Table("images", MetaData(), *columns).create(connection)


def _to_format_3(connection: Connection) -> None:
    _lose_fleets_that_lost_an_agent(connection)
    _add_provenance(connection)
    _add_score_columns(connection)
    _add_images(connection)


_TO: dict[int, Callable[[Connection], None]] = {2: _add_leases, 3: _to_format_3}


def read_format(connection: Connection) -> int | None:
    return connection.scalar(select(func.max(formats.c.version)))


def migrate(connection: Connection) -> None:
    """Bring the journal to the newest format. It runs in the caller's transaction, so a crash leaves the old one whole."""
    for version in range((read_format(connection) or FORMAT) + 1, FORMAT + 1):
        _TO[version](connection)
        connection.execute(formats.insert(), {"version": version})
