"""One arm's recorded trials on today's items, as arrays of items by epochs. NaN is no value."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator

import msgspec
import numpy as np
from sqlalchemy import Connection

from fleetable.agent.trial import ACCOUNT
from fleetable.core.outcomes import LOST
from fleetable.core.usage import Spend
from fleetable.journal.records import ScoreRecord, TrialRecord, read_trials
from fleetable.judge.judge import INCONSISTENT
from fleetable.scoring.command import Command
from fleetable.scoring.curves import Point, read_points
from fleetable.stats.means import Floats
from fleetable.study.spec.arms import Arm
from fleetable.study.spec.design import Design

COSTS = ("usd", "tokens", "seconds")

Scores = dict[str, ScoreRecord | None]


def current_trials(design: Design, arm: Arm, connection: Connection) -> Iterator[tuple[int, TrialRecord, Scores]]:
    """Each trial that belongs to the study as it stands, with its item's position and its scores by name."""
    positions = {design.item_key(arm, item): index for index, item in enumerate(design.items)}
    for record, scores in read_trials(connection, arm.id):
        if (index := positions.get(record.item_key)) is not None and record.epoch < design.settings.epochs:
            item = design.items[index]
            yield index, record, {s.label: scores.get(design.scorer_key(s, item)) for s in design.settings.scorers}


def item_means(values: Floats) -> Floats:
    """The item is the unit, so its epochs are averaged first."""
    counts = (~np.isnan(values)).sum(axis=1)
    return np.where(counts > 0, np.nansum(values, axis=1) / np.maximum(counts, 1), np.nan)


class ArmResults:
    def __init__(self, design: Design, arm: Arm, connection: Connection | None) -> None:
        shape = (len(design.items), design.settings.epochs)
        self.arm = arm
        self.ended = np.zeros(shape, bool)
        self.scores = {scorer.label: np.full(shape, np.nan) for scorer in design.settings.scorers}
        self.costs = {name: np.full(shape, np.nan) for name in COSTS}
        self.counts: defaultdict[str, Floats] = defaultdict(lambda: np.zeros(shape))
        self.accounts: defaultdict[str, Floats] = defaultdict(lambda: np.full(shape, np.nan))
        self.curves: defaultdict[str, list[list[list[float]]]] = defaultdict(list)
        """The fleet's own figures, and each trial's points of its curves."""
        self.found: dict[tuple[int, int], set[str]] = {}
        """Each trial's verified findings."""
        self._curved = {s.label: s.curve for s in design.settings.scorers if isinstance(s, Command) and s.curve}
        self.outcomes: Counter[str] = Counter()
        self.errors: Counter[tuple[str, str]] = Counter()
        self.null_scores: Counter[tuple[str, str]] = Counter()
        self.not_scored = 0
        self.settled = np.zeros(shape, bool)
        """Ended, with no scorer still to come."""
        self.judge_models: defaultdict[str, set[str]] = defaultdict(set)
        self.inconsistent: Counter[str] = Counter()
        self.spend, self.judging = Spend(), [0, 0.0]
        self.unmetered = self.unpriced = 0
        self.period = (math.inf, -math.inf)
        for index, record, scores in current_trials(design, arm, connection) if connection else ():
            self._add_trial((index, record.epoch), record)
            self.settled[index, record.epoch] = record.outcome in LOST or None not in scores.values()
            if record.outcome not in LOST:
                self._add_scores((index, record.epoch), scores)

    def total(self, prefix: str) -> dict[str, int]:
        """The sums of the trials' counts whose names start so."""
        return {
            name.removeprefix(prefix): int(c.sum())
            for name, c in sorted(self.counts.items())
            if name.startswith(prefix)
        }

    def _add_trial(self, cell: tuple[int, int], record: TrialRecord) -> None:
        usage = record.usage
        self.ended[cell] = True
        self.outcomes[record.outcome] += 1
        self.period = (min(self.period[0], record.finished), max(self.period[1], record.finished))
        self.unmetered += usage is None
        self.unpriced += record.usd is None
        self.spend.add(usage or Spend().usage, record.usd or 0)
        self.spend.calls += record.calls - 1
        for name, count in msgspec.json.decode(record.counts).items():
            if not name.startswith(ACCOUNT):
                self.counts[name][cell] = count
            elif isinstance(count, list):
                self.curves[name.removeprefix(ACCOUNT)] += [count] * (record.outcome not in LOST)
            elif count is not None and record.outcome not in LOST:
                self.accounts[name.removeprefix(ACCOUNT)][cell] = count
        if record.outcome in LOST:
            self.errors[record.outcome, record.error] += 1
            return
        for name, value in zip(COSTS, (record.usd, usage and usage.total, record.seconds), strict=True):
            self.costs[name][cell] = np.nan if value is None else value

    def _add_scores(self, cell: tuple[int, int], scores: Scores) -> None:
        self.not_scored += None in scores.values()
        for name, score in scores.items():
            if score is None:
                continue
            if score.value is None:
                self.null_scores[name, score.reason] += 1
            else:
                self.scores[name][cell] = score.value
                if name in self._curved:
                    self._add_curve(cell, name, read_points(score.reason))
            self.judge_models[name].add(score.model)
            self.inconsistent[name] += score.reason.startswith(INCONSISTENT)
            self.judging[0] += score.tokens or 0
            self.judging[1] += math.nan if score.usd is None else score.usd

    def _add_curve(self, cell: tuple[int, int], name: str, points: list[Point]) -> None:
        curve = [[point.x, point.y] for point in points]
        if (unit := self._curved[name]) == "tokens":
            self.found[cell] = {point.name for point in points}
            curve = [[0, 0], *curve, [float(np.nan_to_num(self.costs[unit][cell])), self.scores[name][cell]]]
        self.curves[f"{name}/{unit}"].append(curve)
