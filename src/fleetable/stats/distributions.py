"""The three distributions that a comparison needs.

scipy has them, and the tests check these against it. Importing it would add a third to the time of `compare`.
"""

import math
from itertools import count
from statistics import NormalDist

_TOLERANCE = 1e-15
_TINY = 1e-300


def normal_quantile(probability: float) -> float:
    return NormalDist().inv_cdf(probability)


def binomial_tail(successes: int, trials: int) -> float:
    """The chance that a fair coin gives at most this many heads."""
    if successes >= trials:
        return 1.0
    return _incomplete_beta(trials - successes, successes + 1, 0.5, 0.5)


def student_tail(t: float, df: float) -> float:
    """The chance that Student's t exceeds `t`, which must not be negative."""
    total = df + t * t
    return _incomplete_beta(df / 2, 0.5, df / total, t * t / total) / 2


def student_quantile(probability: float, df: float) -> float:
    """The quantile for a probability above one half. The tail is convex, so Newton's method rises to it."""
    t = normal_quantile(probability)
    while True:
        density = math.exp(-_log_beta(df / 2, 0.5) - (df + 1) / 2 * math.log1p(t * t / df)) / math.sqrt(df)
        step = (student_tail(t, df) - (1 - probability)) / density
        t += step
        if step < 1e-9 * t:
            return t


def _log_beta(a: float, b: float) -> float:
    return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)


def _incomplete_beta(a: float, b: float, x: float, complement: float) -> float:
    """The regularised incomplete beta function, by its continued fraction (DLMF 8.17.22) and Lentz's method.

    `complement` is 1 - x, which the caller can work out without rounding it away.
    """
    if x <= 0:
        return 0.0
    if x > (a + 1) / (a + b + 2) and complement < (b + 1) / (a + b + 2):
        return 1 - _incomplete_beta(b, a, complement, x)
    fraction, numerator, denominator = 1.0, 1.0, 0.0
    for step in count(1):
        m = step // 2
        term = -(a + m) * (a + b + m) if step % 2 else m * (b - m)
        term *= x / ((a + step - 1) * (a + step))
        denominator = 1 / (1 + term * denominator or _TINY)
        numerator = 1 + term / numerator or _TINY
        fraction *= numerator * denominator
        if not abs(numerator * denominator - 1) > _TOLERANCE:
            break
    return math.exp(a * math.log(x) + b * math.log(complement) - _log_beta(a, b)) / (a * fraction)
