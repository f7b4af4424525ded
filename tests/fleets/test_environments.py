"""Every fleet works on an environment."""

import pytest

from fleetable import InputError, Stopped
from fleetable.apps.grow import report
from tests.support.commands import command
from tests.support.server import call, in_order
from tests.support.shop import cart, refusing_once, shop_study
from tests.support.studies import need, replays, sums

BUY_A_FIG = in_order(call("add", name="fig"), "Done.")


def test_parallel_attempts_have_an_instance_each_and_the_chosen_one_is_scored(study, server):
    more = """
    import itertools

    tills = itertools.count()

    class Mine(Shop):
        def start(self, item):
            self.cart = []
            return f"Till {next(tills)}"
    """

    def script(seen):
        if not seen.tools:
            return "VERDICT: 2"
        return in_order(call("add", name=f"fig-{seen.body['seed']}"), "Done.")(seen)

    fleet = {"kind": "parallel", "n": 3, "combine": "best"}
    bench = shop_study(study, script, more, fleet=fleet, model={"seed": 1}).run()
    assert cart(bench) == ["fig-2"]
    *workers, judge = server.requests
    assert len({seen.task for seen in workers}) == 3
    assert all(f'"fig-{number}"' in judge.last for number in (1, 2, 3))
    assert replays(bench)


def test_a_vote_scores_the_instance_of_the_first_agent_with_the_commonest_answer(study):
    def script(seen):
        seed = seen.body["seed"]
        return in_order(call("add", name=f"fig-{seed}"), "No." if seed == 1 else "Yes.")(seen)

    assert cart(shop_study(study, script, fleet={"kind": "parallel", "n": 3}, model={"seed": 1}).run()) == ["fig-2"]


@pytest.mark.parametrize("fleet", [{"kind": "forum", "n": 2}, {"kind": "parallel", "n": 2, "combine": "union"}])
def test_peers_share_the_trials_instance(study, fleet):
    assert cart(shop_study(study, BUY_A_FIG, fleet=fleet).run()) == ["fig", "fig"]


def test_a_swarm_shares_the_trials_instance(study):
    need("bwrap")
    bench = shop_study(study, BUY_A_FIG, fleet={"kind": "swarm", "n": 2, "check": "true"}, workspace="files").write(
        "files/a.txt", "a"
    )
    assert set(cart(bench.run())) == {"fig"}


def test_a_funnels_agents_share_the_trials_instance(study):
    funnel = {
        "kind": "funnel",
        "candidates": {"path": "fruit.jsonl", "id": "id"},
        "files": ["fruit.jsonl"],
        "stages": [{"name": "look", "kind": "filter", "prompt": "Look at {{ id }}."}],
    }
    script = in_order(call("add", name="fig"), '{"keep": true, "reason": "Ripe."}')
    bench = shop_study(study, script, fleet=funnel).write("fruit.jsonl", '{"id": "a"}\n{"id": "b"}\n')
    assert cart(bench.run()) == ["fig", "fig"]


def test_a_worker_that_ends_the_episode_ends_the_followups_of_its_lead(study, server):
    def script(seen):
        if "delegate" in seen.tools:
            return in_order(call("delegate", objective="Buy."), "Done.")(seen)
        return in_order(call("add", name="fig"), call("pay"))(seen)

    bench = shop_study(study, script, fleet="lead", followups=["More?"]).run()
    assert (cart(bench), bench.only()["outcome"], server.count) == (["fig"], "completed", 4)


def test_a_fleet_gives_an_agent_some_of_the_environments_tools_and_a_child_no_more(study, server):
    more = """
    async def fleet(team):
        buyer = team.agent("buyer", tools=["add"])
        await team.agent("child", parent=buyer).ask("Buy.")
        await team.agent("thinker", tools=[]).ask("Think.")
        try:
            team.agent("payer", parent=buyer, tools=["pay"])
        except ValueError as error:
            return str(error)
    """
    bench = shop_study(study, lambda seen: "Done.", more, fleet="shop.py:fleet").run()
    assert [seen.tools for seen in server.requests] == [["add"], []]
    assert "can't have a tool that its parent or arm doesn't" in bench.only()["output"]


def test_a_harness_calls_the_environments_tools_and_stops_with_the_episode(study):
    need("bwrap")
    harness = """
        def run(task, env):
            env.tool("add", name="pear")
            env.agent(task, tools=["add"])
            env.tool("pay")
            raise SystemExit("not reached")
    """
    bench = shop_study(study, BUY_A_FIG, fleet="harness").write("harness.py", harness).run()
    assert (bench.only()["outcome"], cart(bench)) == ("completed", ["pear", "fig"])


def test_grow_is_shown_the_tools_and_the_opening_and_writes_a_harness(study, servers, monkeypatch):
    need("bwrap")
    monkeypatch.setattr(report, "write_report", lambda found, folder: folder)
    more = """
    class Mine(Shop):
        def start(self, item):
            self.cart = []
            return f"Buy one of aisle {item['id']}."
    """
    harness = "def run(task, env):\n    return env.tool('add', name='fig')"
    optimiser = servers(lambda seen: f"Add it in code.\n```python\n{harness}\n```")
    scorers = [{"kind": "shop.py:bought", "range": [0, 1]}]
    bench = shop_study(study, lambda seen: "No.", more, items=sums(3), scorers=scorers, vary=["fleet", "model.name"])

    flags = ["--optimiser", "openai/big", "--base-url", f"{optimiser.url}/v1", "--rounds", 1, "--json"]
    versions = command("grow", bench.path, *flags).json["versions"]

    assert "task: Buy one of aisle" in optimiser.requests[0].last
    assert '{"name":"add"' in optimiser.requests[0].last
    assert [version["figures"]["train"]["score"] for version in versions] == [0, 1]


OUTSIDE_AGENT = """
    import json, os, urllib.request

    def post(url, body):
        headers = {"content-type": "application/json", "authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
        return json.load(urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)))

    params = {"name": "add", "arguments": {"name": "fig"}}
    post(os.environ["FLEETABLE_MCP"], {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", {"model": "m", "messages": [{"role": "user", "content": "Hi"}]})
"""


def test_an_outside_agent_gets_the_tools_over_mcp_and_never_starts_again_on_a_used_state(study):
    need("bwrap")
    script = refusing_once(lambda seen: "Done.", lambda seen: True)
    bench = shop_study(study, script, fleet={"kind": "command", "command": "python3 agent.py"}, workspace="files")
    with pytest.raises(Stopped):
        bench.write("files/agent.py", OUTSIDE_AGENT).run()
    assert "an outside agent starts afresh" in bench.run().only()["error"]
    assert cart(bench.run(retry=True)) == ["fig"]


def test_a_world_is_refused_an_environment(study):
    with pytest.raises(InputError, match="Remove `environment`"):
        shop_study(study, BUY_A_FIG, fleet={"kind": "world", "world": "conformity"}).run()
