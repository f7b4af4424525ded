"""Reads for looking around in a large journal. Each takes only the rows and columns that one look needs."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import ColumnElement, Connection, case, func, or_, select

from fleetable.core.messages import Message
from fleetable.core.outcomes import LOST
from fleetable.journal.records import unfinished
from fleetable.journal.schema import leases, marks, messages, provenance, runs, scores, steps, trials
from fleetable.journal.steps import Step

_BATCH = 1000
_decode_message = msgspec.json.Decoder(Message).decode


class RunRecord(NamedTuple):
    """One process's row in the ledger."""

    id: str
    started: float
    spent_tokens: int
    spent_nanos: int
    held_tokens: int
    held_nanos: int
    unpriced_calls: int


class ResultCounts(NamedTuple):
    trials: int
    scores: int
    marks: int
    begun: int


def read_runs(connection: Connection) -> list[RunRecord]:
    """Read the row of each process that opened a runtime, the latest first."""
    return [RunRecord(*row) for row in connection.execute(select(runs).order_by(runs.c.started.desc()))]


def count_results(connection: Connection) -> ResultCounts:
    queries = (select(func.count()).select_from(table) for table in (trials, scores, marks, provenance))
    return ResultCounts(*(connection.scalar(query) or 0 for query in queries))


def read_failures(connection: Connection) -> dict[str, str]:
    """Read the outcome of each trial that ended other than by its answer."""
    return dict(connection.execute(select(trials.c.id, trials.c.outcome).where(trials.c.outcome != "completed")).all())


def read_excerpts(connection: Connection, ids: Collection[str], length: int) -> dict[str, str]:
    """Read the start of each trial's answer, or of its error if it has none or was lost."""
    text = case(((trials.c.output == "") | trials.c.outcome.in_(sorted(LOST)), trials.c.error), else_=trials.c.output)
    return dict(connection.execute(select(trials.c.id, func.substr(text, 1, length)).where(trials.c.id.in_(ids))).all())


def read_steps_of(connection: Connection, trial: str, agent: str) -> list[Step]:
    """Read an agent's own sequence of steps, and the sequences that it set aside."""
    # `$` sorts after `#`, and before any letter of a name.
    return _steps(connection, trial, (steps.c.agent >= agent) & (steps.c.agent <= f"{agent}$"))


def read_steps_like(connection: Connection, trial: str, *kinds: str) -> list[Step]:
    """Read a trial's steps whose kind starts with one of `kinds`."""
    return _steps(connection, trial, or_(*(steps.c.kind.startswith(kind, autoescape=True) for kind in kinds)))


class StepCount(NamedTuple):
    agent: str
    """It is empty for the steps that any agent set aside: a large fleet has tens of thousands of such sequences."""
    kind: str
    steps: int
    started: float


def count_steps(connection: Connection, trial: str) -> list[StepCount]:
    """Count a trial's steps by agent and kind, in the order in which they began."""
    agent = case((steps.c.agent.contains("#"), ""), else_=steps.c.agent).label("agent")
    own = select(agent, steps.c.kind, steps.c.started).where(steps.c.trial == trial).subquery()
    first = func.min(own.c.started)
    query = select(own.c.agent, own.c.kind, func.count(), first).group_by(own.c.agent, own.c.kind).order_by(first)
    return list(map(StepCount._make, connection.execute(query).all()))


def read_lost_steps(connection: Connection, trial: str) -> list[Step]:
    return _steps(connection, trial, steps.c.state == "lost")


def read_begun(connection: Connection) -> set[str]:
    """Find the trials that have begun and not ended, also those that still wait for their first reply."""
    return unfinished(connection) | set(connection.scalars(select(provenance.c.trial).except_(select(trials.c.id))))


def read_leases(connection: Connection) -> dict[str, str]:
    return dict(connection.execute(select(leases)).all())


def read_last_changes(connection: Connection, begun: Collection[str]) -> dict[str, float]:
    """Read when each ended trial was last ended or scored, and when each of the `begun` ones last took a step."""
    last_score = select(func.max(scores.c.scored)).where(scores.c.trial == trials.c.id).scalar_subquery()
    rows = connection.execute(select(trials.c.id, trials.c.finished, last_score)).all()
    changes = {trial: max(finished, scored or 0) for trial, finished, scored in rows}
    last_step = select(steps.c.trial, func.max(steps.c.started + steps.c.seconds)).group_by(steps.c.trial)
    for some in _batches(begun):
        changes = dict(connection.execute(last_step.where(steps.c.trial.in_(some))).all()) | changes
    return changes


def stream_steps(connection: Connection, ids: Collection[str], *kinds: str) -> Iterator[list[Step]]:
    """Stream, in batches, these trials' steps that hold a message or a failure, or are of one of `kinds`."""
    speaks = steps.c.kind.startswith("model") | steps.c.kind.in_(["tool", *kinds]) | (steps.c.inputs != "")
    query = select(steps).where(steps.c.trial.in_(ids), speaks | steps.c.state.in_(["ended", "lost"]))
    query = query.order_by(steps.c.trial, steps.c.started).execution_options(yield_per=_BATCH)
    with connection.execute(query) as rows:
        for batch in rows.partitions():
            yield list(map(Step._make, batch))


def read_messages(connection: Connection, digests: Collection[str]) -> dict[str, Message]:
    queries = (select(messages).where(messages.c.digest.in_(some)) for some in _batches(digests))
    return {key: _decode_message(body) for query in queries for key, body in connection.execute(query).all()}


def read_endings(connection: Connection, ids: Collection[str]) -> Sequence[Any]:
    """Read the id, outcome, output and error of each of these trials."""
    return connection.execute(select(*trials.c["id", "outcome", "output", "error"]).where(trials.c.id.in_(ids))).all()


def read_reasons(connection: Connection, ids: Collection[str]) -> Sequence[Any]:
    """Read the trial, name and reason of each score of these trials."""
    return connection.execute(select(*scores.c["trial", "name", "reason"]).where(scores.c.trial.in_(ids))).all()


def _batches(keys: Collection[str]) -> Iterator[list[str]]:
    listed = list(keys)
    return (listed[start : start + _BATCH] for start in range(0, len(listed), _BATCH))


def _steps(connection: Connection, trial: str, condition: ColumnElement[bool]) -> list[Step]:
    query = select(steps).where(steps.c.trial == trial, condition).order_by(steps.c.agent, steps.c.seq)
    return list(map(Step._make, connection.execute(query).all()))
