import numpy as np
import pytest

from fleetable.stats.repeats import all_pass, any_passes
from tests.support import simulate


def test_intervals_for_a_rate_cover_from_twenty_items_up():
    means, lowest = zip(*map(simulate.rate_coverage, [*range(20, 70), 100, 200]), strict=True)
    assert min(means) >= 0.93
    assert min(lowest) >= 0.91


@pytest.mark.parametrize(
    ("draw", "truth"),
    [
        (simulate.clustered_difference, 0),
        (simulate.corrected(0.9, 20), 0.9),
        (simulate.prediction_powered(0.5, 40), 0.5),
    ],
    ids=["unequal clusters", "Rogan-Gladen", "prediction-powered"],
)
def test_harder_intervals_cover(draw, truth):
    assert simulate.coverage(draw, truth, 150)[0] >= 0.92


@pytest.mark.parametrize("sequential", [False, True])
@pytest.mark.parametrize(
    "clusters", [None, simulate.UNEQUAL, np.repeat(np.arange(60), 10)], ids=["items", "unequal", "many"]
)
def test_identical_arms_are_rarely_called_different(sequential, clusters):
    runs = 100 if sequential else 1000
    assert simulate.called_different(runs, clusters, sequential) <= 0.05 + (
        0 if sequential else 2 * (0.05 * 0.95 / runs) ** 0.5
    )


def test_a_clear_difference_takes_under_15_percent_of_the_calls():
    assert simulate.share_of_calls(40) <= 0.15


def test_a_race_finds_the_best_of_16_arms_for_a_fifth_of_the_calls():
    calls, dropped, won = simulate.race(simulate.SIXTEEN, 15)
    assert (calls <= 0.2, dropped, won) == (True, 0, 1)


def test_a_race_seldom_drops_an_arm_that_none_is_better_than():
    assert simulate.race([0.5] * 3, 60, items=150)[1] <= 0.05


@pytest.mark.parametrize("kind", ["binary", "graded", "epochs", "clusters"])
def test_intervals_cover_when_most_differences_are_zero_and_the_rest_lean_one_way(kind):
    draw, truth = simulate.shared_difference(kind, 100, diverging=0.2, gain=0.5)
    assert simulate.coverage(lambda rng: draw(rng).interval, truth, 500)[0] >= 0.93


def test_repeated_tries_count_subsets_of_the_epochs():
    values = np.array([[1, 1, 0, 0], [1, np.nan, np.nan, np.nan]])
    assert any_passes(values, 2) == pytest.approx([5 / 6, np.nan], nan_ok=True)
    assert all_pass(values, 2)[0] == pytest.approx(1 / 6)
