"""A trial that shares steps: what it may take from its baseline's trial, and where it went another way."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

import msgspec

from fleetable.agent.transcript import owner
from fleetable.agent.trial import DISTURBANCES, MAIN, SCORING
from fleetable.core.outcomes import LOST
from fleetable.journal.records import TrialRecord, read_steps, read_trial
from fleetable.journal.sharing import Sharing
from fleetable.journal.steps import Step, TrialLog
from fleetable.journal.store import Store
from fleetable.study.analysis.records import Divergence
from fleetable.study.analysis.sharing import FOLLOWED, HOUR, HOURS_OLD, UNPAIRED, as_counts
from fleetable.study.run.plan import Job


class Followed(NamedTuple):
    """The baseline's trial that a trial follows."""

    record: TrialRecord
    calls: list[Step]
    """The model calls of its fleet."""


class _Origin(msgspec.Struct):
    """All that is needed here of a reply."""

    shared: bool = False


def start_sharing(store: Store, log: TrialLog, job: Job) -> Followed | None:
    """Let a trial take the replies of its source, if that one has ended. In any case, others may take its own."""
    log.sharing = Sharing()
    if job.source is None:
        return None
    with store.connect() as connection:
        record = read_trial(connection, job.source)
        if record is None:
            return None
        steps = read_steps(connection, job.source)
    taken = {key for key, step in log.recorded.items() if step.state != "begun"}
    log.sharing = Sharing(steps, _of_the_fleet(steps), taken)
    return Followed(record, [step for step in _of_the_fleet(steps) if step.is_model_call])


def sharing_counts(store: Store, followed: Followed, trial: str, outcome: str, output: str) -> dict[str, int]:
    """The counts that say how a trial, which has just ended so, compares with the one that it followed."""
    record = followed.record
    with store.connect() as connection:
        calls = [step for step in _of_the_fleet(read_steps(connection, trial)) if step.is_model_call]
    counts = {}
    if (hours := _hours_old(record)) > 0 and any(map(_was_shared, calls)):
        counts[HOURS_OLD] = hours
    if record.outcome in LOST or any(map(record.has_flag, DISTURBANCES)):
        return counts | {UNPAIRED: 1}
    divergence = _find_divergence(calls, outcome, output, followed)
    return counts | {FOLLOWED + record.arm: 1, **(as_counts(divergence) if divergence else {})}


def _hours_old(record: TrialRecord) -> int:
    """The age of a trial's oldest reply, which it may itself have taken from another."""
    return int((time.time() - record.finished) / HOUR) + msgspec.json.decode(record.counts).get(HOURS_OLD, 0)


def _was_shared(call: Step) -> bool:
    return call.state == "done" and msgspec.json.decode(call.result, type=_Origin).shared


def _find_divergence(calls: Sequence[Step], outcome: str, output: str, followed: Followed) -> Divergence | None:
    different = [pair for pair in _side_by_side(calls, followed.calls) if not _are_the_same(*pair)]
    if paid := [ours for ours, _ in different if ours and ours.state == "done"]:
        agent, turn = _place(min(paid, key=lambda step: step.started), calls)
        return Divergence(cause="request", agent=agent, turn=turn)
    if unasked := [theirs for _, theirs in different if theirs]:
        agent, turn = _place(min(unasked, key=lambda step: step.started), followed.calls)
    elif calls:
        agent, turn = _place(max(calls, key=lambda step: step.started), calls)
    else:
        agent, turn = MAIN, 1
    if outcome != followed.record.outcome:
        return Divergence(cause="ending", agent=agent, turn=turn)
    if output != followed.record.output:
        return Divergence(cause="output", agent=agent, turn=turn)
    return Divergence(cause="request", agent=agent, turn=turn) if different else None


def _side_by_side(ours: Iterable[Step], theirs: Iterable[Step]) -> Iterator[tuple[Step | None, Step | None]]:
    """Pair two trials' calls as `Sharing` does: by agent and kind, and then by count."""
    sides: defaultdict[tuple[str, str], tuple[list[Step], list[Step]]] = defaultdict(lambda: ([], []))
    for side, calls in enumerate((ours, theirs)):
        for step in calls:
            sides[step.agent, step.kind][side].append(step)
    for pair in sides.values():
        yield from zip_longest(*pair)


def _are_the_same(ours: Step | None, theirs: Step | None) -> bool:
    if ours and ours.state == "done":
        return _was_shared(ours)
    # A call that was cancelled was never made.
    states = {step.state if step else "cancelled" for step in (ours, theirs)}
    return len(states) == 1


def _place(step: Step, calls: Iterable[Step]) -> tuple[str, int]:
    """A call's agent and turn. A summary belongs to the turn that follows it, and a guard's call to the one before."""
    agent = owner(step.agent)
    earlier = sum(call.agent == agent and call.kind == "model" and call.started < step.started for call in calls)
    return agent, earlier + 1 if step.agent == agent else max(1, earlier)


def _of_the_fleet(steps: Iterable[Step]) -> Iterator[Step]:
    return (step for step in steps if not step.agent.startswith(SCORING))
