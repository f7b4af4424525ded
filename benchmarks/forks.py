"""How often `fork --find` names a planted fault, and with how many calls. The model is scripted: this shows mechanics."""

import asyncio
import random
import tempfile
from pathlib import Path
from typing import NamedTuple

from fleetable import Study
from fleetable.apps.forks.request import CONTINUATIONS
from fleetable.stats.bisection import find_fall
from tests.support import planted
from tests.support.planted import Plant
from tests.support.server import ScriptedServer
from tests.support.studies import Bench

FLEETS = ("solo", "lead", "solo", "peers", "solo")
PLANTED, HOPELESS, SIMULATED = 50, 20, 400


class Search(NamedTuple):
    plant: Plant
    decisive: dict | None
    calls: int
    likely_calls: int
    continuations: int

    @property
    def calls_of_every_turn(self):
        """A continuation from the last turn makes one call, from the one before it two, and so on."""
        return CONTINUATIONS * self.plant.turns * (self.plant.turns + 1) // 2


def search(server, plant, number):
    with tempfile.TemporaryDirectory() as folder:
        model, fleet = server.model(seed=planted.RECORDED_SEED), planted.FLEETS[plant.fleet]
        items = [plant.item(f"item-{number}")]
        bench = Bench(Path(folder), model, items, tools=["note"], fleet=fleet, limits={"turns": 60})
        assert bench.write("peers.py", planted.PEERS).run().only()["calls"] == plant.turns
        study, before = Study(bench.path), server.count
        likely = study.estimate_fork("control", "item", find=True)
        found = study.fork("control", "item", find=True)
        assert found.paid.calls == server.count - before
        return Search(plant, found.decisive, found.paid.calls, likely.calls, found.paid.continuations)


def plants(rng, count, **chances):
    return [Plant.draw(rng, FLEETS[number % len(FLEETS)], rng.randint(20, 60), **chances) for number in range(count)]


def report(name, searches, is_right):
    calls = sum(one.calls for one in searches)
    print(
        f"{name}: {sum(map(is_right, searches))} of {len(searches)} right;"
        f" {calls:,} calls, {calls / sum(one.calls_of_every_turn for one in searches):.1%} of trying every turn;"
        f" {sum(one.continuations for one in searches) / len(searches):.0f} continuations each;"
        f" {calls / sum(one.likely_calls for one in searches):.2f} times the estimate",
        flush=True,
    )


async def simulate(rng, before, after):
    """One search on coin flips, with no trial. It returns whether it named a turn, and whether that was the right one."""
    turns = rng.randint(20, 60)
    place = rng.randrange(turns)

    async def draw(points, count, test):
        return [[rng.random() < (before if point <= place else after) for _ in range(count)] for point in points]

    fall = await find_fall(list(range(turns, -1, -1)), draw, CONTINUATIONS)
    is_named = fall is not None and fall.is_confirmed
    return is_named, is_named and fall.place == place


async def report_simulations():
    rng = random.Random(25)
    for before, after in ((0.8, 0.05), (0.5, 0.02), (0.3, 0.02), (0.02, 0.02), (0.5, 0.5)):
        named, right = map(sum, zip(*[await simulate(rng, before, after) for _ in range(SIMULATED)], strict=True))
        print(
            f"simulated, {before:.0%} to {after:.0%}: of {SIMULATED}, {right} name the turn and {named - right} another"
        )


def main():
    asyncio.run(report_simulations())
    rng, server = random.Random(25), ScriptedServer(planted.script, keep=False)
    found = [search(server, plant, number) for number, plant in enumerate(plants(rng, PLANTED))]

    def names_the_fault(one):
        return one.decisive == one.plant.decisive

    report("a planted fault", found, names_the_fault)
    report("  in one agent", [one for one in found if one.plant.fleet == "solo"], names_the_fault)
    report("  inside a fleet", [one for one in found if one.plant.fleet != "solo"], names_the_fault)
    print(f"  another turn was named in {sum(bool(one.decisive) and not names_the_fault(one) for one in found)}")
    hopeless = plants(rng, HOPELESS, good=0.02, bad=0.02)
    found = [search(server, plant, number) for number, plant in enumerate(hopeless)]
    report("2% from the first turn", found, lambda one: one.decisive is None)
    server.close()
