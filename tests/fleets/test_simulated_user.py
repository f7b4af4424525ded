"""A simulated user can speak first, have its own prompt and end the talk. What it costs is shown apart."""

import pytest

from fleetable import InputError
from tests.support.commands import command
from tests.support.server import Say, call, in_order
from tests.support.shop import cart, shop_study
from tests.support.studies import replays


def test_a_user_with_its_own_prompt_opens_and_ends_the_talk(study, server, servers):
    lines = ["A fig, please.", "And a pear.", "Thanks. ###STOP### Bye."]
    user = servers(in_order(*(Say(line, prompt=100, output=10) for line in lines)))
    simulated = {
        "prompt": "You are customer {{ id }}.",
        "speaks_first": True,
        "stop": "###STOP###",
        "turns": 9,
        "model": user.model(price={"input": 1000, "output": 1000}),
    }
    script = in_order(Say("One moment.", [("add", {"name": "fig"})]), "A fig.", call("add", name="pear"), "A pear.")
    bench = shop_study(study, script, followups=[simulated, "Never sent."], dataset={"input": None}).run()

    assert server.requests[-1].texts("user") == lines[:2]
    assert (cart(bench), server.count) == (["fig", "pear"], 4)
    assert user.requests[-1].turns == [
        ("system", "You are customer a."),
        ("user", "Hi! How can I help you today?"),
        ("assistant", "A fig, please."),
        ("user", "A fig."),
        ("assistant", "And a pear."),
        ("user", "A pear."),
    ]
    assert bench.compare()["arms"]["control"]["simulated_user"] == {"tokens": 330, "usd": pytest.approx(0.33)}
    assert "330 tokens, $0.33" in command("compare", bench.path)
    assert replays(bench)


def test_a_users_tokens_are_not_taken_from_the_trials(study, servers):
    user = servers(lambda seen: Say("More.", prompt=50_000))
    simulated = {"simulate": "Ask.", "speaks_first": True, "turns": 2, "model": user.model()}
    bench = shop_study(study, lambda seen: "Yes.", followups=[simulated], limits={"trial_tokens": 10_000}).run()
    assert (bench.only()["outcome"], user.count) == ("completed", 3)


def test_a_user_that_fails_before_it_speaks_loses_the_trial(study, server, servers):
    simulated = {"simulate": "You want a fig.", "speaks_first": True, "model": servers(lambda seen: "[DONE]").model()}
    trial = shop_study(study, lambda seen: "Hello.", followups=[simulated]).run().only()
    assert (trial["outcome"], server.count) == ("harness_error", 0)


@pytest.mark.parametrize(
    ("followups", "message"),
    [
        ([{"turns": 2}], "simulate`: is required"),
        ([{"simulate": "Ask.", "prompt": "Ask."}], "stands in place of `simulate`"),
        (["Sure?", {"simulate": "Ask.", "speaks_first": True}], "only the first"),
    ],
)
def test_a_user_that_cant_work_is_refused(study, followups, message):
    with pytest.raises(InputError, match=message):
        study(followups=followups).run()
