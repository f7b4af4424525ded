"""What a pairwise judge's preferences say: a win rate at equal length, and the strengths of several players.

Both are logistic regressions on shares of a win, in which a tie is 0.5.
"""

from typing import NamedTuple

import numpy as np

from fleetable.stats.bradley_terry import PRIOR_SD
from fleetable.stats.means import Floats, Labels, Z

WEAK_PRIOR_SD = 5.0
"""Keeps a fit finite, in log odds, where length alone decides every game."""
_MAX_STEPS = 100


class Bounded(NamedTuple):
    """An estimate with its 95% interval."""

    value: float
    low: float
    high: float


def length_controlled(won: Floats, longer_by: Floats, units: Labels) -> Bounded | None:
    """Estimate the win rate at equal length, after AlpacaEval 2 but without its term for each task's difficulty.

    It is None if one side is the longer in every game, since the effect of length then can't be told from merit.
    """
    if not len(won) or (longer_by > 0).all() or (longer_by < 0).all():
        return None
    length = np.tanh(longer_by / (longer_by.std() or 1))
    fit = _Logistic(np.column_stack([np.ones(len(won)), length]), won, units, WEAK_PRIOR_SD)
    return Bounded(*(float(_expit(np.array(end))) for end in fit.combination(np.array([1.0, 0.0]))))


def strengths_over_first(count: int, first: Labels, second: Labels, won: Floats, units: Labels) -> list[Bounded]:
    """Fit Bradley-Terry to games between `count` players. Give each one's log odds of beating player 0."""
    players = np.eye(count)
    fit = _Logistic(players[first] - players[second], won, units, PRIOR_SD)
    return [fit.combination(player - players[0]) for player in players]


class _Logistic:
    """The posterior mode under independent normal priors. Games of one unit need not be independent."""

    def __init__(self, features: Floats, won: Floats, units: Labels, prior_sd: float) -> None:
        precision = np.eye(features.shape[1]) / prior_sd**2
        self._mode = np.zeros(features.shape[1])
        for _ in range(_MAX_STEPS):
            expected = _expit(features @ self._mode)
            self._covariance = np.linalg.inv((features.T * (expected * (1 - expected))) @ features + precision)
            step = self._covariance @ (features.T @ (won - expected) - precision @ self._mode)
            self._mode += step / max(1.0, np.abs(step).max())  # A full Newton step can overshoot.
            if np.abs(step).max() < 1e-9:
                break
        residuals = won - _expit(features @ self._mode)
        self._unit_gradients = np.column_stack([np.bincount(units, column * residuals) for column in features.T])

    def combination(self, weights: Floats) -> Bounded:
        """Estimate a weighted sum of the coefficients.

        Its variance is the larger of the model's own, which holds where one side always wins, and the cluster-robust
        one, which holds where a unit's games go alike.
        """
        direction = self._covariance @ weights
        variance = max(weights @ direction, np.sum((self._unit_gradients @ direction) ** 2))
        value, reach = float(weights @ self._mode), Z * float(np.sqrt(variance))
        return Bounded(value, value - reach, value + reach)


def _expit(log_odds: Floats) -> Floats:
    return (1 + np.tanh(log_odds / 2)) / 2
