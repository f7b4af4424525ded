"""One quantity across arms: its means, its paired differences and their verdicts, on the trials that count."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from fleetable.stats.means import ALPHA, Floats, Interval, Labels, Mask, is_binary, item_means, mean_interval
from fleetable.stats.paired import Difference, paired
from fleetable.stats.verdicts import Verdict, decide, equivalence_alpha, holm
from fleetable.study.analysis import threats
from fleetable.study.analysis.records import Contrast, Estimate, Threat
from fleetable.study.analysis.sequence import SequentialTest


class Pair(NamedTuple):
    """The trials of an arm and of its baseline that count. Each array is items by epochs."""

    arm: Floats
    baseline: Floats
    arm_missing: Mask
    """The trials that should count and have no value."""
    baseline_missing: Mask

    @property
    def missing(self) -> int:
        return int(self.arm_missing.sum() + self.baseline_missing.sum())

    def filled(self, arm_score: float, baseline_score: float) -> "Pair":
        """The same pair, had each side's missing trials got these scores."""
        return self._replace(
            arm=np.where(self.arm_missing, arm_score, self.arm),
            baseline=np.where(self.baseline_missing, baseline_score, self.baseline),
        )


class _Decision(NamedTuple):
    difference: Difference
    verdict: Verdict
    p_adjusted: float | None


@dataclass
class Measure:
    values: dict[str, Floats]
    """Each arm's values as items by epochs, whether or not they count."""
    ended: dict[str, Mask]
    units: Labels
    """For each item, the place of its unit in the plan."""
    finished: dict[str, int]
    """For each arm, how many units at the start of the plan have finished. Only those count."""
    baselines: dict[str, str]
    clusters: Labels | None
    scale: Interval | None
    higher_is_better: bool
    margin: float | None
    family: int
    """How many tests the verdicts must allow for."""
    find_threats: Callable[[str, str], list[Threat]]
    """Gives the threats to a pair of arms, other than those from missing trials."""
    sequential: frozenset[str] = frozenset()
    """The arms whose runs could stop early, so that only a confidence sequence is valid for them."""
    bold: frozenset[str] = frozenset()
    """Those of them whose sequences bet as in fleetable 0.1.0."""
    shared: bool = False
    """Whether the arms share steps."""
    may_be_rate: bool = True
    as_baseline: dict[str, Floats] | None = None
    """The values that each arm has when another is compared with it, if they are not its own."""

    def __post_init__(self) -> None:
        seen = np.concatenate([values[~np.isnan(values)] for values in self.values.values()])
        self.is_rate = self.may_be_rate and len(seen) > 0 and is_binary(seen) and self.scale in (None, (0, 1))
        if self.is_rate:
            self.scale = (0, 1)
        self.means = {arm: item_means(values) for arm, values in self.values.items()}
        """Each arm's value on each item, whether or not it counts."""

    def within(self, rows: Mask, family: int) -> Self:
        """The same measure on some of the items."""
        return replace(
            self,
            values={arm: values[rows] for arm, values in self.values.items()},
            as_baseline=self.as_baseline and {arm: values[rows] for arm, values in self.as_baseline.items()},
            ended={arm: ended[rows] for arm, ended in self.ended.items()},
            units=self.units[rows],
            clusters=None if self.clusters is None else self.clusters[rows],
            family=family,
        )

    def counted_rows(self, *arms: str) -> Mask:
        """The items that count when these arms are compared: the prefix of the plan that all of them finished."""
        return self.units < min(self.finished[arm] for arm in arms)

    def counted(self, arm: str, *others: str) -> Floats:
        """An arm's values, with NaN for those that don't count when it is compared with these others."""
        return np.where(self.counted_rows(arm, *others)[:, None], self.values[arm], np.nan)

    def differences(self, arm: str) -> Floats:
        """The arm less its baseline on each item, with NaN for an item that doesn't count."""
        baseline = self.baselines[arm]
        return np.where(
            self.counted_rows(arm, baseline), self.means[arm] - item_means(self._sides(arm)[baseline]), np.nan
        )

    def gains(self, arm: str) -> Floats:
        """An arm's differences, signed so that a gain is positive."""
        return self.differences(arm) * (1 if self.higher_is_better else -1)

    def pair(self, arm: str) -> Pair:
        baseline = self.baselines[arm]
        # The unit at which the prefix ends is there because it is slow, so to leave it out would not be neutral.
        # A confidence sequence holds wherever it ends.
        first_unfinished = self.units == min(self.finished[arm], self.finished[baseline])
        if arm in self.sequential or not (self.ended[arm].any() and self.ended[baseline].any()):
            first_unfinished[:] = False
        counted = self.counted_rows(arm, baseline)[:, None]
        sides = self._sides(arm)
        values = [np.where(counted, own, np.nan) for own in sides.values()]
        missing = [
            (counted & self.ended[name] & np.isnan(own)) | first_unfinished[:, None] for name, own in sides.items()
        ]
        return Pair(*values, *missing)

    def difference(self, arm: str, pair: Pair) -> Difference:
        """The paired difference, by the test that is valid for this arm."""
        if arm in self.sequential:
            return self._sequential_test(arm, pair).difference()
        return self._paired(pair)

    def mean(self, arm: str) -> float | None:
        return _mean(self.counted(arm))

    def bounds(self, arm: str) -> list[float | None] | None:
        """The arm's mean, had every trial that ended without a score got the lowest, and the highest, score."""
        if not self.ended[arm].any():
            return None
        unscored = self._unscored(arm)
        if not unscored.any():
            return [self.mean(arm)] * 2
        if not self.scale:
            return None
        return [_mean(np.where(unscored, end, self.counted(arm))) for end in self.scale]

    def estimates(self) -> dict[str, Estimate]:
        contrasts = self.contrasts()
        return {arm: self._estimate(arm, contrasts.get(arm)) for arm in self.values}

    def contrasts(self) -> dict[str, Contrast]:
        pairs = {arm: self.pair(arm) for arm in self.baselines}
        fixed = {arm: self.difference(arm, pair) for arm, pair in pairs.items() if arm not in self.sequential}
        p_values = {arm: difference.p for arm, difference in fixed.items() if difference.p is not None}
        return {arm: self._contrast(arm, pair, p_values, fixed.get(arm)) for arm, pair in pairs.items()}

    def unequal_loss(self, arm: str) -> Threat | None:
        sides = self._sides(arm)
        counted = self.counted_rows(*sides)[:, None]
        lost = [np.where(self.ended[name] & counted, np.isnan(values), np.nan) for name, values in sides.items()]
        return threats.unequal_loss(item_means(lost[0]), item_means(lost[1]), self.clusters)

    def _paired(self, pair: Pair, alpha: float = ALPHA) -> Difference:
        means = item_means(pair.arm), item_means(pair.baseline)
        return paired(*means, self.clusters, self.scale, alpha, shared=self.shared)

    def _sides(self, arm: str) -> dict[str, Floats]:
        """The values of an arm, and then those of its baseline."""
        baseline = self.baselines[arm]
        return {arm: self.values[arm], baseline: (self.as_baseline or self.values)[baseline]}

    def _unscored(self, arm: str) -> Mask:
        return self.counted_rows(arm)[:, None] & self.ended[arm] & np.isnan(self.values[arm])

    def _estimate(self, arm: str, contrast: Contrast | None) -> Estimate:
        values = self.counted(arm)
        scored = int((~np.isnan(values)).sum())
        interval = None
        if scored:
            means = item_means(values)
            known = ~np.isnan(means)
            clusters = None if self.clusters is None else self.clusters[known]
            interval = mean_interval(means[known], clusters, self.scale, scored if self.is_rate else 0)
        low, high = interval or (None, None)
        return Estimate(
            scored=scored, mean=_mean(values), low=low, high=high, is_rate=self.is_rate, vs_control=contrast
        )

    def _contrast(self, arm: str, pair: Pair, p_values: dict[str, float], fixed: Difference | None) -> Contrast:
        difference, verdict, p_adjusted = self._decide(arm, pair, p_values, fixed)
        from_missing = []
        if pair.missing and (threat := self.unequal_loss(arm)):
            from_missing.append(threat)
        if pair.missing and verdict != "inconclusive" and self._could_be_overturned(arm, pair, verdict, p_values):
            from_missing.append(threats.missing(is_bounded=self.scale is not None))
        found = from_missing + self.find_threats(arm, self.baselines[arm])
        if any(threat.code in ("unequal_loss", "not_exercised") for threat in found):
            verdict = "inconclusive"
        low, high = difference.interval or (None, None)
        return Contrast(
            baseline=self.baselines[arm],
            pairs=difference.pairs,
            diff=difference.diff,
            se=difference.se,
            low=low,
            high=high,
            p=difference.p,
            p_adjusted=p_adjusted,
            method=difference.method,
            verdict=verdict,
            caveat=from_missing[0].text if from_missing else None,
            threats=found,
        )

    def _could_be_overturned(self, arm: str, pair: Pair, verdict: Verdict, p_values: dict[str, float]) -> bool:
        if not self.scale:
            return True
        low, high = self.scale
        extremes = (pair.filled(low, high), pair.filled(high, low))
        return any(self._decide(arm, extreme, p_values).verdict != verdict for extreme in extremes)

    def _decide(self, arm: str, pair: Pair, p_values: dict[str, float], fixed: Difference | None = None) -> _Decision:
        """`p_values` holds the other arms' for Holm's adjustment, and `fixed` this pair's difference if it is known."""
        if arm in self.sequential:
            test = self._sequential_test(arm, pair)
            return _Decision(test.difference(), test.verdict(self.higher_is_better, self.margin), test.p_adjusted)
        difference = fixed or self.difference(arm, pair)
        p = None if difference.p is None else holm(p_values | {arm: difference.p}, self.family)[arm]
        strict = None
        if self.margin:
            alpha = equivalence_alpha(self.family)
            strict = self._paired(pair, alpha).interval
        verdict = decide(
            difference.interval, p, higher_is_better=self.higher_is_better, margin=self.margin, strict=strict
        )
        return _Decision(difference, verdict, p)

    def _sequential_test(self, arm: str, pair: Pair) -> SequentialTest:
        assert self.scale
        test = SequentialTest(self.units, self.scale, self.family, bold=arm in self.bold)
        counted = self.counted_rows(arm, self.baselines[arm])
        test.advance(pair.arm, pair.baseline, counted, counted)
        return test


def _mean(values: Floats) -> float | None:
    return None if np.isnan(values).all() else float(np.nanmean(item_means(values)))
