"""The macro average: the mean of several groups' means, in which each group counts alike whatever its size."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fleetable.stats.means import Floats, Labels, Mask, MeanEstimate, estimate_mean


def macro_mean(values: Floats, groups: Sequence[Mask], clusters: Labels | None = None) -> MeanEstimate | None:
    """Estimate the mean over the groups, which may overlap. NaN marks an item with no value.

    Each item's pull on the result is found, and the standard error is that of the mean pull. The degrees of freedom
    are Welch's, since a few small groups can carry most of the variance. There is no result if a group has no value.
    """
    known = ~np.isnan(values)
    values, groups = values[known], [group[known] for group in groups]
    if not all(group.any() for group in groups):
        return None
    macro = float(np.mean([values[group].mean() for group in groups]))
    pulls, variances, degrees = np.zeros(len(values)), [], []
    for group in groups:
        size = int(group.sum())
        centre = values[group].mean() if size > 1 else macro  # one item alone shows no spread of its own
        residuals = (values[group] - centre) * np.sqrt(size / max(1, size - 1))
        pulls[group] += residuals / size
        variances.append(float(residuals @ residuals) / size**2)
        degrees.append(max(1, size - 1))
    estimate = estimate_mean(pulls * len(values) / len(groups), None if clusters is None else clusters[known])
    if not estimate.se:
        return replace(estimate, mean=macro)
    welch = sum(variances) ** 2 / float(np.sum(np.square(variances) / degrees))
    return replace(estimate, mean=macro, df=min(estimate.df, welch))
