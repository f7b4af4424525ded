from unittest import mock

import numpy as np
import pytest
import statsmodels.stats.multitest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.contingency_tables import mcnemar as reference_mcnemar

from fleetable.stats.means import estimate_mean, wilson
from fleetable.stats.paired import paired
from fleetable.stats.power import items_needed
from fleetable.stats.verdicts import decide, holm


def binary(up, down, both=0, neither=0):
    return (np.repeat(scores, [up, down, both, neither]) for scores in ([1.0, 0, 1, 0], [0.0, 1, 1, 0]))


def test_published_values():
    assert wilson(81 / 263, 263) == pytest.approx((0.2553, 0.3662), abs=5e-5)
    assert wilson(0, 20) == pytest.approx((0, 0.1611), abs=5e-5)
    assert items_needed(1 / 9, 0.03) == 969
    found = paired(*binary(209, 152, 306, 652))
    assert (round(found.diff, 4), round(found.se, 4), round(found.p, 6)) == (0.0432, 0.0144, 0.003151)


@given(*[st.integers(0, 40)] * 3)
def test_a_binary_interval_has_width_and_never_claims_more_than_the_exact_test(up, down, same):
    found = paired(*binary(up, down, same, 1))
    low, high = found.interval
    assert -1 <= low <= found.diff <= high <= 1
    assert high > low
    assert found.p == pytest.approx(reference_mcnemar([[same, up], [down, 1]]).pvalue)
    assert found.p < 0.05 or low <= 0 <= high


def test_continuous_scores_get_students_paired_test():
    a, b = np.random.default_rng(0).normal(size=(2, 30))
    found, expected = paired(a, b), stats.ttest_rel(a, b)
    assert (found.p, *found.interval) == pytest.approx((expected.pvalue, *expected.confidence_interval()))


def test_cr2_matches_its_matrix_definition(monkeypatch):
    monkeypatch.setattr("fleetable.stats.means._correlation", lambda *_: 0.3)
    clusters = np.repeat(np.arange(5), [1, 2, 3, 8, 12])
    values = np.random.default_rng(1).normal(size=(n := len(clusters)))
    residual_maker, columns = np.eye(n) - 1 / n, []
    for cluster in range(5):
        rows = clusters == cluster
        scales, axes = np.linalg.eigh(residual_maker[np.ix_(rows, rows)])
        columns.append(residual_maker[:, rows] @ (axes / np.sqrt(scales)) @ axes.T @ np.ones(rows.sum()) / n)
    g = np.array(columns).T
    eigenvalues = np.linalg.eigvalsh(g.T @ (0.7 * np.eye(n) + 0.3 * np.equal.outer(clusters, clusters)) @ g)
    found = estimate_mean(values, clusters)
    assert found.se == pytest.approx(np.linalg.norm(g.T @ values))
    assert found.df == pytest.approx(eigenvalues.sum() ** 2 / (eigenvalues**2).sum())


def test_agreement_on_a_few_items_is_not_certainty():
    same = np.full(6, 0.5)
    low, high = paired(same, same, scale=(0, 1)).interval
    assert low < -0.2 < 0.2 < high


def test_items_without_both_scores_are_left_out():
    assert paired(np.array([1, np.nan, 0, 1]), np.array([0, 1, np.nan, 1])).pairs == 2


@given(st.lists(st.floats(0, 1), min_size=1, max_size=6))
def test_holm_matches_statsmodels(p_values):
    with mock.patch("gc.collect"):  # it collects at each call, which is slow late in a long run of tests
        expected = statsmodels.stats.multitest.multipletests(p_values, method="holm")[1]
    adjusted = holm({str(n): p for n, p in enumerate(p_values)}, len(p_values))
    assert [adjusted[str(n)] for n in range(len(p_values))] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("interval", "p", "higher", "margin", "verdict"),
    [
        ((0.1, 0.3), 0.01, True, None, "better"),
        ((0.1, 0.3), 0.01, False, None, "worse"),
        ((0.1, 0.3), 0.08, True, None, "inconclusive"),
        ((-0.01, 0.01), 0.9, True, None, "inconclusive"),
        ((-0.01, 0.01), 0.9, True, 0.02, "equivalent"),
        ((-0.03, 0.01), 0.9, True, 0.02, "inconclusive"),
    ],
)
def test_verdicts(interval, p, higher, margin, verdict):
    assert decide(interval, p, higher_is_better=higher, margin=margin, strict=interval) == verdict


@pytest.mark.parametrize("extra", [[26_400, 26_400, 26_382], [26_400] * 3, [26_400] * 3 + [26_382]])
def test_a_large_and_steady_difference_in_cost_gets_an_interval_around_it(extra):
    baseline = np.full(len(extra), 17.0)
    found = paired(baseline + extra, baseline)
    low, high = found.interval
    assert 10_000 < low < found.diff < high < 42_000
    assert len(set(extra)) == 1 or high - low < 100
