"""The search for the decisive turn, on scripted trials with a planted fault."""

import shlex
import subprocess

import pytest

from fleetable import Stopped, Study
from tests.support import planted
from tests.support.commands import command
from tests.support.planted import Plant
from tests.support.server import error
from tests.support.studies import FLEETABLE, sql


@pytest.fixture
def trial(study, server):
    def make(plant, **settings):
        server.strict = False  # A search makes hundreds of calls.
        model = {"seed": planted.RECORDED_SEED, "max_tokens": 20}
        fleet = planted.FLEETS[plant.fleet]
        bench = study(planted.script, items=[plant.item("a")], model=model, tools=["note"], fleet=fleet, **settings)
        return bench.write("peers.py", planted.PEERS).run()

    return make


def sure(fleet, turns, part, turn):
    """Continuations have seeds that depend on the time, so these tests leave nothing to chance."""
    return Plant(fleet, turns, part, turn, good=1, bad=0, slip=0)


def find(bench, **options):
    return Study(bench.path).fork("control", "a", find=True, **{"n": 8} | options)


@pytest.mark.parametrize(
    "plant", [sure("solo", 6, 0, 1), sure("solo", 6, 0, 4), sure("lead", 13, 2, 2), sure("peers", 10, 3, 1)]
)
def test_it_names_the_agent_and_the_turn_and_confirms_them_on_fresh_continuations(trial, server, plant):
    bench = trial(plant)
    found = find(bench)
    assert found.decisive == plant.decisive
    assert planted.FAULT in found.tested.reply
    assert (found.tested.before.scored, found.tested.after.scored, found.tested.after.mean) == (8, 8, 0)
    assert len({one.id for one in found.continuations}) == len(found.continuations) > 16
    assert found.paid.calls == server.count - plant.turns
    assert find(bench) == found
    assert server.count == plant.turns + found.paid.calls


def test_a_wrong_last_answer_is_the_decisive_turn(trial):
    assert find(trial(sure("solo", 4, 0, 0))).decisive == {"agent": "main", "turn": 4}


def test_it_names_none_where_the_item_is_too_hard(trial):
    bench = trial(Plant("solo", 5, 0, 3, good=0, bad=0))
    said = command("fork", bench.path, "control", "a", "--find")
    assert "No turn stands out: 0 of" in said
    assert "too hard" in said
    assert "before turn 1 of main" in said
    assert command("fork", bench.path, "control", "a", "--find", "--json").json["decisive"] is None


def test_scan_offers_it_and_it_survives_a_cap_and_a_kill_and_replays(trial, server):
    plant = sure("solo", 5, 0, 3)
    bench = trial(plant, limits={"concurrency": 1})
    (fault,) = command("scan", bench.path, "--detector", "false_claim", "--json").json["faults"]
    said = command("scan", bench.path, "--detector", "false_claim")
    assert fault["fork"] in said
    assert fault["reason"].startswith("nothing stands out")
    assert "likeliest fault" not in said
    arguments = shlex.split(fault["fork"])[1:]

    cap = int(3 * sql(bench.path, "SELECT sum(spent_tokens) FROM runs")[0][0])
    bench.set(limits={"concurrency": 1, "tokens": cap})
    assert "The budget is spent" in command(*arguments, status=3)
    assert cap / 3 < sql(bench.path, "SELECT sum(spent_tokens + held_tokens) FROM runs")[0][0] <= cap

    def dying(seen):
        if server.count == last:
            process.kill()
        return planted.script(seen)

    bench.set(limits={"concurrency": 1})
    server.script, last = dying, server.count + 20
    process = subprocess.Popen([*FLEETABLE, *arguments], stderr=subprocess.DEVNULL)
    assert process.wait() == -9
    found = command(*arguments, "--json").json
    assert found["decisive"] == plant.decisive
    assert server.count == plant.turns + found["paid"]["calls"] + 1
    assert command("replay", bench.path, "--json").json["forks"]["same"] == len(found["continuations"])
    assert command(*arguments, "--dry-run", "--json").json["calls"] == 0


def test_a_server_that_fails_stops_the_search_and_never_passes_for_a_hard_item(trial, server):
    plant = sure("solo", 4, 0, 2)
    bench = trial(plant, limits={"retries": 0})
    server.script = lambda seen: error(400, "no")
    with pytest.raises(Stopped, match="No continuation got a score"):
        find(bench)
    server.script = planted.script
    assert find(bench).decisive == plant.decisive
