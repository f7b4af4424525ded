"""A judge's pass rate, corrected for its errors. Uncertainty is carried as seeded draws."""

from typing import NamedTuple

import numpy as np

from fleetable.stats.means import Floats, Interval

DRAWS = 20_000


class Confusion(NamedTuple):
    """Counts of labelled cases: true passes, missed passes, true fails and false passes."""

    tp: int
    fn: int
    tn: int
    fp: int


class Drawn(NamedTuple):
    """An estimate, with draws from its uncertainty."""

    value: float
    draws: Floats

    def interval(self) -> Interval:
        """The middle 95% of the draws, stretched to hold the estimate."""
        low, high = np.quantile(self.draws, [0.025, 0.975])
        return min(self.value, float(low)), max(self.value, float(high))

    def summary(self, name: str) -> dict[str, float]:
        low, high = self.interval()
        return {name: self.value, "low": low, "high": high}

    def minus(self, other: "Drawn") -> "Drawn":
        return Drawn(self.value - other.value, self.draws - other.draws)


def share(hits: float, misses: float, seed: int) -> Drawn:
    """Estimate a share, with Jeffreys draws. A bootstrap of 20 labels that all agree would claim certainty."""
    return Drawn(
        hits / (hits + misses) if hits + misses else 0.5,
        np.random.default_rng(seed).beta(hits + 0.5, misses + 0.5, DRAWS),
    )


def _rates(judge: Confusion) -> tuple[Drawn, Drawn]:
    return share(judge.tp, judge.fn, 1), share(judge.tn, judge.fp, 2)


def beats_chance(judge: Confusion) -> bool:
    tpr, tnr = _rates(judge)
    return bool(judge.tp + judge.fn and judge.tn + judge.fp and np.quantile(tpr.draws + tnr.draws, 0.025) > 1)


def rogan_gladen(observed: Drawn, judge: Confusion) -> Drawn:
    """Correct an observed pass rate by the judge's true-pass and true-fail rates."""
    tpr, tnr = _rates(judge)
    value, draws = (
        np.clip((o + n - 1) / np.maximum(p + n - 1, 1e-9), 0, 1) for o, p, n in zip(observed, tpr, tnr, strict=True)
    )
    return Drawn(float(value), draws)


def rogan_gladen_difference(observed: Drawn, judge: Confusion) -> Drawn:
    """If the judge errs alike on both arms, its errors only shrink their difference."""
    tpr, tnr = _rates(judge)
    value, draws = (np.clip(o / np.maximum(p + n - 1, 1e-9), -1, 1) for o, p, n in zip(observed, tpr, tnr, strict=True))
    return Drawn(float(value), draws)


def prediction_powered(observed: Drawn, sample: Confusion, seed: int) -> Drawn:
    """Correct a pass rate by labels on a random sample of the judged trials, stratified by the judge's verdict."""
    if_passed, if_failed = share(sample.tp, sample.fp, seed), share(sample.fn, sample.tn, seed + 1)
    value, draws = (o * a + (1 - o) * b for o, a, b in zip(observed, if_passed, if_failed, strict=True))
    return Drawn(float(value), np.asarray(draws))
