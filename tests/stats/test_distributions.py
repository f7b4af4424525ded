import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fleetable.stats.distributions import binomial_tail, student_quantile, student_tail

DEGREES = st.floats(1, 200) | st.floats(1, 1e6)


@given(st.floats(0.001, 10) | st.floats(0.001, 1e6) | st.just(0), DEGREES)
def test_students_tail_is_scipys(t, df):
    assert student_tail(t, df) == pytest.approx(stats.t.sf(t, df), rel=1e-7, abs=1e-300)


@given(st.floats(0.9, 1 - 1e-7), DEGREES)
def test_students_quantile_is_scipys(probability, df):
    assert student_quantile(probability, df) == pytest.approx(stats.t.ppf(probability, df), rel=1e-7)


@given(st.integers(0, 100) | st.integers(0, 10**6), st.integers(0, 2000))
def test_the_binomial_tail_is_scipys(heads, more_tails):
    tosses = 2 * heads + more_tails
    assert binomial_tail(heads, tosses) == pytest.approx(stats.binom.cdf(heads, tosses, 0.5), rel=1e-7, abs=1e-300)
