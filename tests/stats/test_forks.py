"""The statistics of forks: two independent samples, and the noisy search."""

import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.proportion import confint_proportions_2indep

from fleetable.stats.bisection import find_fall, most_search_samples
from fleetable.stats.independent import independent

PASSES = st.lists(st.sampled_from([0.0, 1.0]), min_size=1, max_size=30).map(np.array)


@given(PASSES, PASSES)
def test_pass_rates_get_newcombes_interval_and_fishers_test(sample, baseline):
    found = independent(sample, baseline)
    table = [[int(values.sum()), int(len(values) - values.sum())] for values in (sample, baseline)]
    expected = confint_proportions_2indep(table[0][0], len(sample), table[1][0], len(baseline), method="newcomb")
    assert found.interval == pytest.approx(expected, abs=1e-9)
    tails = [stats.fisher_exact(table, alternative=side).pvalue for side in ("less", "greater")]
    assert found.p == pytest.approx(min(1, 2 * min(tails)))


def test_varied_scores_get_welchs_interval():
    rng = np.random.default_rng(1)
    sample, baseline = rng.normal(1, 3, 12), rng.normal(0, 1, 9)
    found, expected = independent(sample, baseline), stats.ttest_ind(sample, baseline, equal_var=False)
    assert (found.p, *found.interval) == pytest.approx((expected.pvalue, *expected.confidence_interval()))


def test_the_interval_covers_where_nearly_all_scores_are_equal():
    rng = np.random.default_rng(2)
    draws = [independent(np.where(rng.random(12) < 0.1, 10.0, 2), np.full(12, 2.0), (0, 10)) for _ in range(200)]
    assert np.mean([found.interval[0] <= 0.8 <= found.interval[1] for found in draws]) >= 0.95


async def searches(chance, count):
    """Gives the place that was planted and the one that was named, for trials of 20 to 60 turns."""
    rng, found = random.Random(3), []
    for _ in range(count):
        turns = rng.randint(20, 60)
        place, drawn = rng.randrange(turns), []

        async def draw(points, samples, test, turns=turns, place=place, drawn=drawn):
            drawn += [test] * samples * len(points)
            return [[rng.random() < chance(point <= place) for _ in range(samples)] for point in points]

        fall = await find_fall(list(range(turns, -1, -1)), draw, 12)
        assert drawn.count(0) <= most_search_samples(turns + 1)
        found.append((place, fall.place if fall and fall.is_confirmed else None))
    return found


async def test_the_search_finds_a_fall():
    found = await searches(lambda is_before: 0.7 if is_before else 0.05, 100)
    assert sum(planted == named for planted, named in found) >= 90


@pytest.mark.parametrize("chance", [0.02, 0.5])
async def test_the_search_seldom_names_a_place_where_the_chance_never_falls(chance):
    assert sum(named is not None for _, named in await searches(lambda _: chance, 60)) <= 3
