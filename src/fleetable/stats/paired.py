"""The difference between two arms on the same items."""

import math
from dataclasses import dataclass

import numpy as np

from fleetable.stats.distributions import binomial_tail, normal_quantile, student_quantile, student_tail
from fleetable.stats.means import (
    ALPHA,
    Floats,
    Interval,
    Labels,
    MeanEstimate,
    clip,
    estimate_mean,
    is_binary,
    unseen_items_interval,
)

FEW = 5
"""With fewer items than this off the commonest difference, the sample says little about the spread."""


@dataclass(frozen=True)
class Difference:
    """The mean of the arm less its baseline, over `pairs` items. What can't be estimated is None."""

    pairs: int
    diff: float | None = None
    se: float | None = None
    interval: Interval | None = None
    p: float | None = None
    method: str = "none"


def paired(
    arm: Floats,
    baseline: Floats,
    clusters: Labels | None = None,
    scale: Interval | None = None,
    alpha: float = ALPHA,
    *,
    shared: bool = False,
) -> Difference:
    """Compare the items that both arms scored. NaN marks an item with no score.

    `shared` says that the arms shared steps, so that most differences may be exactly zero.
    """
    both = ~(np.isnan(arm) | np.isnan(baseline))
    arm, baseline = arm[both], baseline[both]
    n = len(arm)
    if n == 0:
        return Difference(0)
    diffs = arm - baseline
    estimate = estimate_mean(diffs, None if clusters is None else clusters[both])
    if estimate.units == n and is_binary(arm) and is_binary(baseline):
        up, down = int((diffs > 0).sum()), int((diffs < 0).sum())
        interval = _binary_interval(up, down, n, alpha)
        return Difference(n, estimate.mean, estimate.se, interval, mcnemar(up, down), "mcnemar")
    if estimate.se is None:
        return Difference(n, estimate.mean)
    if estimate.se:
        p = 2 * student_tail(abs(estimate.mean) / estimate.se, estimate.df)
    elif estimate.mean:
        p = mcnemar(estimate.units, 0)  # there is no t statistic, but every unit has the same sign
    else:
        p = 1.0
    possible = None
    if scale:
        possible = (scale[0] - scale[1], scale[1] - scale[0])
        interval = _mean_interval(diffs, estimate, possible, alpha)
    else:
        interval = _unbounded_interval(arm, baseline, estimate, alpha)
    if shared and interval:
        interval = _allow_for_skew(interval, diffs, None if clusters is None else clusters[both], estimate, alpha)
    method = "t" if estimate.units == n else "cr2"
    return Difference(n, estimate.mean, estimate.se, clip(interval, possible), p, method)


def _allow_for_skew(
    interval: Interval, diffs: Floats, clusters: Labels | None, estimate: MeanEstimate, alpha: float
) -> Interval:
    """Widen an interval on the side to which a few differences lean: had there been more, the spread would be larger too.

    The variance is taken to grow with the mean as the third moment says. For a rare event this is the score interval.
    """
    residuals = diffs - estimate.mean
    if clusters is not None:
        residuals = np.bincount(clusters, residuals)
    if not estimate.se:
        return interval
    critical = student_quantile(1 - alpha / 2, estimate.df)
    lean = critical**2 * float((residuals**3).sum() / (residuals**2).sum()) / len(diffs) / 2
    end = estimate.mean + lean + math.copysign(math.hypot(lean, critical * estimate.se), lean)
    return min(interval[0], end), max(interval[1], end)


def _unbounded_interval(arm: Floats, baseline: Floats, estimate: MeanEstimate, alpha: float) -> Interval | None:
    """With no scale, the range of the values that were seen stands in for what an unseen item could do."""
    width = float(np.ptp(np.concatenate([arm, baseline])))
    interval = _mean_interval(arm - baseline, estimate, (-width, width), alpha)
    if interval is None or (arm.min() <= baseline.max() and baseline.min() <= arm.max()):
        return interval
    # The arms never overlap, so that range is mostly the effect itself, and no sign of how much items vary.
    variation = float(max(np.ptp(arm), np.ptp(baseline)))
    if interval[0] <= 0 <= interval[1] or 0 < variation < abs(estimate.mean) / 10:
        width = variation or abs(estimate.mean)
        return _mean_interval(arm - baseline, estimate, (estimate.mean - width, estimate.mean + width), alpha)
    return interval


def _mean_interval(diffs: Floats, estimate: MeanEstimate, possible: Interval, alpha: float) -> Interval | None:
    """Student's interval, widened if nearly all the differences are equal."""
    student = estimate.interval(alpha)
    commonest = int(np.unique(diffs.round(12), return_counts=True)[1].max())
    is_varied = len(diffs) - commonest >= FEW or commonest <= len(diffs) / 2
    if possible[0] == possible[1] or (student and is_varied):
        return student
    low, high = unseen_items_interval(estimate.mean, estimate.units, possible, alpha)
    return (min(low, student[0]), max(high, student[1])) if student else (low, high)


def mcnemar(up: int, down: int) -> float:
    """The exact two-sided p-value, from the counts of discordant pairs."""
    return min(1.0, 2 * binomial_tail(min(up, down), up + down))


def _binary_interval(up: int, down: int, n: int, alpha: float) -> Interval:
    """Tango's score interval, widened where it alone would rule out a zero that the exact test allows."""

    def lower(wins: int, losses: int) -> float:
        limit = _tango_lower(wins, losses, n, alpha, 0)
        if limit > 0 and mcnemar(wins, losses) >= alpha:
            return min(0.0, _tango_lower(wins, losses, n, alpha, 1))
        return limit

    return lower(up, down), 0.0 - lower(down, up)


def _tango_lower(up: int, down: int, n: int, alpha: float, continuity: int) -> float:
    """Find the lower end of Tango's interval by bisection."""
    critical = normal_quantile(1 - alpha / 2)
    low, high = -1.0, (up - down) / n
    for _ in range(50):
        delta = (low + high) / 2
        b = -up - down + (2 * n - up + down) * delta
        share_down = (math.sqrt(max(0.0, b * b + 8 * n * down * delta * (1 - delta))) - b) / (4 * n)
        sd = math.sqrt(max(0.0, n * (2 * share_down + delta * (1 - delta))))
        low, high = (delta, high) if up - down - n * delta - continuity > critical * sd else (low, delta)
    return low
