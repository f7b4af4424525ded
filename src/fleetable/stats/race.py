"""A race among arms by betting. The best arm is dropped with a probability of at most alpha, whenever the race is read."""

import math

import numpy as np

from fleetable.stats.means import ALPHA, Floats, Interval
from fleetable.stats.sequential import MOST_STAKED, stake


class Race:
    """For each ordered pair of arms, one gambler bets that the first leads the second.

    An arm drops out once the wealth against it has grown (K - 1) / alpha times. With a margin, another gambler bets
    that the first trails by less than that.
    """

    def __init__(self, arms: int, scale: Interval, margin: float | None = None, largest_unit: float = 1) -> None:
        """Higher scores are better. `largest_unit` is the most items that a unit has."""
        self.left = list(range(arms))
        """The arms that are still in the race."""
        self._lowest, self._width, self._largest = scale[0], scale[1] - scale[0], largest_unit
        self._margin = (margin or 0) / self._width
        self._threshold = math.log(max(1, arms - 1) / ALPHA)
        self._steps, self._weight = 0, 0.0
        self._pairs = np.zeros((4, arms, arms))
        """For each pair that is left: the sum of its leads, of their squared deviations, and the log of each wealth."""
        self._is_close = np.eye(arms, dtype=bool)

    @property
    def is_within_margin(self) -> bool:
        return len(self.left) > 1 and bool(self._is_close.all())

    def add(self, scores: Floats) -> list[tuple[int, int]]:
        """Take in one independent unit, as the arms that are left by its items by their epochs, with NaN for no score.

        This returns each arm that drops out, with the rival that beat it.
        """
        leads, weight = self._leads(scores), scores.shape[1] / self._largest
        totals, squares, ahead, close = self._pairs
        self._steps += 1
        stakes = np.minimum(stake(self._threshold, 1 + squares, self._steps), MOST_STAKED)
        ahead += np.log1p(stakes * leads)
        if self._margin:
            close += np.log1p(stakes * (leads + weight * self._margin))
            self._is_close |= close >= self._threshold
        squares += (leads - weight * totals / (self._weight or 1)) ** 2
        totals += leads
        self._weight += weight
        return self._drop() if ahead.max() >= self._threshold else []

    def _leads(self, scores: Floats) -> Floats:
        """Each arm's lead over each other. A trial that one of them lacks counts against the lead, so a fault drops no arm."""
        shares = ((scores - self._lowest) / self._width).reshape(len(scores), -1)
        missing = np.isnan(shares).astype(float)
        sums = np.nansum(shares, axis=1)
        one_sided = missing.sum(axis=1) - missing @ missing.T
        return (sums[:, None] - sums - one_sided) / scores.shape[2] / self._largest

    def _drop(self) -> list[tuple[int, int]]:
        totals, _, ahead, _ = self._pairs
        stays, drops = np.ones(len(self.left), bool), []
        for place in np.argsort(totals.sum(axis=1), kind="stable"):  # The worst go first, so that one always stays.
            rival = int(np.where(stays, ahead[:, place], -np.inf).argmax())
            if ahead[rival, place] >= self._threshold:
                stays[place] = False
                drops.append((self.left[place], self.left[rival]))
        self.left = [arm for arm, kept in zip(self.left, stays, strict=True) if kept]
        self._pairs = self._pairs[:, stays][:, :, stays]
        self._is_close = self._is_close[stays][:, stays]
        return drops
