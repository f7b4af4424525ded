"""A trial that goes on from its journal gets its environment back as it was, or is never scored."""

import sys

import pytest

from fleetable import Stopped
from tests.support.server import Say, call, in_order
from tests.support.shop import cart, refusing_once, shop_study
from tests.support.studies import killed, replays

FRUIT = ["fig", "pear", "plum"]
BUY = in_order(*(call("add", name=name) for name in FRUIT), "Done.")
VARIES = """
    import uuid

    class Mine(Shop):
        def add(self, name: str) -> str:
            self.cart.append(name)
            return f"Receipt {uuid.uuid4()}"
"""


def stopped_at(study, turn, more="", script=BUY, **settings):
    bench = shop_study(study, refusing_once(script, lambda seen: seen.turn == turn), more, **settings)
    with pytest.raises(Stopped):
        bench.run()
    return bench


@pytest.mark.parametrize("turn", [0, 3])
def test_the_recorded_calls_run_again_on_a_fresh_instance(study, server, turn):
    bench = stopped_at(study, turn).run()
    assert (cart(bench), bench.results()[-1], server.count) == (FRUIT, "3 in the cart.", 5)
    assert not bench.compare()["arms"]["control"]["flags"]
    assert replays(bench)


def test_a_killed_run_goes_on(study, server):
    async def script(seen):
        return BUY(seen)

    bench = shop_study(study, script)
    assert killed(bench, server, script, after=3) == 2
    assert cart(bench) == FRUIT


def test_a_call_that_was_lost_half_way_leaves_no_trace(study):
    more = """
    import os

    class Mine(Shop):
        def add(self, name: str) -> str:
            self.cart.append(name)
            if name == "pear" and not os.path.exists(__file__ + ".up"):
                raise fleetable.Unavailable("the till is down")
            return "Added."
    """
    bench = shop_study(study, BUY, more).run()
    assert bench.only()["outcome"] == "unavailable"
    assert cart(bench.write("shop.py.up", "").run(retry=True)) == FRUIT


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (VARIES, "`add` gave another result"),
        ("\n    class Mine(Shop):\n        can_replay = False\n", "`can_replay` is off"),
        (
            VARIES
            + "        def start(self, item):\n            self.cart = []\n            return str(uuid.uuid4())\n",
            "opening",
        ),
    ],
    ids=["result", "can_replay", "opening"],
)
def test_a_state_that_cant_be_restored_is_lost_at_no_cost_and_a_retry_starts_again(study, server, more, cause):
    bench = stopped_at(study, 2, more).run()
    trial = bench.only()
    assert (trial["outcome"], trial["scores"].get("bought"), server.count) == ("harness_error", None, 3)
    assert cause in trial["error"]
    assert "`run --retry` starts the trial again" in trial["error"]
    assert cart(bench.run(retry=True)) == FRUIT
    assert replays(bench)


ONLY_ONCE = """
    import os

    class Mine(Shop):
        can_replay = False

        def add(self, name: str) -> str:
            if name == "fig" and not os.path.exists(__file__ + ".failed"):
                open(__file__ + ".failed", "w").close()
                raise fleetable.Unavailable("the till is down", lasting={lasting})
            return super().add(name)
"""


def test_a_first_call_that_was_cut_short_is_not_made_again_if_it_may_have_reached_beyond_the_instance(study):
    bench = shop_study(study, BUY, ONLY_ONCE.format(lasting=True))
    with pytest.raises(Stopped):
        bench.run()
    assert "`can_replay` is off" in bench.run().only()["error"]


def test_one_retry_is_enough_for_a_lost_trial_that_is_known_not_to_be_restorable(study):
    script = in_order(call("add", name="plum"), call("add", name="fig"), "Done.")
    bench = shop_study(study, script, ONLY_ONCE.format(lasting=False)).run()
    assert bench.only()["outcome"] == "unavailable"
    assert cart(bench.run(retry=True)) == ["plum", "fig"]


@pytest.mark.parametrize(
    ("tool", "cause"), [("queue", "`queue` timed out"), ("leave", "`leave` raised `Ended`")], ids=["timeout", "Ended"]
)
def test_a_call_whose_effect_is_not_on_record_is_never_left_out_of_a_restored_state(study, tool, cause):
    more = """
    import asyncio

    class Mine(Shop):
        @fleetable.tool(seconds=0.01)
        async def queue(self) -> None:
            self.cart.append("ticket")
            await asyncio.Event().wait()

        @fleetable.tool
        def leave(self) -> None:
            self.cart.append("receipt")
            raise fleetable.Ended("stopped")

    async def fleet(team):
        buyer = team.agent("buyer")
        await fleetable.attempt(team, buyer, buyer.ask("Buy."))
        return await team.agent("closer").ask("Close.")
    """
    script = refusing_once(
        lambda seen: call(tool) if (seen.task, seen.turn) == ("Buy.", 0) else "Done.",
        lambda seen: seen.task == "Close.",
    )
    bench = shop_study(study, script, more, fleet="shop.py:fleet")
    with pytest.raises(Stopped):
        bench.run()
    trial = bench.run().only()
    assert (trial["outcome"], trial["scores"].get("bought")) == ("harness_error", None)
    assert cause in trial["error"]


def test_an_environments_own_snapshot_is_restored_and_no_call_runs_again(study, server):
    more = """
        can_replay = False

        def snapshot(self):
            return self.cart

        def restore(self, snapshot):
            self.cart = snapshot
    """
    bench = stopped_at(study, 2, VARIES + more).run()
    assert (cart(bench), server.count) == (FRUIT, 5)


def test_the_calls_of_several_agents_run_again_in_their_recorded_order(study):
    def script(seen):
        if "delegate" in seen.tools:
            return in_order(Say(calls=[("delegate", {"objective": name}) for name in FRUIT]), "Done.")(seen)
        name = seen.task.split()[-1]
        return in_order(call("add", name=name), call("add", name=name), call("add", name=name), "Done.")(seen)

    bench = stopped_at(study, 2, script=script, fleet="lead").run()
    assert sorted(cart(bench)) == sorted(FRUIT * 3)
    assert replays(bench)


COUNTER = """
    from mcp.server import MCPServer

    server = MCPServer("counter")
    calls = []

    @server.tool()
    def count() -> str:
        calls.append(1)
        return str(len(calls))

    server.run()
"""


def test_an_mcp_server_that_is_scoped_to_a_trial_starts_afresh_and_is_restored(study):
    script = refusing_once(lambda seen: call("my_count") if seen.turn < 2 else seen.last, lambda seen: seen.turn == 1)
    tools = [{"mcp": {"command": [sys.executable, "counter.py"], "scope": "trial", "prefix": "my_"}}]
    items = [{"id": name, "question": name, "answer": 2} for name in "ab"]
    bench = study(script, items=items, tools=tools, limits={"concurrency": 1}).write("counter.py", COUNTER)
    with pytest.raises(Stopped):
        bench.run()
    assert [trial["output"] for trial in bench.run().trials()] == ["2", "2"]
