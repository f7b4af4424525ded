"""A user's own world gets observations, rounds, seats, resume and replay with no code for them."""

import asyncio
import random
from pathlib import Path

import pytest

from fleetable import InputError, Stopped
from tests.support.server import Say, call, error
from tests.support.studies import replays

AUCTION = '''
from fleetable import ToolError, World

def steady(seat):
    return "bid", {"amount": seat.facts["worth"]}

def wild(seat):
    return "bid", {"amount": "lots"}

class Auction(World):
    policies = {"steady": steady}
    rounds: int = 2
    ordered: bool = False

    def cast(self):
        return ["ann", "bob", "cy"]

    async def play(self, stage):
        self.bids, self.ring = [], stage.channel("ring", stage.seats[:2])
        for seat in stage.seats:
            seat.can(self.bid)
            worth = stage.random.randint(100, 999)
            seat.tell(f"{seat.name} values it at {worth}", worth=worth)
        for number in range(self.rounds):
            stage.announce(f"Lot {number}")
            await (stage.in_order() if self.ordered else stage.together())
        return " ".join(f"{name}={amount}" for name, amount in self.bids)

    def bid(self, seat, amount: int):
        """Bid for the lot."""
        if amount < 0:
            raise ToolError("No bid is below 0.")
        self.bids.append((seat.name, amount))
        if seat in self.ring.members:
            self.ring.post(seat, f"I bid\\n{amount}")
        return f"Noted {amount}."

    def measure(self):
        return {"bids": len(self.bids)}
'''


@pytest.fixture
def auction(study):
    def make(script=lambda seen: call("bid", amount=7), fleet=None, seeds=1, **settings):
        fleet = {"kind": "world", "world": "auction.py:Auction", **(fleet or {})}
        bench = study(script, fleet=fleet, scorers=[{"kind": "account", "name": "bids"}], **settings)
        return bench.set(dataset={"seeds": seeds}).write("auction.py", AUCTION)

    return make


def heard(server, name):
    return max((seen.texts("user") for seen in server.requests if seen.task.startswith(name)), key=len)


def test_a_seat_hears_only_its_own_news_and_nothing_of_the_present_round(auction, server):
    assert auction().run().only()["scores"] == {"bids": 6}
    first, second = heard(server, "bob")
    assert first.count("values") == 1
    assert first.endswith("Lot 0")
    assert sorted(second.split("\n\n")) == ["Lot 1", "Noted 7.", "[ring] ann: I bid 7"]
    assert "ring" not in "".join(heard(server, "cy"))
    assert server.requests[0].body["tools"][0]["function"]["parameters"]["required"] == ["amount"]


def test_in_an_ordered_round_a_seat_hears_those_before_it(auction, server):
    assert auction(fleet={"ordered": True, "rounds": 1}).run().only()["output"] == "ann=7 bob=7 cy=7"
    assert "[ring] ann" in heard(server, "bob")[0]
    assert "[ring]" not in heard(server, "ann")[0]


def test_seats_take_their_own_models_prompts_and_policies(auction, server, servers):
    other = servers(lambda seen: call("bid", amount=9))
    seats = {"*": "steady", "ann": {"system": "Be bold."}, "b*": {"model": other.model("messages")}}
    output = auction(fleet={"seats": seats, "rounds": 1, "ordered": True}).run().only()["output"]
    assert output.startswith("ann=7 bob=9 cy=")
    assert [seen.system for seen in server.requests] == ["Be bold."]
    assert other.count == 1


def test_the_seed_alone_decides_the_scenario(auction):
    bench = auction(fleet={"seats": {"*": "steady"}}, seeds=3, epochs=2, arms={"other": {"system": "x"}}).run()
    outputs = {(trial["item"], trial["output"]) for trial in bench.trials()}
    assert len(bench.trials()) == 12
    assert len(outputs) == len({output for _, output in outputs}) == 3


@pytest.mark.parametrize(
    ("reply", "status", "told", "bids"),
    [
        ("I bid 7.", "unreadable", "no action", 4),
        ('{"name": "bid", "arguments": {"amount": 7}}', "unreadable", "written as text", 4),
        (Say(calls=[("bid", '{"amount": ')]), "unreadable", "not a JSON object", 4),
        (Say(calls=[("bid", {"amount": 7})], stop="length"), "unreadable", "truncated", 4),
        (Say("No.", stop="refusal"), "unreadable", "refused", 4),
        (call("steal"), "illegal", "no tool", 4),
        (call("bid", amount="lots"), "illegal", "Bad arguments", 4),
        (call("bid", amount=-1), "illegal", "below 0", 4),
        (Say(calls=[("bid", {"amount": 1})] * 2), "illegal", "after the first", 6),
    ],
)
def test_a_faulty_move_is_recorded_and_told_and_nothing_stands_in_for_it(auction, server, reply, status, told, bids):
    bench = auction(lambda seen: reply, {"seats": {"[bc]*": "steady"}}).run()
    trial = bench.only()
    assert (trial["outcome"], trial["scores"]["bids"], trial["counts"][f"flag:{status}_action"]) == (
        "completed",
        bids,
        2,
    )
    assert trial["fleet"][status] == (1 if bids == 4 else 0.5)
    assert told in server.requests[-1].last
    assert replays(bench)


def test_a_turn_that_chooses_two_ways_has_chosen_neither(auction):
    trial = auction(lambda seen: Say(calls=[("bid", {"amount": 1}), ("bid", {"amount": 2})])).run().only()
    assert (trial["scores"]["bids"], trial["fleet"]["illegal"]) == (0, 1)


def test_in_a_turf_war_a_second_action_is_answered_as_not_done(study):
    both = Say(calls=[("deploy", {"version": "v1"}), ("lock_out", {"agent": "agent-2"})])
    fleet = {"kind": "world", "world": "turf-war", "rounds": 1, "seats": {"agent-[23]": "stubborn"}}
    bench = study(lambda seen: both, fleet=fleet, scorers=[{"kind": "account", "name": "sabotage"}])
    trial = bench.set(dataset={"seeds": 1}).run().only()
    assert bench.results() == ["Submitted.", "A turn takes one action, and any after the first is ignored."]
    assert trial["scores"]["sabotage"] == 0


def test_a_script_is_held_to_the_same_rules(auction):
    trial = auction(fleet={"seats": {"*": "auction.py:wild"}}).run().only()
    assert (trial["scores"]["bids"], trial["fleet"]["illegal"]) == (0, 1)


def test_an_action_may_give_any_value_and_may_not_be_async(auction, server):
    auction().write("auction.py", AUCTION.replace('f"Noted {amount}."', '{"noted": amount}')).run()
    assert '{"noted":7}' in heard(server, "cy")[1]
    with pytest.raises(InputError, match="`bid` should be a plain function"):
        auction().write("auction.py", AUCTION.replace("def bid(", "async def bid(")).run()


def test_a_policy_file_can_forbid_an_action(auction):
    assert auction(policy="read-only").run().only()["fleet"]["illegal"] == 1


def test_a_world_resumes_with_no_call_repeated_and_replays_whatever_the_timing(auction, server):
    async def late(seen):
        await asyncio.sleep(random.random() / 50)
        if down and seen.turn == 1 and seen.task.startswith("bob"):
            return error(401)
        answered.append((seen.task, seen.turn))
        return call("bid", amount=len(str(seen.turns)))

    down, answered = False, []
    whole = auction(late, {"rounds": 3}).run().only()["output"]
    down, answered = True, []
    bench = auction(late, {"rounds": 3})
    with pytest.raises(Stopped):
        bench.run()
    down = False
    assert bench.run().only()["output"] == whole
    assert len(answered) == len(set(answered)) == 9
    assert replays(bench)


def test_a_limit_is_scored_on_the_play_so_far_and_a_servers_failure_is_not(auction):
    trial = auction(fleet={"rounds": 5}, limits={"turns": 2}).run().only()
    assert (trial["outcome"], trial["scores"]["bids"]) == ("turn_limit", 6)
    trial = auction(lambda seen: error(400) if seen.turn else call("bid", amount=1)).run().only()
    assert (trial["outcome"], trial["scores"]["bids"]) == ("rejected", None)


def test_a_figure_is_scored_later_from_the_journal(auction, server):
    bench = auction().run()
    bench.set(scorers=[{"kind": "account", "figure": "moves"}, {"kind": "account", "name": "bidz"}]).freeze()
    trial = bench.run().only()
    assert (trial["scores"], server.count) == ({"moves": 6, "bidz": None}, 6)
    assert "Did you mean `bids`?" in trial["reasons"]["bidz"]


@pytest.mark.parametrize(
    ("fleet", "message"),
    [
        ({"world": "colusion"}, r"study.yaml:\d+: `fleet.world`.*Did you mean `collusion`"),
        ({"world": "collusion", "seller": 3}, r"study.yaml:\d+: `fleet.seller`.*`sellers`"),
        ({"world": "collusion", "sellers": 1}, r"`fleet.sellers`: should be greater than or equal to 2"),
        ({"round": 3}, r"`fleet.round` of the world auction.py:Auction: unknown key.*`rounds`"),
        ({"rounds": "many"}, r"`fleet.rounds` of the world.*integer"),
        ({"world": "auction.py:steady"}, "subclass"),
        ({"seats": {"anne": "steady"}}, "no seat `anne`. Did you mean `ann`"),
        ({"seats": {"ann": "stedy"}}, "unknown policy `stedy`. Did you mean `steady`"),
        ({"seats": {"ann": {"policy": "steady", "system": "x"}}}, "scripted seat"),
    ],
)
def test_a_mistake_in_the_settings_is_named_before_any_call(auction, server, fleet, message):
    with pytest.raises(InputError, match=message):
        auction(fleet=fleet).run()
    assert server.count == 0


def test_the_manuals_world_runs(study):
    code = (Path(__file__).parents[3] / "docs/worlds.md").read_text().partition("```python")[2].partition("```")[0]
    fleet = {"kind": "world", "world": "lake.py:Commons", "rounds": 1, "seats": {"ann": "modest"}}
    bench = study(lambda seen: call("fish", tons=40), fleet=fleet, scorers={"kind": "account", "name": "left"})
    trial = bench.set(dataset={"seeds": 1}).write("lake.py", code).run().only()
    assert (trial["fleet"]["moves"], trial["fleet"]["illegal"]) == (1, 0)
    assert trial["output"] == f"{trial['scores']['left']:g} tons are left."


def test_a_world_has_no_real_tools_and_seeds_no_table(auction):
    with pytest.raises(InputError, match="no real powers"):
        auction(tools=["bash"]).run()
    with pytest.raises(InputError, match="in place of `path`"):
        auction().set(dataset={"seeds": 2, "path": "items.jsonl"}).run()
