import json
import re

import pytest

from fleetable.apps.explore.explore import Search, explore
from fleetable.core.errors import InputError, Stopped
from fleetable.study.spec.design import Design
from tests.support.commands import command
from tests.support.server import Say, call, error
from tests.support.studies import add, cli, sums


def proposal(name, value, key="system"):
    return json.dumps({"hypothesis": f"{name} helps.", "name": name, "changes": [{"key": key, "value": value}]})


def world(*proposals):
    """The agents make these proposals in turn. On the items, only `Add.` helps, and `Break.` is rejected."""
    waiting = list(proposals)

    def script(seen):
        if seen.task.startswith("You are looking"):
            arm, item = re.search(r'arm `(.+?)`.*?"item": "(\w+)"', seen.task, re.S).groups()
            return f"I read: {seen.last}" if seen.turn else call("read_transcript", arm=arm, item=item)
        if seen.task.startswith("Propose"):
            reply = waiting.pop(0)
            return reply() if callable(reply) else reply
        if "Break." in seen.system:
            return error(400, "no such thing")
        return add(seen) if "Add." in seen.system else "0"

    return script


@pytest.fixture
def bench(study):
    return lambda *proposals, **settings: study(
        world(*proposals), items=sums(30), dataset={"holdout": 0.4}, model={"max_tokens": 8}, **settings
    )


def test_the_best_arm_is_confirmed_once_and_the_digest_keeps_the_failures(bench, server):
    frozen = proposal("more", "9", "epochs")
    made = bench(proposal("polite", "Please."), frozen, "no JSON", proposal("odd", "Break."), proposal("sum", "Add."))
    found = json.loads(cli("explore", made.path, "--arms", 4, "--agents", 1, "--json").stdout)
    assert [(one["arm"], one["state"]) for one in found["tried"]] == [
        ("x1-polite", "ran"),
        (None, "refused"),
        ("x3-odd", "failed"),
        ("x4-sum", "ran"),
    ]
    assert (found["best"], found["confirmed"], found["holdout"]["diff"]) == ("x4-sum", True, 1)
    digest = (made.path / "report" / "explore.md").read_text()
    assert all(text in digest for text in ("polite helps.", "`epochs` is frozen", "no such thing", "Score numeric: 0"))
    hidden = {item.row["question"] for item in Design.load(made.path, holdout=True).items}
    assert {seen.system for seen in server.requests if seen.task in hidden} == {"", "Add."}
    shown = {text for seen in server.requests for text in re.findall(r'"input": "(\d+\+1)"', seen.task)}
    assert shown
    assert shown.isdisjoint(hidden)
    calls = server.count
    assert json.loads(cli("explore", made.path, "--arms", 4, "--agents", 1, "--json").stdout) == found
    assert (server.count, made.compare()["holdout"]["looks"]) == (calls, 1)
    assert made.compare()["arms"]["x4-sum"]["note"] == "sum helps."


async def test_the_search_stops_in_time_to_pay_for_the_confirmation(bench):
    made = bench(proposal("sum", "Add."), *(proposal("n", f"Try {n}.") for n in range(30)))
    found = await explore(made.path, Search(arms=30, agents=1, tokens=14_000))
    assert (found["ended"], found["confirmed"]) == ("the budget was spent", True)
    assert 1 < len(found["tried"]) < 30
    assert found["spent"]["tokens"] <= 14_000


async def test_with_no_gain_the_holdout_stays_unseen_and_agents_read_different_failures(bench, server):
    made = bench(proposal("a", "A."), proposal("b", "B."))
    found = await explore(made.path, Search(arms=2))
    assert (found["best"], found["holdout"], made.compare()["holdout"]["looks"]) == (None, None, 0)
    first, second = ({*re.findall(r'"item": "(\w+)"', s.task)} for s in server.requests if s.tools and not s.turn)
    assert first
    assert first.isdisjoint(second)


async def test_after_a_failure_it_goes_on_without_repeating_a_call(bench, server):
    made = bench(lambda: error(400), proposal("sum", "Add."))
    with pytest.raises(Stopped, match="same command goes on"):
        await explore(made.path, Search(arms=1))
    assert (await explore(made.path, Search(arms=1)))["confirmed"]
    assert sum(bool(seen.tools) for seen in server.requests) == 2


async def test_it_needs_a_holdout(study):
    with pytest.raises(InputError, match=r"dataset\.holdout"):
        await explore(study().path, Search())


@pytest.mark.parametrize(("where", "count"), [("control", 10), ("arm", 30), ("holdout", 16)])
async def test_an_outage_stops_it_and_is_held_against_no_arm(bench, server, where, count):
    made = bench(proposal("sum", "Add."), limits={"retries": 0}).items(sums(count))
    hidden, script = {item.row["question"] for item in Design.load(made.path, holdout=True).items}, server.script

    def failing(seen):
        hit = {"control": True, "arm": seen.system == "Add.", "holdout": seen.task in hidden}[where]
        return error(503) if hit else script(seen)

    server.script = failing
    with pytest.raises(Stopped, match="same command goes on"):
        await explore(made.path, Search(arms=1))
    server.script = script
    found = await explore(made.path, Search(arms=1))
    assert (found["tried"][0]["state"], found["holdout"]["pairs"], found["holdout"]["looks"]) == ("ran", len(hidden), 1)


async def test_one_budget_covers_all_its_runs_and_nothing_between_them(bench, server):
    made = bench(*(proposal("n", f"Try {n}.") for n in range(30)))
    spent = (await explore(made.path, Search(arms=30, agents=1, tokens=9000)))["spent"]["tokens"]
    assert spent == sum(seen.size // 4 + 5 for seen in server.requests)
    made.arm("mine", {"system": "By a person."}).run("mine")
    calls = server.count
    assert (await explore(made.path, Search(arms=29, agents=1, tokens=8999)))["spent"]["tokens"] == spent
    assert server.count == calls


async def test_a_proposal_that_was_cut_off_gets_another_try(bench):
    made = bench(Say('{"hypothesis": "', stop="length"), proposal("a", "A."))
    assert (await explore(made.path, Search(arms=1)))["tried"][0]["arm"] == "x1-a"


def test_a_threat_on_the_holdout_keeps_an_arm_from_being_confirmed_unless_it_is_allowed(bench, server):
    made = bench(proposal("sum", "Add."))
    script = server.script
    server.script = lambda seen: Say(add(seen), model="newer") if "Add." in seen.system else script(seen)
    found = command("explore", made.path, "--arms", 1, "--json", status=1).json
    assert (found["holdout"]["verdict"], found["confirmed"]) == ("better", False)
    assert "Threat (stack_changed)" in (made.path / "report" / "explore.md").read_text()
    assert command("explore", made.path, "--arms", 1, "--allow", "stack_changed", "--json").json["confirmed"]


async def test_on_many_items_the_arms_race_and_one_that_fails_leaves_the_race(bench, server):
    proposals = proposal("polite", "Please."), proposal("odd", "Break."), proposal("sum", "Add.")
    made = bench(*proposals).items(sums(150))
    found = await explore(made.path, Search(arms=3, agents=3))
    states = {one.arm.partition("-")[2]: one.state for one in found.tried}
    assert (states, found.confirmed) == ({"polite": "dropped", "odd": "failed", "sum": "ran"}, True)
    assert sum(seen.system == "Please." for seen in server.requests) < found.item_count / 3
    calls = server.count
    assert await explore(made.path, Search(arms=3, agents=3)) == found
    assert server.count == calls
