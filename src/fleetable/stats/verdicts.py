"""From a difference to a verdict, allowing for the number of arms that were tried."""

from collections.abc import Mapping
from typing import Literal

from fleetable.stats.means import ALPHA, Interval

Verdict = Literal["better", "worse", "equivalent", "inconclusive"]


def holm(p_values: Mapping[str, float], family: int) -> dict[str, float]:
    """Holm's adjustment within a family of tests, of which those not given count as p = 1."""
    family = max(family, len(p_values))
    adjusted, floor = {}, 0.0
    for rank, (name, p) in enumerate(sorted(p_values.items(), key=lambda entry: entry[1])):
        adjusted[name] = floor = max(floor, min(1.0, (family - rank) * p))
    return adjusted


def equivalence_alpha(family: int) -> float:
    """The level of the interval that must fit the margin: two one-sided tests, with Bonferroni's correction."""
    return min(ALPHA, 2 * ALPHA / max(1, family))


def decide(
    interval: Interval | None, p: float | None, *, higher_is_better: bool, margin: float | None, strict: Interval | None
) -> Verdict:
    """Give the verdict. `p` is already adjusted, and `strict` is the interval at `equivalence_alpha`."""
    if margin is not None and strict and -margin < strict[0] and strict[1] < margin:
        return "equivalent"
    if interval is None or p is None or p >= ALPHA or interval[0] <= 0 <= interval[1]:
        return "inconclusive"
    return "better" if (interval[0] > 0) == higher_is_better else "worse"
