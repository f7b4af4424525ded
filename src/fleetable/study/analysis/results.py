"""One arm's recorded trials on today's items, as arrays of items by epochs. NaN stands for no value."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import TypeVar

import msgspec
import numpy as np
from sqlalchemy import Connection

from fleetable.agent.trial import ACCOUNT
from fleetable.core.items import Item
from fleetable.core.outcomes import LOST
from fleetable.core.usage import Spend, Usage
from fleetable.journal.provenance import UNRECORDED, Provenance, count_provenance, read_provenance
from fleetable.journal.records import ScoreRecord, TrialRecord, by_label, has_calls, read_trials
from fleetable.judge.judge import INCONSISTENT
from fleetable.runtime.prices import cost_at_todays_price
from fleetable.scoring.curves import Point, read_points
from fleetable.stats.means import Floats, Mask
from fleetable.study.spec.arms import Arm
from fleetable.study.spec.design import Design

T = TypeVar("T")

COSTS = ("usd", "tokens", "seconds")
MAX_PART_NAMES = 200
"""A comparison shows at most this many of an arm's further scores, since each takes an array."""
_SOMETHING_IS_MISSING = re.compile(
    r"No module named \S+|Cannot find module \S+|can't open file \S+|cannot open \S+|\S+: (?:command )?not found"
)

Scores = dict[str, ScoreRecord | None]
Cell = tuple[int, int]
"""The place of a trial in the arrays: its item's row, and its epoch."""


def current_trials(design: Design, arm: Arm, connection: Connection) -> Iterator[tuple[int, TrialRecord, Scores]]:
    """Give each trial that belongs to the study as it stands, with its item's row and its scores by name."""
    for row, record, stored in _current_records(design, arm, connection):
        yield row, record, _labelled(stored, design.scorer_keys(arm, design.items[row]))


def has_unseen_calls(arm: Arm, connection: Connection) -> bool:
    """As `ArmResults.has_unseen_calls`, for a reader that takes one trial at a time."""
    return arm.settings.fleet.may_call_unseen and not has_calls(connection, arm.id)


def game_keys(design: Design, arm: Arm, item: Item) -> dict[str, str]:
    """Give the key of each pairwise score of a trial, by `judge/rival`."""
    return {
        f"{scorer.label}/{rival.name}": design.scorer_key(scorer, item, rival)
        for scorer in design.settings.scorers
        for rival in design.rivals(scorer, arm)
        if rival is not arm
    }


def _current_records(
    design: Design, arm: Arm, connection: Connection
) -> Iterator[tuple[int, TrialRecord, dict[str, ScoreRecord]]]:
    return among_current(design, arm, read_trials(connection, arm.id))


def among_current(
    design: Design, arm: Arm, trials: Iterable[tuple[TrialRecord, T]]
) -> Iterator[tuple[int, TrialRecord, T]]:
    """Keep the trials that belong to the study as it stands, each with its item's row, and at today's price."""
    rows = {design.item_key(arm, item): row for row, item in enumerate(design.items)}
    models = list(arm.settings.model_copy(update={"scorers": []}).models())
    for record, stored in trials:
        row = rows.get(record.item_key)
        if row is None or record.epoch >= design.settings.epochs:
            continue
        if arm.is_seeded and record.id != arm.trial_id(record.item_key, record.epoch):
            continue
        if arm.repriced:
            record = record._replace(usd=cost_at_todays_price(models, record.usage, record.usd))
        yield row, record, stored


def _labelled(stored: dict[str, ScoreRecord], keys: dict[str, str]) -> Scores:
    return dict.fromkeys(keys) | by_label(stored, keys)


class ArmResults:
    """Everything that the journal holds of an arm. Which of these trials count is for `Evidence` to say."""

    def __init__(self, design: Design, arm: Arm) -> None:
        shape = (len(design.items), design.settings.epochs)
        scorers = design.settings.scorers
        self.arm = arm
        self.totals_only = design.holdout
        """Whether nothing that could quote an item may be shown."""
        self.ended = np.zeros(shape, bool)
        self.settled = np.zeros(shape, bool)
        """The trials that have ended and wait for no scorer."""
        self.end_times = np.full(shape, np.nan)
        self.scores = {scorer.label: np.full(shape, np.nan) for scorer in scorers}
        self.parts: defaultdict[str, Floats] = defaultdict(lambda: np.full(shape, np.nan))
        """The further scores of scorers that give several, by `scorer.name`."""
        self.games: defaultdict[str, Floats] = defaultdict(lambda: np.full(shape, np.nan))
        """This arm's share of the win against each arm that it has met, by `judge/rival`."""
        self.output_lengths = np.full(shape, np.nan)
        """The characters in the answer of each trial that was not lost."""
        self.costs = {name: np.full(shape, np.nan) for name in COSTS}
        self.counts: defaultdict[str, Floats] = defaultdict(lambda: np.zeros(shape))
        self.accounts: defaultdict[str, Floats] = defaultdict(lambda: np.full(shape, np.nan))
        """The figures that the fleet reported of itself."""
        self.curves: defaultdict[str, list[list[list[float]]]] = defaultdict(list)
        """For each curve, the points of each trial."""
        self.findings: dict[Cell, set[str]] = {}
        """The names of each trial's verified findings."""
        self.outcomes: Counter[str] = Counter()
        self.errors: Counter[tuple[str, str]] = Counter()
        """The lost trials, by outcome and error."""
        self.null_scores: Counter[tuple[str, str]] = Counter()
        """The scores that could not be given, by scorer and reason."""
        self.doubts: Counter[tuple[str, str]] = Counter()
        """How often each scorer doubted its own reading of a whole answer, by scorer and kind of doubt."""
        self.inconsistent: Counter[str] = Counter()
        """For each pairwise judge, how often its verdict changed with the order."""
        self.judge_models: defaultdict[str, set[str]] = defaultdict(set)
        self.test_failures: dict[str, str | None] = {}
        """For each scorer that runs tests, how they failed if they failed alike on every trial, and otherwise None."""
        self.code: defaultdict[Provenance, Mask] = defaultdict(lambda: np.zeros(shape, bool))
        """For each version of the code, the trials that it ran."""
        self.spend = Spend()
        self.judging_tokens = 0
        self.judging_usd = 0.0
        self.awaiting_scores = 0
        self.unmetered = 0
        """How many trials have no token counts."""
        self.unpriced = 0
        """How many trials have no cost in money."""
        self._curve_units = {scorer.label: scorer.curve for scorer in scorers if scorer.curve}
        self._test_scorers = {scorer.label for scorer in scorers if scorer.needs_sandbox}

    @classmethod
    def read(cls, design: Design, arm: Arm, connection: Connection) -> "ArmResults":
        results = cls(design, arm)
        versions = list(count_provenance(connection, arm.id))
        by_trial = read_provenance(connection, arm.id) if len(versions) > 1 else None  # there is seldom more than one
        has_games = any(scorer.needs_rival for scorer in design.settings.scorers)
        for row, record, stored in _current_records(design, arm, connection):
            cell = (row, record.epoch)
            keys = design.scorer_keys(arm, design.items[row])
            scores = _labelled(stored, keys)
            if has_games:
                results._add_games(cell, stored, game_keys(design, arm, design.items[row]), set(keys.values()))
            results._add_trial(cell, record)
            results.settled[cell] = record.outcome in LOST or None not in scores.values()
            if record.outcome not in LOST:
                results._add_scores(cell, record, scores)
            if by_trial is not None:
                results.code[by_trial.get(record.id, UNRECORDED)][cell] = True
        if len(versions) == 1 and results.trials:
            results.code[versions[0]] = results.ended
        if results.has_unseen_calls:
            results.unmetered = results.unpriced = results.trials
            results.costs["tokens"][:] = results.costs["usd"][:] = np.nan
        return results

    @property
    def trials(self) -> int:
        """How many trials have ended."""
        return self.outcomes.total()

    @property
    def pending(self) -> int:
        return self.ended.size - self.trials

    @property
    def has_unseen_calls(self) -> bool:
        """Whether the user's own code answered with no call through fleetable, as it does if it uses its own SDK."""
        return self.arm.settings.fleet.may_call_unseen and self.outcomes["completed"] > 0 and not self.spend.calls

    def scored(self, label: str) -> int:
        """How many trials have a score from this scorer."""
        return int((~np.isnan(self.values(label))).sum())

    def values(self, label: str) -> Floats:
        """The scores of a scorer, or of one of its parts."""
        return self.scores[label] if label in self.scores else self.parts.get(label, np.full(self.ended.shape, np.nan))

    def count(self, name: str) -> int:
        """The sum of one count over all trials."""
        return int(self.counts[name].sum()) if name in self.counts else 0

    def totals(self, prefix: str) -> dict[str, int]:
        """The sums of the counts whose names start with this prefix, by the rest of the name."""
        return {name.removeprefix(prefix): self.count(name) for name in sorted(self.counts) if name.startswith(prefix)}

    def _add_trial(self, cell: Cell, record: TrialRecord) -> None:
        usage = record.usage
        is_lost = record.outcome in LOST
        self.ended[cell] = True
        self.end_times[cell] = record.finished
        self.outcomes[record.outcome] += 1
        self.spend.add(usage or Usage(), record.usd or 0)
        self.spend.calls += record.calls - 1  # `add` counted the trial as one call
        if usage is None:
            self.unmetered += 1
        if record.usd is None:
            self.unpriced += 1
        for name, count in msgspec.json.decode(record.counts).items():
            if not name.startswith(ACCOUNT):
                self.counts[name][cell] = count
            elif is_lost or count is None:
                continue
            elif isinstance(count, list):
                self.curves[name.removeprefix(ACCOUNT)].append(count)
            else:
                self.accounts[name.removeprefix(ACCOUNT)][cell] = count
        if is_lost:
            self.errors[record.outcome, record.error] += 1
            return
        self.output_lengths[cell] = len(record.output)
        self.costs["seconds"][cell] = record.seconds
        if usage is not None:
            self.costs["tokens"][cell] = usage.total
        if record.usd is not None:
            self.costs["usd"][cell] = record.usd

    def _add_scores(self, cell: Cell, record: TrialRecord, scores: Scores) -> None:
        if None in scores.values():
            self.awaiting_scores += 1
        for name, score in scores.items():
            if score is None:
                continue
            if name not in self.scores:
                self._add_part(cell, name, score)
                continue
            self.judge_models[name].add(score.model)
            self._add_judging_cost(score)
            if score.reason.startswith(INCONSISTENT):
                self.inconsistent[name] += 1
            if score.value is None:
                self.null_scores[name, score.reason] += 1
                continue
            self.scores[name][cell] = score.value
            if score.doubt and record.outcome == "completed":
                self.doubts[name, score.doubt] += 1
            if name in self._curve_units:
                self._add_curve(cell, name, read_points(score.reason))
            if name in self._test_scorers:
                self._add_test_run(name, record.item, score)

    def _add_part(self, cell: Cell, name: str, score: ScoreRecord) -> None:
        if score.value is not None and (name in self.parts or len(self.parts) < MAX_PART_NAMES):
            self.parts[name][cell] = score.value

    def _add_games(self, cell: Cell, stored: dict[str, ScoreRecord], keys: dict[str, str], paid: set[str]) -> None:
        """`paid` holds the keys of the scores whose cost is counted already."""
        for name, key in keys.items():
            score = stored.get(key)
            if score and score.value is not None:
                self.games[name][cell] = score.value
            if score and key not in paid:
                self._add_judging_cost(score)
                paid.add(key)

    def _add_judging_cost(self, score: ScoreRecord) -> None:
        self.judging_tokens += score.tokens or 0
        self.judging_usd += math.nan if score.usd is None else score.usd

    def _add_curve(self, cell: Cell, name: str, points: list[Point]) -> None:
        curve = [[point.x, point.y] for point in points]
        unit = self._curve_units[name]
        if unit == "tokens":
            self.findings[cell] = {point.name for point in points}
            end = [float(np.nan_to_num(self.costs[unit][cell])), self.scores[name][cell]]
            curve = [[0, 0], *curve, end]
        self.curves[f"{name}/{unit}"].append(curve)

    def _add_test_run(self, name: str, item: str, score: ScoreRecord) -> None:
        """Two failures are alike if they differ only in the item's id and in timings."""
        failure = None
        if not score.value:
            failure = re.sub(rf"\b{re.escape(item)}\b", "ITEM", score.reason) if item in score.reason else score.reason
            failure = re.sub(r"\d+\.\d+ ?m?s\b", "TIME", failure)
            if missing := _SOMETHING_IS_MISSING.search(failure):  # however different the tests that need it are
                failure = missing[0]
        if self.test_failures.setdefault(name, failure) != failure:
            self.test_failures[name] = None
