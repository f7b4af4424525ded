"""A confidence sequence by betting (Waudby-Smith and Ramdas 2024): valid whenever it is read."""

import math

import numpy as np

from fleetable.stats.means import Floats, Interval

GRID = 2000
MOST_STAKED = 0.75
MOST_RISKED = 1 / 3
"""A bet's gain has at most this standard deviation. With more, noisy differences eat the wealth that they should grow."""


def stake(threshold: float, squares: Floats, steps: int, *, bold: bool = False) -> Floats:
    """The share of its wealth that a gambler bets on the next unit, given the squared deviations of the earlier ones.

    A `bold` one knows no limit on its risk, as in fleetable 0.1.0.
    """
    planned = np.sqrt(2 * threshold / (squares * math.log(2 + steps / 16)))
    return planned if bold else np.minimum(planned, MOST_RISKED * np.sqrt(steps / squares))


class ConfidenceSequence:
    """For each candidate mean, one gambler bets that the differences run above it and one below.

    A candidate is ruled out, for good, once either has multiplied its stake by 2/alpha.
    """

    def __init__(self, width: float, alpha: float, largest_unit: int = 1, *, bold: bool = False) -> None:
        self._width, self._largest, self._bold = width, largest_unit, bold
        self._threshold = math.log(2 / alpha)
        self._means = np.linspace(-1, 1, GRID + 1)[1:-1]
        self._wealth = np.zeros((2, len(self._means)))
        self._at_zero, self._best_at_zero = np.zeros((2, 1)), 0.0
        self._steps, self._squares = 0, 1.0
        self._total, self.items = 0.0, 0

    def add(self, total: float, items: int) -> None:
        """Take in one independent unit: an item, or a whole cluster with the sum of its items' differences."""
        self._steps += 1
        total, weight = total / self._width / self._largest, items / self._largest
        staked = float(stake(self._threshold, np.asarray(self._squares), self._steps, bold=self._bold))
        wealth = self._wealth + _log_gain(self._means, total, weight, staked)
        alive = (wealth < self._threshold).all(axis=0)
        if alive.any():
            self._means, self._wealth = self._means[alive], wealth[:, alive]
        self._at_zero += _log_gain(np.zeros(1), total, weight, staked)
        self._best_at_zero = max(self._best_at_zero, float(self._at_zero.max()))
        mean = self._total * self._largest / self.items if self.items else 0.0
        self._squares += (total - weight * mean) ** 2
        self._total, self.items = self._total + total, self.items + items

    @property
    def mean(self) -> float:
        return self._total * self._largest * self._width / self.items

    @property
    def interval(self) -> Interval:
        low, high = float(self._means[0]) - 2 / GRID, float(self._means[-1]) + 2 / GRID
        # The grid is coarser than the test at zero, so that test settles which side an end is on.
        if self._best_at_zero >= self._threshold:
            low, high = (max(low, 1e-9), high) if low + high > 0 else (low, min(high, -1e-9))
        return low * self._width, high * self._width

    @property
    def p(self) -> float:
        return min(1.0, 2 * math.exp(-self._best_at_zero))


def _log_gain(means: np.ndarray, total: float, weight: float, staked: float) -> np.ndarray:
    payoff = total - weight * means
    above, below = np.minimum(staked, MOST_STAKED / (1 + means)), np.minimum(staked, MOST_STAKED / (1 - means))
    return np.log1p(np.stack([above * payoff, -below * payoff]))
