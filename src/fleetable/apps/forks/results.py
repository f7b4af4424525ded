"""What a fork reports. These records are plain mappings, with the keys of `fork --json`."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from fleetable.core.records import Record
from fleetable.stats.means import Floats, is_binary, mean_interval
from fleetable.stats.paired import Difference
from fleetable.stats.verdicts import Verdict, decide


class ForkCost(Record):
    """What continuations cost beyond their kept steps."""

    continuations: int
    calls: int
    tokens: int | None
    usd: float | None


class ForkEstimate(ForkCost):
    """What `fork --dry-run --json` prints. Continuations that the journal already has are not counted."""

    most_continuations: int
    summary: str


class Turn(Record):
    agent: str
    turn: int


class Group(Record):
    """The continuations from one point, with one change."""

    continuations: int
    scored: int
    mean: float | None
    low: float | None
    high: float | None
    outcomes: dict[str, int]


class Effect(Record):
    diff: float | None
    low: float | None
    high: float | None
    p: float | None
    verdict: Verdict


class Tested(Turn):
    """The turn that the search settled on, and the share of fresh continuations that succeed on each side of it."""

    step: int
    reply: str
    before: Group
    after: Group
    effect: Effect


class Tried(Turn):
    """All the continuations from before one turn. With no agent, they kept every turn."""

    scored: int
    successes: int


class ContinuationRow(Turn):
    id: str
    changed: bool
    outcome: str
    score: float | None
    output: str


class ForkResult(Record):
    """What `fork --json` prints. A fork at a turn has the keys up to `effect`, and a search those from `success` on."""

    arm: str
    item: str
    epoch: int
    metric: str
    recorded: float | None
    """The score of the trial itself."""
    summary: str
    warnings: list[str]
    paid: ForkCost
    continuations: list[ContinuationRow]

    agent: str = ""
    turn: int = 0
    change: dict[str, Any] | None = None
    unchanged: Group | None = None
    changed: Group | None = None
    effect: Effect | None = None
    """The changed continuations less the unchanged ones."""

    success: float | None = None
    """A continuation counts as a success if its score is this one, or better."""
    decisive: Turn | None = None
    tested: Tested | None = None
    tried: list[Tried] | None = None


def group_of(values: Floats, outcomes: Sequence[str], scale: tuple[float, float] | None) -> Group:
    mean = low = high = None
    if len(values):
        mean = float(values.mean())
        binary_trials = len(values) if is_rate(values, scale) else 0
        low, high = mean_interval(values, None, scale, binary_trials) or (None, None)
    counts = dict(Counter(outcomes))
    return Group(continuations=len(outcomes), scored=len(values), mean=mean, low=low, high=high, outcomes=counts)


def is_rate(values: Floats, scale: tuple[float, float] | None) -> bool:
    return scale in (None, (0, 1)) and is_binary(np.asarray(values))


def effect_of(difference: Difference, *, higher_is_better: bool) -> Effect:
    verdict = decide(difference.interval, difference.p, higher_is_better=higher_is_better, margin=None, strict=None)
    low, high = difference.interval or (None, None)
    return Effect(diff=difference.diff, low=low, high=high, p=difference.p, verdict=verdict)
