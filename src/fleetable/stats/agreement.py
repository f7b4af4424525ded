"""Agreement among raters. Labels are codes from 0, in a matrix of items by raters; -1 is no label."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from fleetable.stats.means import Floats, Interval, Labels, Mask

Level = Literal["nominal", "ordinal", "interval", "ratio"]

RESAMPLES = 1000


def _counts(labels: Labels, classes: int) -> Floats:
    return np.stack([(labels == code).sum(axis=1) for code in range(classes)], axis=1).astype(float)


def _beyond_chance(observed: float, expected: float) -> float | None:
    return None if expected > 1 - 1e-12 else float((observed - expected) / (1 - expected))


def _weights_of(used: Mask | np.bool_, weights: Floats | None) -> Floats:
    """Each item's weight, which is 0 for an item that is not used."""
    return np.where(used, 1.0 if weights is None else weights, 0.0)


def cohen(pair: Labels, weights: Floats | None = None) -> float | None:
    """Cohen's kappa, over the items that both raters labelled."""
    both = _weights_of((pair >= 0).all(axis=1), weights)
    if not (total := both.sum()):
        return None
    first, second = (np.bincount(column + 1, both, int(pair.max()) + 2) / total for column in pair.T)
    return _beyond_chance(both @ (pair[:, 0] == pair[:, 1]) / total, first @ second)


def fleiss(labels: Labels, weights: Floats | None = None) -> float | None:
    """Fleiss' kappa, over the items that every rater labelled."""
    whole = _weights_of((labels >= 0).all(axis=1), weights)
    if not (total := whole.sum()):
        return None
    raters, counts = labels.shape[1], _counts(labels, int(labels.max()) + 1)
    shares = whole @ counts / (total * raters)
    return _beyond_chance(
        whole @ (counts * (counts - 1)).sum(axis=1) / (total * raters * (raters - 1)), shares @ shares
    )


def alpha(labels: Labels, weights: Floats | None = None, *, values: Floats, level: Level = "nominal") -> float | None:
    """Krippendorff's alpha, over the items with two labels or more. The codes stand for `values`, which rise."""
    counts = _counts(labels, len(values))
    given = counts.sum(axis=1)
    scale = _weights_of(given > 1, weights) / np.maximum(given - 1, 1)
    coincidences = (counts.T * scale) @ counts - np.diag(scale @ counts)
    totals = coincidences.sum(axis=0)
    positions = np.cumsum(totals) - totals / 2 if level == "ordinal" else values
    gaps, sums = np.subtract.outer(positions, positions), np.add.outer(positions, positions)
    distances = {"nominal": gaps != 0, "ratio": (gaps / np.where(sums, sums, 1)) ** 2}.get(level, gaps**2)
    expected = float(totals @ distances @ totals)
    return float(1 - (totals.sum() - 1) * (coincidences * distances).sum() / expected) if expected else None


def interval(statistic: Callable[[Labels, Floats], float | None], labels: Labels) -> Interval | None:
    """A Bayesian bootstrap over items. A little weight on a disagreement keeps a perfect sample from claiming certainty."""
    patterns, counts = np.unique(labels, axis=0, return_counts=True)
    if labels.max() < 1:
        return None
    split = np.arange(labels.shape[1]) % 2
    patterns, counts = np.vstack([patterns, split, 1 - split]), np.append(counts, [0.25, 0.25])
    draws = np.random.default_rng(0).dirichlet(counts, RESAMPLES) * len(labels)
    found = [value for weights in draws if (value := statistic(patterns, weights)) is not None]
    if not found:
        return None
    low, high = np.quantile(found, [0.025, 0.975])
    return float(low), float(high)
