"""A trial that shares steps: what it may take from its baseline's trial, and where it went another way."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

import msgspec

from fleetable.agent.transcript import owner
from fleetable.agent.trial import MAIN, SCORING
from fleetable.core.outcomes import LOST
from fleetable.journal.records import TrialRecord, read_steps, read_trial
from fleetable.journal.sharing import Sharing
from fleetable.journal.steps import Step, TrialLog
from fleetable.journal.store import Store
from fleetable.study.analysis.records import Divergence
from fleetable.study.analysis.sharing import FOLLOWED, UNPAIRED, as_counts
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
    if followed.record.outcome in LOST:
        return {UNPAIRED: 1}
    with store.connect() as connection:
        calls = [step for step in _of_the_fleet(read_steps(connection, trial)) if step.is_model_call]
    divergence = _find_divergence(calls, outcome, output, followed)
    return {FOLLOWED + followed.record.arm: 1, **(as_counts(divergence) if divergence else {})}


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
        return msgspec.json.decode(ours.result, type=_Origin).shared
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
