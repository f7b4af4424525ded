"""Coverage, width and error rates, by seeded simulation."""

import numpy as np

from tests.support import simulate


def main():
    means, lowest = zip(*map(simulate.rate_coverage, range(20, 201)), strict=True)
    print(f"a rate, 20 to 200 items: mean coverage at least {min(means):.1%}, lowest {min(lowest):.1%}")
    cases = {f"log-normal scores, {n} items": (simulate.skewed(n), np.exp(0.5)) for n in (20, 100, 1000)}
    cases["a difference, 10 clusters of 2 to 40 items"] = (simulate.clustered_difference, 0)
    for rate in (0.5, 0.9):
        cases |= {f"Rogan-Gladen at {rate}, {n} labels a class": (simulate.corrected(rate, n), rate) for n in (20, 100)}
        cases[f"prediction-powered at {rate}, 40 labels"] = (simulate.prediction_powered(rate, 40), rate)
    for name, (draw, truth) in cases.items():
        print(
            "{}: covers {:.1%}, width {:.2f}".format(
                name, *simulate.coverage(draw, truth, 500 if "labels" in name else 4000)
            )
        )
    for sequential, clusters in (
        (False, None),
        (False, simulate.UNEQUAL),
        (True, None),
        (True, np.repeat(np.arange(100), 10)),
    ):
        rate = simulate.called_different(500 if sequential else 4000, clusters, sequential)
        print(f"identical arms called different, sequential {sequential}, clusters {clusters is not None}: {rate:.1%}")
