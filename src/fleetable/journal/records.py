"""Trials, scores and arms: how they are written to the journal and read back."""

import time
from collections.abc import Collection, Iterator
from itertools import groupby
from typing import Any, Literal, NamedTuple

import msgspec
from sqlalchemy import Connection, bindparam, select

from fleetable.core.messages import Message
from fleetable.core.usage import Usage
from fleetable.journal.rows import insert_new, upsert
from fleetable.journal.schema import arms, messages, scores, steps, trials
from fleetable.journal.step_record import Step, by_key
from fleetable.journal.writer import Writer

_PAGE = 2000


class TrialRecord(NamedTuple):
    id: str
    arm: str
    item_key: str
    item: str
    epoch: int
    outcome: str
    error: str
    calls: int
    input_tokens: int | None
    cached_tokens: int | None
    cache_write_tokens: int | None
    output_tokens: int | None
    reasoning_tokens: int | None
    usd: float | None
    seconds: float
    finished: float
    counts: bytes
    """Named counts as JSON: classes of turn, stacks seen, and flags."""
    output: str

    @property
    def usage(self) -> Usage | None:
        if self.input_tokens is None:
            return None
        return Usage(
            input=self.input_tokens,
            cached=self.cached_tokens or 0,
            cache_write=self.cache_write_tokens or 0,
            output=self.output_tokens or 0,
            reasoning=self.reasoning_tokens or 0,
        )

    def has_flag(self, name: str) -> bool:
        return f"flag:{name}" in msgspec.json.decode(self.counts)


Doubt = Literal["", "unread", "target_elsewhere"]
"""No answer could be read in a failed reply, or another was read while the target stands near its end."""


class ScoreRecord(NamedTuple):
    name: str
    value: float | None
    reason: str
    tokens: int | None = 0
    usd: float | None = 0.0
    model: str = ""
    doubt: Doubt = ""
    revision: int = 0
    parts: str = ""
    """The scorer's further scores as JSON: each one's value and reason, by its name."""

    def with_parts(self, label: str) -> dict[str, "ScoreRecord"]:
        """Give this score under a label, and each further one as `label.name`."""
        found: dict[str, ScoreRecord] = {label: self}
        if self.parts:
            for name, (value, reason) in msgspec.json.decode(self.parts).items():
                found[f"{label}.{name}"] = ScoreRecord(f"{label}.{name}", value, reason)
        return found


def by_label(stored: dict[str, ScoreRecord], keys: dict[str, str]) -> dict[str, ScoreRecord]:
    """Pick the scores that have these keys, each under its label and followed by its parts."""
    found = {}
    for label, key in keys.items():
        if key in stored:
            found |= stored[key].with_parts(label)
    return found


def put_trial(writer: Writer, trial: TrialRecord) -> None:
    writer.put(upsert(trials), trial)


def put_score(writer: Writer, trial: str, scorer: str, score: ScoreRecord) -> None:
    writer.put(upsert(scores), (trial, scorer, *score, time.time()))


def put_arm(writer: Writer, version: str, arm: str, name: str, settings: object) -> None:
    writer.put(insert_new(arms), (version, arm, name, msgspec.json.encode(settings), time.time()))


def arms_tried(connection: Connection, version: str | None = None) -> dict[str, str]:
    """Read the name of each arm that ran on this version of the study, or on any, by its identity."""
    query = select(arms.c.id, arms.c.name).order_by(arms.c.started)
    return dict(connection.execute(query.where(arms.c.version == version) if version else query).all())


def read_trials(connection: Connection, arm: str) -> Iterator[tuple[TrialRecord, dict[str, ScoreRecord]]]:
    """Read an arm's trials, each with its scores by scorer."""
    query = (
        select(trials, scores.c.scorer, *scores.c[ScoreRecord._fields])
        .outerjoin(scores, scores.c.trial == trials.c.id)
        .where(trials.c.arm == arm)
        .order_by(trials.c.id)
    )
    width = len(trials.c)
    for _, group in groupby(connection.execute(query.execution_options(yield_per=_PAGE)), key=lambda row: row[0]):
        rows = list(group)
        # Each row holds the trial's columns, then a scorer's key, then that score's columns.
        by_scorer = {row[width]: ScoreRecord(*row[width + 1 :]) for row in rows if row[width]}
        yield TrialRecord(*rows[0][:width]), by_scorer


def read_records(connection: Connection, arms: Collection[str]) -> dict[str, list[TrialRecord]]:
    """Read all trials of these arms at once, in no order. It is quicker than `read_trials`, and takes more memory."""
    found: dict[str, list[TrialRecord]] = {arm: [] for arm in arms}
    # The expression hides the index, through which rows would be fetched in a random order at twice the cost.
    query = select(trials).where(trials.c.arm.concat("").in_(found))
    for record in map(TrialRecord._make, connection.execute(query).all()):
        found[record.arm].append(record)
    return found


ScoreValues = dict[tuple[str, str], tuple[float | None, str, str]]
"""The value, the reason and the parts of each score, by trial and scorer."""


def read_values(connection: Connection) -> ScoreValues:
    query = select(scores.c.trial, scores.c.scorer, scores.c.value, scores.c.reason, scores.c.parts)
    rows = connection.execute(query).all()
    return {(trial, scorer): (value, reason, parts) for trial, scorer, value, reason, parts in rows}


Outcomes = dict[str, tuple[str, frozenset[tuple[str, int]]]]
"""Each ended trial's outcome, with the key and revision of each scorer that has seen it."""


def read_outcomes(connection: Connection, arm: str) -> Outcomes:
    """Read the outcome of each of an arm's trials, and the scorers that have seen it."""
    query = select(trials.c.id, trials.c.outcome, scores.c.scorer, scores.c.revision)
    query = query.outerjoin(scores, scores.c.trial == trials.c.id)
    found: Outcomes = {}
    alike: dict[Any, Any] = {}  # Most trials have the same value, so they share one copy of it.
    query = query.where(trials.c.arm == arm).execution_options(yield_per=_PAGE)
    for trial, outcome, scorer, revision in connection.execute(query):
        seen = found[trial][1] if trial in found else frozenset()
        value = (outcome, seen | {(scorer, revision)})
        found[trial] = alike.setdefault(value, value)
    return found


_TRIAL = select(trials).where(trials.c.id == bindparam("trial"))
_STEPS = select(steps).where(steps.c.trial == bindparam("trial")).order_by(steps.c.agent, steps.c.seq)
_MESSAGE = select(messages.c.body).where(messages.c.digest == bindparam("digest"))


def read_trial(connection: Connection, trial: str) -> TrialRecord | None:
    row = connection.execute(_TRIAL, {"trial": trial}).first()
    return TrialRecord(*row) if row else None


def read_scores(connection: Connection, trial: str) -> dict[str, ScoreRecord]:
    query = select(scores.c.scorer, *scores.c[ScoreRecord._fields]).where(scores.c.trial == trial)
    query = query.order_by(scores.c.scored)
    return {row[0]: ScoreRecord._make(row[1:]) for row in connection.execute(query)}


def has_score_parts(connection: Connection) -> bool:
    return connection.scalar(select(scores.c.trial).where(scores.c.parts != "").limit(1)) is not None


def has_calls(connection: Connection, arm: str) -> bool:
    """Whether any ended trial of an arm called a model."""
    return connection.scalar(select(trials.c.id).where(trials.c.arm == arm, trials.c.calls > 0).limit(1)) is not None


def read_steps(connection: Connection, trial: str) -> list[Step]:
    return [Step(*row) for row in connection.execute(_STEPS, {"trial": trial})]


def read_recorded(connection: Connection, trial: str) -> dict[tuple[str, int], Step]:
    """Read a trial's steps by their keys, as a `TrialLog` takes them."""
    return by_key(read_steps(connection, trial))


def read_inputs(connection: Connection, step: Step) -> list[Message]:
    bodies = (connection.execute(_MESSAGE, {"digest": key}).scalar_one() for key in step.inputs.split())
    return [msgspec.json.decode(body, type=Message) for body in bodies]


def unfinished(connection: Connection) -> set[str]:
    """Find the trials that have steps and no outcome."""
    return set(connection.scalars(select(steps.c.trial).except_(select(trials.c.id))))


def trials_like(connection: Connection, prefix: str) -> list[str]:
    return list(connection.scalars(select(steps.c.trial).where(steps.c.trial.startswith(prefix)).distinct()))


def set_lost_aside(connection: Connection, trial_ids: Collection[str], *, whole: bool = False) -> None:
    """Let lost steps, or with `whole` all steps, run again. The old ones are kept under another name."""
    if not trial_ids:
        return
    move = steps.update().where(steps.c.trial == bindparam("old")).values(trial=bindparam("aside"))
    if not whole:
        move = move.where((steps.c.state == "lost") | (steps.c.state == "cancelled"))
    connection.execute(move, [{"old": trial, "aside": f"~{time.time_ns()}~{trial}"} for trial in trial_ids])


def reopen(connection: Connection, trial_ids: Collection[str], *, whole: bool) -> None:
    """Let lost trials run again."""
    set_lost_aside(connection, trial_ids, whole=whole)
    if rows := [{"old": trial} for trial in trial_ids]:
        connection.execute(trials.delete().where(trials.c.id == bindparam("old")), rows)
        connection.execute(scores.delete().where(scores.c.trial == bindparam("old")), rows)


def forget_null_scores(connection: Connection, arm: str) -> None:
    """Let scorers that failed try again. A judge's recorded replies are read again."""
    null = scores.c.value.is_(None) & scores.c.trial.in_(select(trials.c.id).where(trials.c.arm == arm))
    set_lost_aside(connection, set(connection.scalars(select(scores.c.trial).where(null))))
    connection.execute(scores.delete().where(null))
