import numpy as np
import pytest
from scipy.special import expit

from fleetable.stats.bradley_terry import strengths
from fleetable.stats.preferences import length_controlled, strengths_over_first


@pytest.mark.parametrize("repeats", [1, 4])
def test_the_interval_at_equal_length_covers_the_truth_also_when_games_are_copies(repeats):
    random, covered, raw = np.random.default_rng(0), 0, []
    for _ in range(300):
        longer_by = random.normal(100, 150, 120)
        won = (random.random(120) < expit(0.4 + 1.5 * np.tanh(longer_by / longer_by.std()))).astype(float)
        rate = length_controlled(*(np.repeat(column, repeats) for column in (won, longer_by, np.arange(120))))
        covered += rate.low <= expit(0.4) <= rate.high
        raw.append(won.mean())
    assert 0.92 <= covered / 300 <= 0.99
    assert np.mean(raw) > expit(0.4) + 0.08


def test_equal_lengths_change_nothing_and_lengths_that_never_overlap_give_no_rate():
    won, units = np.array([1, 1, 1, 0.5, 0] * 20), np.arange(100)
    assert length_controlled(won, np.zeros(100), units).value == pytest.approx(0.7, abs=0.001)
    assert length_controlled(won, units + 1.0, units) is None


def test_strengths_are_those_of_bradley_terry_and_their_intervals_hold_the_truth():
    random, truth = np.random.default_rng(1), np.array([0, 1, -0.5, 2])
    first, second = np.array([(a, b) for a in range(4) for b in range(a)] * 200).T
    won = (random.random(1200) < expit(truth[first] - truth[second])).astype(float)
    found = strengths_over_first(4, first, second, won, np.arange(1200) // 6)
    expected = np.array(strengths(4, list(zip(first, second, won, strict=True))))
    assert [one.value for one in found] == pytest.approx(expected - expected[0], abs=1e-5)
    assert all(one.low <= true <= one.high < one.low + 0.8 for one, true in zip(found, truth, strict=True))
