"""Strengths from comparisons of pairs, and the choice of pairs to compare."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from fleetable.stats.means import Floats

PRIOR_SD = 2.0
"""The prior's spread of strengths, in log odds. Without a prior, a player who never lost would be infinitely strong."""


def strengths(count: int, games: Sequence[tuple[int, int, float]], prior_sd: float = PRIOR_SD) -> list[float]:
    """The posterior mode. A game is two players and the first one's share of the win, so a tie is 0.5."""
    if not games:
        return [0.0] * count
    from scipy.optimize import minimize
    from scipy.special import expit

    first, second, won = (np.array(column) for column in zip(*games, strict=True))

    def loss(strength: Floats) -> tuple[float, Floats]:
        lead = strength[first] - strength[second]
        surprise = expit(lead) - won
        slope = np.bincount(first, surprise, count) - np.bincount(second, surprise, count) + strength / prior_sd**2
        return float((np.logaddexp(0, lead) - won * lead).sum() + strength @ strength / (2 * prior_sd**2)), slope

    return minimize(
        loss, np.zeros(count), jac=True, method="L-BFGS-B", options={"ftol": 1e-14, "gtol": 1e-8}
    ).x.tolist()


def swiss_pairs(standing: Sequence[int], met: set[tuple[int, int]]) -> list[tuple[int, int]]:
    """Pair each player with the nearest below that it has not met, as close games say the most. Adds them to `met`.

    One who is left over meets the nearest above, who then plays twice. Sitting out would keep it at the bottom.
    """
    free, pairs = [True] * len(standing), []
    for place, player in enumerate(standing):
        if not free[place]:
            continue
        below = (other for other in range(place + 1, len(standing)) if free[other])
        for other in chain(below, range(place - 1, -1, -1)):
            pair = (min(player, standing[other]), max(player, standing[other]))
            if pair not in met:
                free[other] = False
                met.add(pair)
                pairs.append(pair)
                break
    return pairs
