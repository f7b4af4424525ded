"""What shared steps, races and early stopping save: one run of each on a scripted server, and many seeded simulations."""

import itertools
import random
import tempfile
from pathlib import Path

import numpy as np

from tests.support import sharing, simulate
from tests.support.server import ScriptedServer
from tests.support.studies import Bench, add, sums

ITEMS = 200
RUNS = 1000


def context_study(server, folder, pairing):
    """Gives the share of the arm's calls that the server got, and the width of the interval."""
    server.script, before = sharing.Reader(), server.count
    bench = Bench(folder / pairing, server.model(), sums(ITEMS), pairing=pairing, **sharing.SETTINGS)
    control, cliff = bench.write("tools.py", sharing.TOOL).run().compare().arms.values()
    print(f"{pairing}: {cliff.summary}")
    return (server.count - before - control.calls) / cliff.calls, cliff.vs_control.high - cliff.vs_control.low


def stopped_study(server, folder, rates, **options):
    """Gives the comparison, and the share of all calls that were made. The control has the last rate."""
    names = dict(zip([*(f"arm-{number}" for number in range(1, len(rates))), ""], rates, strict=True))

    def script(seen):
        return add(seen) if random.Random(f"{seen.system} {seen.task}").random() < names[seen.system] else "-1"

    server.script, before = script, server.count
    arms = {name: {"system": name} for name in names if name}
    found = Bench(folder / str(len(rates)), server.model(), sums(1000), arms).run(**options).compare()
    return found, (server.count - before) / (1000 * len(rates))


def end_to_end():
    server = ScriptedServer(keep=False)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (_, alone), (paid, width) = (context_study(server, folder, pairing) for pairing in ("independent", "shared"))
        print(f"the arm paid for {paid:.1%} of its calls, and the interval is {width / alone:.0%} as wide")
        found, calls = stopped_study(server, folder, simulate.SIXTEEN, race=True)
        print(f"--race: {found.race.summary} It made {calls:.1%} of the calls")
        found, calls = stopped_study(server, folder, [0.7, 0.5], sequential=True)
        print(f"--sequential: {found.arms['arm-1'].summary} It made {calls:.1%} of the calls")
    server.close()


def interval_of(kind, items, diverging, gain):
    """Gives the coverage and the mean width."""
    draw, truth = simulate.shared_difference(kind, items, diverging, gain)
    return simulate.coverage(lambda rng: draw(rng).interval, truth, RUNS)


def shared_intervals():
    widths = [interval_of("binary", ITEMS, diverging, 0)[1] for diverging in (0.25, 1)]
    print(f"if a quarter diverge, the interval is {widths[0] / widths[1]:.0%} as wide on average")
    for kind in ("binary", "graded", "epochs", "clusters"):
        designs = list(itertools.product((40, 200), (0.05, 0.25), (0, 0.2, 0.5)))
        covered = [interval_of(kind, *design)[0] for design in designs]
        rng, (draw, _) = np.random.default_rng(0), simulate.shared_difference(kind, ITEMS, 0.25, 0)
        wrong = np.mean([found.p < 0.05 for found in (draw(rng) for _ in range(4 * RUNS))])
        print(f"{kind}: covers {np.mean(covered):.1%}, at worst {min(covered):.1%}; false positives {wrong:.1%}")


def early_stops():
    races = {
        "one at 70%, 15 from 30 to 50%": (simulate.SIXTEEN, 400),
        "one at 70%, 15 at 50%": ([0.7] + [0.5] * 15, 200),
        "16 at 50%": ([0.5] * 16, 200),
        "2 at 50%": ([0.5] * 2, 400),
    }
    for name, (rates, runs) in races.items():
        calls, dropped, won = simulate.race(rates, runs)
        print(f"--race, {name}: {calls:.1%} of the calls; the first arm dropped in {dropped:.1%}, and won {won:.1%}")
    print(f"--sequential at 50% against 70%, 1,000 items: {simulate.share_of_calls(400):.1%} of the calls")


def main():
    end_to_end()
    shared_intervals()
    early_stops()
