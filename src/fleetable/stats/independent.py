"""The difference between two samples that are not paired."""

import math

import numpy as np

from fleetable.stats.distributions import student_quantile, student_tail
from fleetable.stats.means import ALPHA, Floats, Interval, clip, is_binary, unseen_items_interval, wilson
from fleetable.stats.paired import FEW, Difference


def independent(sample: Floats, baseline: Floats, scale: Interval | None = None) -> Difference:
    """Compare two means, with a 95% interval. `pairs` is the size of the smaller sample."""
    size = min(len(sample), len(baseline))
    if size == 0:
        return Difference(0)
    diff = float(sample.mean() - baseline.mean())
    if is_binary(sample) and is_binary(baseline) and scale in (None, (0, 1)):
        ends = [wilson(float(values.mean()), len(values)) for values in (sample, baseline)]
        p = fisher(int(sample.sum()), len(sample), int(baseline.sum()), len(baseline))
        return Difference(size, diff, None, _combined(sample, baseline, *ends), p, "fisher")
    if size < 2:
        return Difference(size, diff)
    both = np.concatenate([sample, baseline])
    return _welch(sample, baseline, scale or (float(both.min()), float(both.max())))


def stands_at_worst(sample: Floats, baseline: Floats, scale: Interval | None) -> bool:
    """Whether a difference is still significant if each missing value, a NaN, is the one that speaks most against it."""
    both = np.concatenate([sample, baseline])
    low, high = scale or (float(np.nanmin(both)), float(np.nanmax(both)))
    sign = np.sign(np.nanmean(sample) - np.nanmean(baseline))
    own, other = (low, high) if sign > 0 else (high, low)
    worst = independent(np.nan_to_num(sample, nan=own), np.nan_to_num(baseline, nan=other), scale)
    if worst.p is None or worst.interval is None:
        return False
    return worst.p < ALPHA and all(np.sign(end) == sign for end in worst.interval)


def fisher(successes: int, size: int, other_successes: int, other_size: int) -> float:
    """Fisher's exact p-value, as twice the smaller tail. So each direction is tested at half the level."""
    total = successes + other_successes
    ways = [math.comb(size, k) * math.comb(other_size, total - k) for k in range(min(size, total) + 1)]
    return min(1.0, 2 * min(sum(ways[: successes + 1]), sum(ways[successes:])) / sum(ways))


def _combined(sample: Floats, baseline: Floats, own: Interval, other: Interval) -> Interval:
    """Newcombe's interval for a difference, from the interval of each mean."""
    mean, base = float(sample.mean()), float(baseline.mean())
    below = math.hypot(mean - own[0], other[1] - base)
    above = math.hypot(own[1] - mean, base - other[0])
    return mean - base - below, mean - base + above


def _welch(sample: Floats, baseline: Floats, scale: Interval) -> Difference:
    """Welch's interval, widened where nearly all the values of a sample are equal."""
    size, diff = min(len(sample), len(baseline)), float(sample.mean() - baseline.mean())
    if scale[0] == scale[1]:
        return Difference(size, diff, 0.0, None, 1.0, "welch")
    variances = [float(values.var(ddof=1)) / len(values) for values in (sample, baseline)]
    se = math.sqrt(sum(variances))
    if se > 1e-12 * (scale[1] - scale[0]):
        df = se**4 / (variances[0] ** 2 / (len(sample) - 1) + variances[1] ** 2 / (len(baseline) - 1))
        half = student_quantile(1 - ALPHA / 2, df) * se
        p = 2 * student_tail(abs(diff) / se, df)
    else:  # There is no t statistic, but the samples don't overlap unless they are equal.
        half = 0.0
        p = fisher(len(sample), len(sample), 0, len(baseline)) if diff else 1.0
    low, high = _combined(sample, baseline, _unseen(sample, scale), _unseen(baseline, scale))
    widest = scale[1] - scale[0]
    return Difference(
        size, diff, se, clip((min(low, diff - half), max(high, diff + half)), (-widest, widest)), p, "welch"
    )


def _unseen(values: Floats, scale: Interval) -> Interval:
    """Where the mean could lie if the sample says little about its own spread. Otherwise just the mean."""
    mean = float(values.mean())
    commonest = int(np.unique(values.round(12), return_counts=True)[1].max())
    if len(values) - commonest >= FEW or commonest <= len(values) / 2:
        return mean, mean
    return unseen_items_interval(mean, len(values), scale, ALPHA)
