"""What k tries would give, estimated without bias from each item's epochs."""

import numpy as np

from fleetable.stats.means import Floats


def all_pass(values: Floats, k: int) -> Floats:
    """Estimate pass^k for each item. It is NaN where the item has fewer than k scored epochs."""
    scored = (~np.isnan(values)).sum(axis=1)
    passed = np.nansum(values, axis=1)
    chance = np.ones(len(values))
    for drawn in range(k):
        chance *= np.maximum(passed - drawn, 0) / np.maximum(scored - drawn, 1)
    return np.where(scored >= k, chance, np.nan)


def any_passes(values: Floats, k: int) -> Floats:
    """Estimate pass@k for each item."""
    return 1 - all_pass(1 - values, k)
