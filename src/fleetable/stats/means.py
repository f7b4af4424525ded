"""A mean over items, with an interval that respects clusters and the ends of the scale."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fleetable.stats.distributions import normal_quantile, student_quantile

ALPHA = 0.05
Z = normal_quantile(1 - ALPHA / 2)
"""A 95% interval reaches this many standard errors to each side."""

Floats = NDArray[np.float64]
Labels = NDArray[np.intp]
Mask = NDArray[np.bool_]
Interval = tuple[float, float]


@dataclass(frozen=True)
class MeanEstimate:
    """A mean and its standard error, from `units` independent items or clusters."""

    mean: float
    se: float | None
    df: float
    units: int

    def interval(self, alpha: float) -> Interval | None:
        if not self.se:
            return None
        half = student_quantile(1 - alpha / 2, self.df) * self.se
        return self.mean - half, self.mean + half


def estimate_mean(values: Floats, clusters: Labels | None = None) -> MeanEstimate:
    """Estimate a mean with the CR2 standard error and Satterthwaite's degrees of freedom.

    Without clusters, these are Student's.
    """
    n, mean = len(values), float(values.mean())
    labels = np.arange(n) if clusters is None else np.unique(clusters, return_inverse=True)[1]
    sizes = np.bincount(labels).astype(float)
    if len(sizes) < 2:
        return MeanEstimate(mean, None, 0, len(sizes))
    correction = 1 / (1 - sizes / n)
    totals = np.bincount(labels, values - mean).astype(float)
    se = math.sqrt(float(correction @ totals**2)) / n
    df = _satterthwaite(sizes, correction, _correlation(values - mean, totals, sizes))
    rounding = 1e-12 * float(np.abs(values).max())
    return MeanEstimate(mean, se if se > rounding else 0.0, df, len(sizes))


def _correlation(residuals: Floats, totals: Floats, sizes: Floats) -> float:
    """The correlation within clusters. Each counts once, since a large one pulls the mean and so hides its own."""
    squares, several = float(residuals @ residuals), sizes > 1
    if not squares or not several.any():
        return 0.0
    ratios = totals[several] ** 2 / (sizes[several] * squares / len(residuals))
    return float(np.clip((ratios - 1).sum() / (sizes[several] - 1).sum(), 0, 1))


def _satterthwaite(sizes: Floats, correction: Floats, correlation: float) -> float:
    """The degrees of freedom, tr(M)² / tr(M²), in closed form. With a correlation, this is Imbens and Kolesár's."""
    shares, variances = sizes / sizes.sum(), sizes * (1 + (sizes - 1) * correlation)
    # The clusters' residual totals have the covariance diag(variances) + shares·pullᵀ + pull·sharesᵀ.
    pull = variances.sum() * shares / 2 - variances
    own = 2 * shares * pull
    cross = (correction @ shares**2) * (correction @ pull**2) + (correction @ (shares * pull)) ** 2
    return float(
        (correction @ (variances + own)) ** 2 / (correction**2 @ (variances**2 + 2 * variances * own) + 2 * cross)
    )


def wilson(rate: float, n: float, critical: float = Z) -> Interval:
    """Wilson's score interval for a rate that was seen in `n` trials."""
    shrink = critical**2 / n
    centre = (rate + shrink / 2) / (1 + shrink)
    half = math.sqrt(shrink * rate * (1 - rate) + shrink**2 / 4) / (1 + shrink)
    return (0.0 if rate == 0 else centre - half), (1.0 if rate == 1 else centre + half)


def is_binary(values: Floats) -> bool:
    return bool(((values == 0) | (values == 1)).all())


def unseen_items_interval(mean: float, units: int, scale: Interval, alpha: float) -> Interval:
    """Where the mean could lie if a kind of item too rare to have shown up yet scored at either end."""
    share = wilson(0, units, normal_quantile(1 - alpha / 2))[1]
    return mean - share * (mean - scale[0]), mean + share * (scale[1] - mean)


def item_means(values: Floats) -> Floats:
    """Average each item's epochs, since the item is the unit. An item with no value gets NaN."""
    counts = (~np.isnan(values)).sum(axis=1)
    return np.where(counts > 0, np.nansum(values, axis=1) / np.maximum(counts, 1), np.nan)


def mean_interval(
    values: Floats, clusters: Labels | None, scale: Interval | None, binary_trials: int = 0
) -> Interval | None:
    """A 95% interval. `binary_trials` is how many pass-or-fail trials the items' values average."""
    if binary_trials == len(values) and clusters is None:
        return wilson(float(values.mean()), len(values))
    estimate = estimate_mean(values, clusters)
    if not estimate.se:
        return unseen_items_interval(estimate.mean, estimate.units, scale, ALPHA) if scale else None
    if binary_trials:
        effective = min(binary_trials, estimate.mean * (1 - estimate.mean) / estimate.se**2)
        return wilson(estimate.mean, effective, student_quantile(1 - ALPHA / 2, estimate.df))
    return clip(estimate.interval(ALPHA), scale)


def clip(interval: Interval | None, scale: Interval | None) -> Interval | None:
    return (max(interval[0], scale[0]), min(interval[1], scale[1])) if interval and scale else interval
