"""What a study of a given size can detect, with 80% power (Miller 2024, "Adding Error Bars to Evals")."""

import math

from fleetable.stats.distributions import normal_quantile
from fleetable.stats.means import ALPHA

POWER = 0.8


def detectable_effect(variance: float, items: float, alpha: float = ALPHA) -> float:
    """The smallest effect that this many items detect. `variance` is that of their paired differences."""
    return (normal_quantile(1 - alpha / 2) + normal_quantile(POWER)) * math.sqrt(variance / items)


def items_needed(variance: float, effect: float, alpha: float = ALPHA) -> int:
    return math.ceil((detectable_effect(variance, 1, alpha) / effect) ** 2)
