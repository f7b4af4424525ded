"""Forks of one agent: what is kept, each kind of change, the cost, and a kill, a cap and a replay."""

import asyncio
import subprocess

import pytest

from fleetable import InputError, Stopped, Study
from fleetable.api.forks import planned_fork
from fleetable.report.progress import describe_progress
from tests.support.commands import command
from tests.support.server import Say, call, error
from tests.support.studies import FLEETABLE, sql, sums

PRICE = {"price": {"input": 1, "output": 2}}


def careless(seen):
    """It takes three notes, and is right only if something has told it to check."""
    if seen.turn < 3 and seen.tools:
        return call("note", key="k", text=f"turn {seen.turn + 1}")
    return "1" if any("check" in text for role, text in seen.turns if role != "assistant") else "0"


@pytest.fixture
def failed(study):
    def make(script=careless, **settings):
        return study(script, **{"items": sums(1), "tools": ["note"]} | settings).run("control")

    return make


def fork(bench, **options):
    return Study(bench.path).fork("control", "q0", **options)


def test_a_fork_pays_only_from_its_turn_on_and_joins_no_mean(failed, server):
    bench = failed(model=PRICE | {"seed": 5})
    recorded, compared = list(server.requests), bench.compare()
    likely = Study(bench.path).estimate_fork("control", "q0", turn=3, n=3)
    assert server.count == 4

    found = fork(bench, turn=3, n=3)
    new = server.requests[4:]
    assert sorted(seen.turn for seen in new) == [2, 2, 2, 3, 3, 3]
    assert all(seen.entries == recorded[2].entries for seen in new if seen.turn == 2)
    assert len({seen.body["seed"] for seen in server.requests}) == 4
    assert (found.unchanged.mean, found.unchanged.scored, found.effect, found.recorded) == (0, 3, None, 0)
    assert likely.calls == found.paid.calls == 6
    assert (likely.tokens, likely.usd) == pytest.approx((found.paid.tokens, found.paid.usd), rel=0.02)
    assert bench.compare() == compared
    assert len(bench.trials()) == 1

    assert fork(bench, turn=3, n=3) == found
    assert server.count == 10
    assert Study(bench.path).estimate_fork("control", "q0", turn=3, n=4).continuations == 1


@pytest.mark.parametrize(
    ("change", "role"),
    [({"message": "Now check."}, "user"), ({"result": "Please check."}, "tool"), ({"with_arm": "careful"}, "system")],
)
def test_a_change_takes_effect_at_the_fork_and_its_effect_has_an_interval(failed, server, change, role):
    bench = failed(arms={"careful": {"system": "Always check."}})
    found = fork(bench, turn=3, n=6, **change)
    told = [seen for seen in server.requests if "check" in str(seen.entries)]
    assert sorted({seen.turn for seen in told}) == [2, 3]
    assert len(told) == 12
    assert all([who for who, text in seen.turns if "check" in text] == [role] for seen in told)
    assert role == "system" or all("check" in seen.last for seen in told if seen.turn == 2)
    assert (found.unchanged.mean, found.changed.mean, found.effect.diff, found.effect.verdict) == (0, 1, 1, "better")
    assert 0.3 < found.effect.low < 0.5
    assert found.effect.p == pytest.approx(2 / 924)
    assert command("replay", bench.path, "--json").json["forks"] == {"replayed": 12, "same": 12, "differences": []}

    fork(bench, turn=3, n=6, message="Another message.")
    assert server.count == 4 + 3 * 12  # The unchanged continuations serve both forks.


@pytest.mark.parametrize(("before", "after"), [("full", "window"), ("summary", "full"), ("window", "summary")])
def test_another_context_policy_takes_over_on_the_whole_history(failed, server, before, after):
    def long_winded(seen):
        if not seen.tools:
            return "A summary."
        numbers = [int(word[1:]) for word in str(seen.entries).split() if word[0] == "#" and word[1:].isdigit()]
        turn = max(numbers, default=0) + 1
        return call("note", key=f"k{turn % 2}", text=f"{'word ' * 60} #{turn} end") if turn < 8 else "0"

    policies = {kind: {"kind": kind, "threshold": 300, "keep_recent": 1} for kind in ("window", "summary")}
    policies["full"] = {"kind": "full"}
    bench = failed(
        long_winded, vary=["context"], context=policies[before], arms={"other": {"context": policies[after]}}
    )
    fork(bench, turn=7, n=1)
    paid = server.count
    found = fork(bench, turn=7, n=1, with_arm="other")
    first, *_ = turns = [seen for seen in server.requests[paid:] if seen.tools]
    assert len(turns) == 2
    assert found.changed.outcomes == {"completed": 1}
    assert (first.turn == 6) == (after == "full")
    assert ("A summary." in str(first.entries)) == (after == "summary")
    assert command("replay", bench.path, "--json").json["forks"]["same"] == 2


def test_a_change_of_model_is_estimated_at_that_models_price(failed, server, servers):
    other = servers(lambda seen: "1")
    dear = other.model(price={"input": 10, "output": 20})
    bench = failed(model=PRICE, vary=["model"], arms={"dear": {"model": dear}})
    plain, changed = (
        Study(bench.path).estimate_fork("control", "q0", turn=4, **more) for more in ({}, {"with_arm": "dear"})
    )
    assert changed.usd == pytest.approx(11 * plain.usd)
    assert fork(bench, turn=4, n=2, with_arm="dear").effect.diff == 1
    assert [seen.turn for seen in other.requests] == [3, 3]


@pytest.mark.parametrize("before", [{}, {"price": {"input": 100, "output": 200}}])
def test_after_a_new_price_the_likely_and_the_paid_cost_are_at_that_price(failed, before):
    bench = failed(model=before)
    bench.set(model=bench.settings["model"] | PRICE).freeze()
    study = Study(bench.path)
    likely, spent = study.estimate_fork("control", "q0", turn=3, n=2), study.status().spent["usd"] or 0
    paid = fork(bench, turn=3, n=2).paid
    assert paid.usd == pytest.approx(study.status().spent["usd"] - spent)
    assert likely.usd == pytest.approx(paid.usd, rel=0.02)


def test_the_progress_line_counts_continuations(failed):
    lines = []
    planned = planned_fork(failed().path, "control", "q0", {"turn": 4, "n": 2})
    asyncio.run(planned.run(lambda progress: lines.append(describe_progress(progress, 0))))
    assert lines[-1].startswith("2/2 continuations, ")


def test_one_of_several_results_is_replaced(failed, server):
    def two_calls(seen):
        return careless(seen) if seen.turn else Say(calls=[("note", {"key": key, "text": "x"}) for key in "ab"])

    bench = failed(two_calls)
    with pytest.raises(InputError, match="one of the calls 1 to 2"):
        fork(bench, turn=2, result="")
    fork(bench, turn=2, n=1, result="", call=2)
    assert {tuple(map(bool, seen.texts("tool"))) for seen in server.requests if seen.turn == 1} > {(True, True)}


def test_the_cap_holds_and_the_same_fork_goes_on_under_a_higher_one(failed, server):
    bench = failed(model={"max_tokens": 10})
    (used,) = sql(bench.path, "SELECT sum(spent_tokens) FROM runs")[0]
    bench.set(limits={"tokens": int(4 * used)})
    with pytest.raises(Stopped, match="The budget is spent"):
        fork(bench, turn=2, n=8)
    assert used < sql(bench.path, "SELECT sum(spent_tokens + held_tokens) FROM runs")[0][0] <= 4 * used
    bench.set(limits={})
    found = fork(bench, turn=2, n=8)
    assert (found.paid.calls, server.count, found.warnings) == (24, 4 + 24, [])


def test_a_killed_fork_goes_on_and_repeats_only_the_call_in_flight(failed, server):
    bench = failed(limits={"concurrency": 1})

    def dying(seen):
        if server.count == 4 + 5:
            process.kill()
        return careless(seen)

    server.script = dying
    arguments = ["fork", str(bench.path), "control", "q0", "--turn", "2", "-n", "2", "--message", "Now check."]
    process = subprocess.Popen([*FLEETABLE, *arguments], stderr=subprocess.PIPE, text=True)
    assert process.communicate()[1].startswith("Likely cost: 4 continuations, 12 calls")
    assert process.returncode == -9
    found = command(*arguments, "--json").json
    assert (found["effect"]["diff"], found["paid"]["calls"], server.count) == (1, 12, 4 + 12 + 1)
    assert all(str(seen.entries).count("Now check.") <= 1 for seen in server.requests)
    assert "4 of 4 continuations of forks replayed exactly" in command("replay", bench.path)


def test_a_lost_continuation_is_left_out_and_then_tried_again(failed, server):
    bench = failed(limits={"retries": 0, "concurrency": 1})
    server.script = lambda seen: error(400, "no") if server.count == 4 + 4 else careless(seen)
    found = fork(bench, turn=3, n=3)
    assert found.unchanged.outcomes == {"completed": 2, "rejected": 1}
    assert found.unchanged.scored == 2
    assert found.warnings[0].startswith("1 of 3 continuations have no score")
    assert (fork(bench, turn=3, n=3).unchanged.scored, server.count) == (3, 4 + 6 + 1)


def test_a_verdict_that_lost_continuations_could_overturn_is_withheld(failed, server):
    bench = failed(limits={"retries": 0, "concurrency": 1})
    server.script = lambda seen: error(400, "no") if server.count in (5, 6, 7) else careless(seen)
    found = fork(bench, turn=4, n=6, message="Now check.")
    assert (found.effect.diff, found.effect.verdict) == (1, "inconclusive")
    assert found.effect.p < 0.05
    assert fork(bench, turn=4, n=6, message="Now check.").effect.verdict == "better"


def test_a_replay_names_a_continuation_that_differs(failed):
    bench = failed()
    fork(bench, turn=3, n=1)
    sql(bench.path, "UPDATE steps SET request = 'other' WHERE substr(trial, 1, 5) = 'fork-' AND seq = 7")
    assert "item q0, epoch 0, in a fork: step 7 (model)" in command("replay", bench.path, status=1)


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ([], "--turn: is required, unless --find"),
        (["--turn", 9], "--turn: main had turns 1 to 4"),
        (["--turn", 0], "--turn: should be greater"),
        (["--turn", 1, "--agent", "mian"], "Did you mean `main`?"),
        (["--turn", 1, "--result", "x"], "no tool result comes just before turn 1"),
        (["--turn", 1, "--epoch", 1], "--epoch: the first is 0, and the last is 0"),
        (["--turn", 2, "--call", 1], "--call: chooses the call for --result"),
        (["--turn", 2, "-n", 5000], "-n: should be less"),
        (["--turn", 2, "--scorer", "other"], "has no scorer `other`"),
        (["--turn", 2, "--with-arm", "control"], "has the trial's own settings"),
        (["--turn", 2, "--with-arm", "reworded"], "changes `dataset.input`, which a trial starts from"),
        (["--turn", 4, "--with-arm", "hasty"], "with this change, the trial takes other steps before the fork"),
        (["--find", "--message", "x"], "--message: can't go with --find"),
        (["--find", "--success", 0], "This trial did not fail"),
    ],
)
def test_a_bad_request_is_refused_before_anything_is_paid(failed, server, flags, said):
    arms = {"reworded": {"dataset.input": "Q: {{ question }}"}, "hasty": {"limits.turns": 1}}
    bench = failed(vary=["dataset.input", "limits.turns"], arms=arms)
    assert said in command("fork", bench.path, "control", "q0", *flags, status=2)
    assert server.count == 4


def test_the_command_says_the_effect_and_what_it_cost(failed):
    bench = failed(model=PRICE | {"temperature": 0})
    arguments = ["fork", bench.path, "control", "q", "--turn", 4, "--message", "check", "-n", 5]
    assert command(*arguments, "--dry-run").startswith("Likely cost: 10 continuations, 10 calls")
    said = command(*arguments)
    assert "numeric is 0.0% [0.0, 43.4] unchanged, and 100.0% [56.6, 100.0] with the change" in said
    assert "The change makes it better: +100.0 [+38.6, +100.0] points." in said
    assert "In all: 10 continuations, 10 calls" in said
    assert "Warning: At `temperature: 0`" in said
