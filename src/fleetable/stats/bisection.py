"""A noisy binary search for the one place where a chance of success falls, and a test of it on fresh samples.

Points are numbered from 0. A fall at `k` means that the chance is high up to point `k`, and low from `k + 1` on.
"""

import math
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

import numpy as np

from fleetable.stats.independent import independent
from fleetable.stats.means import ALPHA, Floats
from fleetable.stats.paired import Difference

BATCH = 4
"""The search draws this many samples at once."""
SURE = 0.9
"""The search ends when one place has this posterior probability."""
SURE_OF_NONE = 0.97
TESTS = 2
"""So many places may be tested, each in one direction at half of `ALPHA`."""

_HIGH = {0.25: 1, 0.4: 2, 0.55: 3, 0.7: 3, 0.85: 3, 0.97: 2}
_LOW = {0.01: 5, 0.06: 3, 0.15: 2, 0.3: 1, 0.5: 0.5}
_FLAT = {0.01: 5, 0.06: 3, 0.15: 1, 0.3: 0.5, 0.5: 0.3, 0.7: 0.1, 0.9: 0.1}
"""These are the chances that the search considers, each with its prior weight."""
_SMALLEST_FALL = 0.19
_PRIOR_OF_NONE = 0.3

Draw = Callable[[Sequence[int], int, int], Awaitable[list[list[bool]]]]
"""It is given points, how many new samples to draw at each, and the number of the test or else 0."""


class Fall(NamedTuple):
    """A place that was tested, with the fresh samples from each side of it."""

    place: int
    before: list[bool]
    after: list[bool]
    difference: Difference
    """The chance after it, less the chance before it."""

    @property
    def is_confirmed(self) -> bool:
        return self.difference.p is not None and self.difference.p < ALPHA and (self.difference.diff or 0) < 0


def most_search_samples(points: int) -> int:
    return BATCH * math.ceil(12 + 3 * math.log2(points))


def usual_search_samples(points: int) -> int:
    """This is about what simulated searches take, for a fall from 80% to 5%."""
    return round(5.5 * math.log2(points))


async def find_fall(costs: Sequence[float], draw: Draw, samples: int) -> Fall | None:
    """Return the last place that was tested, confirmed or not, or None if no place was worth a test.

    `costs` holds what a sample costs at each point. A test draws `samples` on each side.
    """
    posterior = _Posterior(len(costs))
    price = np.asarray(costs, float) + max(1.0, float(np.mean(costs)))  # Each round takes time, however cheap it is.
    left, fall = most_search_samples(len(costs)), None
    for test in range(1, TESTS + 1):
        while left > 0 and not posterior.is_sure:
            point = int(np.argmax(posterior.information() / price))
            (results,) = await draw([point], BATCH, 0)
            posterior.add(point, results)
            left -= BATCH
        if posterior.none > 0.5:
            break
        place = int(np.argmax(posterior.places))
        before, after = await draw([place, place + 1], samples, test)
        fall = Fall(place, before, after, independent(np.array(after, float), np.array(before, float)))
        if fall.is_confirmed:
            break
        posterior.add(place, before)
        posterior.add(place + 1, after)
    return fall


class _Posterior:
    """The probability of a fall at each place, and of none, with the chances on both sides unknown."""

    def __init__(self, points: int) -> None:
        self._counts = np.zeros((points, 2))
        """The successes and failures at each point."""
        self._pairs = np.array([(high, low) for high in _HIGH for low in _LOW if high - low >= _SMALLEST_FALL])
        self._update()

    @property
    def is_sure(self) -> bool:
        return self.none >= SURE_OF_NONE or self.places.max() >= SURE

    def add(self, point: int, results: Sequence[bool]) -> None:
        self._counts[point] += sum(results), len(results) - sum(results)
        self._update()

    def information(self) -> Floats:
        """What one more sample at each point would tell about the place, as their mutual information."""

        def expected(of_high: Floats, of_low: Floats, of_flat: float) -> Floats:
            falls_later = np.append(np.cumsum((self.places * of_high)[::-1])[::-1], 0)
            fell_earlier = np.append(0, np.cumsum(self.places * of_low))
            return falls_later + fell_earlier + self.none * of_flat

        chance = expected(self._high, self._low, self._flat)
        return _entropy(chance) - expected(_entropy(self._high), _entropy(self._low), float(_entropy(self._flat)))

    def _update(self) -> None:
        (high, low), flat = self._pairs.T, np.array(list(_FLAT))
        before, total = np.cumsum(self._counts, axis=0)[:-1], self._counts.sum(axis=0)
        falls = _log_prior([_HIGH[h] * _LOW[w] for h, w in self._pairs], (1 - _PRIOR_OF_NONE) / len(before))
        falls = falls + _log_likelihood(before, high) + _log_likelihood(total - before, low)
        flats = _log_prior(list(_FLAT.values()), _PRIOR_OF_NONE) + _log_likelihood(total, flat)
        by_place, of_none = np.logaddexp.reduce(falls, axis=1), np.logaddexp.reduce(flats)
        whole = np.logaddexp(np.logaddexp.reduce(by_place), of_none)
        self.places: Floats = np.exp(by_place - whole)
        self.none = float(np.exp(of_none - whole))
        given_place = np.exp(falls - by_place[:, None])
        self._high, self._low = given_place @ high, given_place @ low
        self._flat = float(np.exp(flats - of_none) @ flat)


def _log_prior(weights: Sequence[float], mass: float) -> Floats:
    return np.log(np.array(weights) * mass / sum(weights))


def _log_likelihood(counts: Floats, chances: Floats) -> Floats:
    return counts @ np.log([chances, 1 - chances])


def _entropy(chance: Floats | float) -> Floats:
    return -chance * np.log(chance) - (1 - chance) * np.log(1 - chance)
