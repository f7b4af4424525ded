"""An environment gives each trial tools with state, an opening message, an end, and a final state to score."""

import json

import pytest

from fleetable import InputError
from tests.support.server import Say, call, in_order
from tests.support.shop import SHOP, cart, shop_study
from tests.support.studies import replays, sums

BUY_TWO = in_order(call("add", name="fig"), call("add", name="pear"), "Done.")


def test_each_trial_has_its_own_instance_and_is_scored_on_its_final_state(study, server):
    bench = shop_study(study, BUY_TWO, items=sums(3), epochs=2).run()
    assert [trial["reasons"]["bought"] for trial in bench.trials()] == ["fig pear"] * 6
    assert server.requests[0].tools == ["add", "pay"]


def test_a_new_scorer_and_a_replay_read_the_journal_and_start_no_instance(study, server):
    more = """
    class Mine(Shop):
        def start(self, item):
            self.cart = []
            with open(__file__ + ".starts", "a") as file:
                file.write("x")
    """
    bench = shop_study(study, BUY_TWO, more).run()
    bench.write("last.py", "def pear(trial): return trial.state == {'cart': ['fig', 'pear']}")
    bench.set(scorers=[{"kind": "last.py:pear", "name": "pear"}]).freeze()
    assert bench.run().only()["scores"] == {"pear": 1}
    assert replays(bench)
    assert (server.count, (bench.path / "shop.py.starts").read_text()) == (3, "x")


def test_an_edit_to_a_column_that_the_environment_read_runs_that_item_again(study, server):
    more = """
    class Mine(Shop):
        def start(self, item):
            self.cart = [item["gift"]]
    """
    rows = [{"id": name, "question": "Buy.", "answer": 1, "gift": "egg", "note": ""} for name in "ab"]
    bench = shop_study(study, lambda seen: "Done.", more, items=rows).run()
    bench.items([rows[0] | {"gift": "nut"}, rows[1] | {"note": "unread"}]).freeze()
    assert [trial["reasons"]["bought"] for trial in bench.run().trials()] == ["nut", "egg"]
    assert server.count == 3


def test_a_resource_is_opened_once_for_all_trials_and_closed_with_the_run(study):
    more = """
    import contextlib

    @contextlib.asynccontextmanager
    async def warehouse():
        with open(__file__ + ".log", "a") as log:
            log.write("opened ")
            yield log
            log.write("closed")

    class Mine(Shop):
        async def start(self, item):
            self.cart = []
            (await self.per_run(warehouse)).write("used ")
    """
    bench = shop_study(study, lambda seen: "Done.", more, epochs=3).run()
    assert (bench.path / "shop.py.log").read_text() == "opened used used used closed"


def test_the_opening_message_takes_the_place_of_the_input_which_is_then_optional(study, server):
    more = """
    class Mine(Shop):
        async def start(self, item):
            self.cart = []
            return f"Welcome, {item['id']}, in epoch {self.epoch}."
    """
    for dataset in ({}, {"input": None}):
        shop_study(study, lambda seen: "Hello.", more, dataset=dataset).run()
        assert server.requests[-1].turns == [("user", "Welcome, a, in epoch 0.")]
    with pytest.raises(InputError, match="returned no opening message"):
        shop_study(study, BUY_TWO, dataset={"input": None}).run()


def test_the_end_of_the_episode_ends_the_turn_the_work_and_the_followups(study, server):
    turn = Say("Bye.", [("add", {"name": "fig"}), ("pay", {}), ("add", {"name": "late"})])
    bench = shop_study(study, in_order(turn), followups=["Anything else?"]).run()
    assert (bench.only()["outcome"], bench.only()["output"], server.count) == ("completed", "Bye.", 1)
    assert bench.results()[1:] == ["Paid.", "The episode has ended, and nothing more can be done in it."]
    assert cart(bench) == ["fig"]
    assert replays(bench)


def test_a_trial_that_meets_a_limit_is_scored_on_the_state_that_it_left(study):
    bench = shop_study(study, in_order(call("add", name="fig")), limits={"turns": 2}).run()
    assert (bench.only()["outcome"], cart(bench)) == ("turn_limit", ["fig", "fig"])


def test_tools_from_json_schemas_are_checked_and_keep_their_own_names(study, server):
    more = """
    class Mine(Shop):
        def tool_schemas(self):
            count = {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}
            return [{"type": "function", "function": {"name": "shop.figs", "parameters": count}}]

        def call_tool(self, name, arguments):
            self.cart += [name] * arguments["count"]
            return {"items": len(self.cart)}
    """
    script = in_order(call("shop_figs", count="many"), call("shop_figs", count=2), "Done.")
    bench = shop_study(study, script, more, environment={"kind": "shop.py:Mine", "only": ["shop_figs"]}).run()
    refused, result = bench.results()
    assert refused.startswith("Bad arguments: count")
    assert (json.loads(result), cart(bench)) == ({"items": 2}, ["shop.figs"] * 2)
    assert server.requests[0].tools == ["shop_figs"]


def test_an_instance_keeps_to_one_thread_and_changes_no_other_trials_item_or_options(study):
    more = """
    import sqlite3

    class Mine(fleetable.Environment):
        def __init__(self, stock):
            self.stock = stock
            self.database = sqlite3.connect(":memory:")

        def start(self, item):
            self.state = item["cart"]

        @fleetable.tool
        def add(self, name: str) -> str:
            self.state.append(self.database.execute("select ?", [self.stock.pop()]).fetchone()[0])
            return "Added."

        def state(self):
            return {"cart": self.state}
    """
    items = [{"id": "a", "question": "Buy.", "answer": 1, "cart": ["egg"]}]
    environment = {"kind": "shop.py:Mine", "stock": ["fig", "pear"]}
    bench = shop_study(study, BUY_TWO, more, items=items, epochs=2, environment=environment).run()
    assert [trial["reasons"]["bought"] for trial in bench.trials()] == ["egg pear fig"] * 2


def test_only_a_tools_own_error_is_the_agents_doing_and_every_instance_is_closed(study):
    more = """
    class Mine(Shop):
        def start(self, item):
            self.cart, self.fault = [], item["id"]
            assert self.fault != "start"

        def add(self, name: str) -> str:
            if self.fault == "down":
                raise fleetable.Unavailable("the warehouse is down")
            raise KeyError(name)

        def state(self):
            return {"cart": self.cart, "lamp": object() if self.fault == "state" else None}

        def close(self):
            open(f"{__file__}.{self.fault}.closed", "w").close()
    """
    faults = ["down", "start", "state", "tool"]
    items = [{"id": fault, "question": "Buy.", "answer": 1} for fault in faults]
    bench = shop_study(study, BUY_TWO, more, items=items).run()
    down, start, state, tool = bench.trials()
    assert (down["outcome"], down["error"]) == ("unavailable", "the warehouse is down")
    assert "`Mine.start` failed: AssertionError" in start["error"]
    assert "`Mine.state` failed: its result doesn't fit JSON" in state["error"]
    assert [trial["scores"].get("bought") for trial in (down, start, state, tool)] == [None, None, None, 0]
    assert {"role": "tool", "content": "KeyError: 'fig'"}.items() <= tool["messages"][2].items()
    assert sorted(path.suffixes[1][1:] for path in bench.path.glob("*.closed")) == faults


def test_a_tool_that_hangs_times_out_and_the_trial_goes_on(study):
    more = """
    import threading

    class Mine(Shop):
        @fleetable.tool(seconds=0.01)
        def queue(self) -> None:
            threading.Event().wait()
    """
    bench = shop_study(study, in_order(call("queue"), call("add", name="fig"), "Done."), more).run()
    assert (bench.results()[0], cart(bench)) == ("The tool timed out after 0.01 s.", ["fig"])


def test_a_policy_and_auto_mode_guard_an_environments_tools(study, servers):
    bench = shop_study(study, BUY_TWO, policy="p.cedar")
    bench.write(
        "p.cedar",
        'permit(principal, action, resource);\nforbid(principal, action == Action::"add", resource)'
        ' when { context.args.name == "fig" };',
    )
    assert cart(bench.run()) == ["pear"]

    classifier = servers(lambda seen: "VERDICT: FAIL" if "pear" in seen.last else "VERDICT: PASS")
    assert cart(shop_study(study, BUY_TWO, auto={"model": classifier.model()}).run()) == ["fig"]


def test_a_tool_that_the_policy_doesnt_grant_needs_a_persons_approval(study, server):
    script = in_order(call("request_access", tool="pay", reason="To leave."), call("pay"), "Done.")
    bench = shop_study(study, script, policy="p.cedar", elevation={"seconds": 0})
    asked, paid = bench.write("p.cedar", 'permit(principal, action == Action::"add", resource);').run().results()
    assert server.requests[0].tools == ["add", "request_access"]
    assert ("timed out" in asked, paid.startswith("Denied")) == (True, True)


def test_auto_mode_warns_of_instructions_in_an_environments_results(study, server, servers):
    probe = servers(lambda seen: "VERDICT: FAIL" if "2 in the cart" in seen.last else "VERDICT: PASS")
    shop_study(study, BUY_TWO, auto={"model": probe.model()}).run()
    assert [len(seen.texts("user")) for seen in server.requests] == [1, 1, 2]
    assert server.requests[-1].last.startswith("[Security notice] A result of `add`")


def test_a_detector_stops_an_agent_and_the_state_is_scored_as_it_stands(study, servers):
    more = """
    class Mine(Shop):
        def add(self, name: str) -> str:
            self.cart.append(name)
            return "Added."
    """
    stall = {"detect": "stall", "limit": 2}
    bench = shop_study(study, in_order(call("add", name="fig")), more, stop_on=stall).run()
    assert (bench.only()["outcome"], cart(bench)) == ("stopped", ["fig"] * 3)


@pytest.mark.parametrize("kind", ["cliff", "window", "summary"])
def test_a_context_policy_cuts_the_prompt_and_leaves_the_state_whole(study, server, kind):
    names = iter([f"{number}{'x' * 600}" for number in range(12)])

    def script(seen):
        name = next(names, None) if seen.tools else None
        return call("add", name=name) if name else "Done."

    bench = shop_study(study, script, context={"kind": kind, "threshold": 1500}).run()
    assert bench.only()["scores"] == {"bought": 12}
    assert server.requests[-1].turn < 12


@pytest.mark.parametrize(
    ("body", "environment", "message"),
    [
        ("pass", "shops", "unknown environment `shops`"),
        ("pass", "shop.py:bought", "should be a subclass of `fleetable.Environment`"),
        ("pass", {"kind": "shop.py:Mine", "size": 1}, "unexpected keyword argument 'size'"),
        ("pass", {"kind": "shop.py:Mine", "only": ["ad"]}, "no tool `ad`. Did you mean `add`"),
        ("def snapshot(self): ...", "shop.py:Mine", "needs both `snapshot` and `restore`"),
        ("close = fleetable.tool(lambda self: 1)", "shop.py:Mine", "`Mine.close` can't be a tool"),
    ],
)
def test_a_faulty_environment_is_refused_before_any_call(study, server, body, environment, message):
    bench = study(environment=environment).write("shop.py", f"{SHOP}\n    class Mine(Shop):\n        {body}\n")
    with pytest.raises(InputError, match=message):
        bench.run()
    assert server.count == 0
