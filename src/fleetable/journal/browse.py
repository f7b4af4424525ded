"""Reads for looking around in a large journal. Each takes only the rows and columns that one look needs."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Executable, case, func, null, or_, select

from fleetable.journal.schema import marks, messages, runs, scores, steps, trials
from fleetable.journal.steps import Step

_BATCH = 1000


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


def read_runs(connection: Connection) -> list[RunRecord]:
    """Read the row of each process that opened a runtime, the latest first."""
    return [RunRecord(*row) for row in connection.execute(select(runs).order_by(runs.c.started.desc()))]


def count_results(connection: Connection) -> ResultCounts:
    queries = (select(func.count()).select_from(table) for table in (trials, scores, marks))
    return ResultCounts(*(connection.scalar(query) or 0 for query in queries))


def read_failures(connection: Connection) -> dict[str, str]:
    """Read the outcome of each trial that ended other than by its answer."""
    return dict(connection.execute(select(trials.c.id, trials.c.outcome).where(trials.c.outcome != "completed")).all())


def read_excerpts(connection: Connection, ids: Collection[str], length: int) -> dict[str, str]:
    """Read the start of each trial's answer, or of its error if it has none."""
    text = case((trials.c.output == "", trials.c.error), else_=trials.c.output)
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


def all_messages(connection: Connection) -> Iterator[tuple[str, bytes]]:
    return _stream(connection, select(messages.c.digest, messages.c.body))


def all_turns(connection: Connection) -> Iterator[tuple[str, str, bytes | None]]:
    """Stream each step's trial and inputs, with its result if that is a model's or a tool's."""
    spoke = (steps.c.state == "done") & (steps.c.kind.startswith("model") | (steps.c.kind == "tool"))
    return _stream(connection, select(steps.c.trial, steps.c.inputs, case((spoke, steps.c.result), else_=null())))


def all_endings(connection: Connection) -> Iterator[tuple[str, str]]:
    """Stream each trial's answer with its error, and each score's reason."""
    yield from _stream(connection, select(trials.c.id, trials.c.output + "\n" + trials.c.error))
    yield from _stream(connection, select(scores.c.trial, scores.c.reason).where(scores.c.reason != ""))


def _steps(connection: Connection, trial: str, condition: ColumnElement[bool]) -> list[Step]:
    query = select(steps).where(steps.c.trial == trial, condition).order_by(steps.c.agent, steps.c.seq)
    return list(map(Step._make, connection.execute(query).all()))


def _stream(connection: Connection, query: Executable) -> Iterator[Any]:
    with connection.execute(query.execution_options(yield_per=_BATCH)) as rows:
        for batch in rows.partitions():
            yield from batch
