"""Seeded simulations of the statistics, for the tests and, at a larger size, for the published figures."""

from collections import deque

import numpy as np
from scipy.stats import binom

from fleetable.stats import correction
from fleetable.stats.means import mean_interval
from fleetable.stats.paired import paired
from fleetable.study.analysis.race import Standings
from fleetable.study.analysis.sequence import SequentialTest
from fleetable.study.run.schedule import slow_start

UNEQUAL = np.repeat(np.arange(10), [2, 2, 3, 3, 5, 5, 10, 10, 20, 40])


def rate_coverage(n):
    """Exact, over rates from 0.05 to 0.95: the mean and the lowest."""
    rates, counts = np.linspace(0.05, 0.95, 901)[:, None], np.arange(n + 1)
    low, high = np.array([mean_interval((counts[:n] < k).astype(float), None, (0, 1), n) for k in counts]).T
    covered = (binom.pmf(counts, n, rates) * ((low <= rates) & (rates <= high))).sum(axis=1)
    return covered.mean(), covered.min()


def coverage(draw, truth, runs):
    rng = np.random.default_rng(0)
    low, high = np.array([found for _ in range(runs) if (found := draw(rng))]).T
    return ((low <= truth) & (truth <= high)).mean(), (high - low).mean()


def skewed(n):
    """Log-normal scores, whose mean is e^0.5."""
    return lambda rng: mean_interval(rng.lognormal(size=n), None, None)


def clustered_scores(rng, clusters):
    """Pass or fail, where the arm's rate varies from cluster to cluster, around one half."""
    return (rng.random(len(clusters)) < rng.beta(2, 2, clusters.max() + 1)[clusters]).astype(float)


def clustered_difference(rng):
    return paired(clustered_scores(rng, UNEQUAL), clustered_scores(rng, UNEQUAL), UNEQUAL, (0, 1)).interval


def corrected(rate, labels, trials=200, tpr=0.9, tnr=0.85):
    def draw(rng):
        tp, tn, passed = (
            rng.binomial(labels, tpr),
            rng.binomial(labels, tnr),
            rng.binomial(trials, rate * tpr + (1 - rate) * (1 - tnr)),
        )
        if correction.beats_chance(judge := correction.Confusion(tp, labels - tp, tn, labels - tn)):
            found = correction.rogan_gladen(correction.share(passed, trials - passed, 0), judge).summary("rate")
            return found["low"], found["high"]
        return None

    return draw


def prediction_powered(rate, labels, trials=200, tpr=0.9, tnr=0.85):
    def draw(rng):
        truth = rng.random(trials) < rate
        judged = rng.random(trials) < np.where(truth, tpr, 1 - tnr)
        pairs = list(zip(truth[:labels], judged[:labels], strict=True))
        sample = correction.Confusion(*map(pairs.count, [(True, True), (True, False), (False, False), (False, True)]))
        found = correction.prediction_powered(correction.share(judged.sum(), (~judged).sum(), 0), sample, 5).summary(
            "rate"
        )
        return found["low"], found["high"]

    return draw


def called_different(runs, clusters, sequential):
    """Identical arms. A sequence that ever rules zero out stays so, so reading it last is peeking after every unit."""
    rng, wrong, n = np.random.default_rng(0), 0, 100 if clusters is None else len(clusters)
    ended = np.ones((n, 1), bool)
    for _ in range(runs):
        a, b = (clustered_scores(rng, np.arange(n) if clusters is None else clusters) for _ in "ab")
        if sequential:
            sequence = SequentialTest(np.arange(n) if clusters is None else clusters, (0, 1), 1)
            sequence.advance(a[:, None], b[:, None], ended, ended)
            wrong += sequence.verdict(True, None) != "inconclusive"
        else:
            wrong += paired(a, b, clusters, (0, 1)).p < 0.05
    return wrong / runs


def share_of_calls(runs, items=1000, concurrency=64):
    """Independent arms at 50% and 70%. All that the slow start allows in flight at the stop is paid for."""
    rng, calls = np.random.default_rng(0), 0
    for _ in range(runs):
        a, b = ((rng.random((items, 1)) < rate).astype(float) for rate in (0.7, 0.5))
        sequence, ended, done = SequentialTest(np.arange(items), (0, 1), 1), np.zeros((items, 1), bool), 0
        while done < items and sequence.verdict(True, None) == "inconclusive":
            ended[done], done = True, done + 1
            sequence.advance(a, b, ended, ended)
        calls += min(2 * items, 2 * done + min(concurrency, slow_start(2 * done)))
    return calls / runs / (2 * items)


def race(rates, runs, items=1000, concurrency=64, margin=None):
    """Independent arms, of which the first is the best. Gives the share of the calls, and how often it dropped and won."""
    rng, names, calls, dropped, won = np.random.default_rng(0), list(map(str, range(len(rates)))), 0, 0, 0
    for _ in range(runs):
        values = {name: (rng.random((items, 1)) < rate).astype(float) for name, rate in zip(names, rates, strict=True)}
        settled = {name: np.zeros((items, 1), bool) for name in names}
        standings = Standings(names, np.arange(items), (0, 1), margin, higher_is_better=True)
        in_flight, ended = deque(), 0
        for row in range(items):
            for name in names:
                if name in standings.left and not standings.ending:
                    in_flight.append((name, row))
                    calls += 1
                if len(in_flight) >= min(concurrency, slow_start(ended)):
                    oldest, at = in_flight.popleft()
                    settled[oldest][at], ended = True, ended + 1
                    if oldest == standings.left[-1]:
                        standings.advance(values, settled)
            if standings.ending:
                break
        standings.advance(values, dict.fromkeys(names, np.ones((items, 1), bool)))
        dropped += "0" not in standings.left
        won += standings.left == ["0"]
    return calls / runs / (len(rates) * items), dropped / runs, won / runs


SIXTEEN = [0.7, *np.linspace(0.3, 0.5, 15)]


def shared_difference(kind, items, diverging, gain):
    """Arms that share steps. A share of the trials diverge and end anew, at a rate that is `gain` above one half.

    This gives a function from a generator to a `Difference`, and the true difference.
    """
    epochs = 3 if kind == "epochs" else 1
    clusters = np.arange(items) // 5 if kind == "clusters" else None

    def scores(rng, rate):
        if kind == "graded":
            return rng.beta(2 * rate, 2 * (1 - rate), (items, 1)) if 0 < rate < 1 else np.full((items, 1), rate)
        return (rng.random((items, epochs)) < rate).astype(float)

    def draw(rng):
        baseline = scores(rng, 0.5)
        arm = np.where(rng.random((items, epochs)) < diverging, scores(rng, 0.5 + gain), baseline)
        return paired(arm.mean(axis=1), baseline.mean(axis=1), clusters, (0, 1), shared=True)

    return draw, diverging * gain
