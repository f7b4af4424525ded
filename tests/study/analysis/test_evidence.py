"""Which trials count, what threatens a verdict, and how gates obey that."""

import asyncio
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetable import InputError, Stopped, Study
from fleetable.report.gate import gate
from fleetable.study.analysis.evidence import Evidence
from fleetable.study.analysis.order import finished_units
from fleetable.study.spec.design import Design
from tests.study.test_compare import ARM, number, scripted
from tests.support.commands import command
from tests.support.server import Say
from tests.support.studies import add, need, sql, sums

PRICED = {"price": {"input": 1, "output": 1}}


def contrast(bench, arm="x"):
    return bench.compare().arms[arm].vs_control


def codes(record):
    return [threat.code for threat in record.threats]


def gated(bench, arm="x", allow=()):
    return gate(Evidence(Design.load(bench.path)), arm, 0.2, allow)


def planned(bench):
    return [item.id for item in Design.load(bench.path).items]


def forget(bench, arm, *items):
    """Leave these trials pending, as if they had been too slow to finish."""
    listed = ", ".join(f"'{item}'" for item in items)
    sql(bench.path, f"DELETE FROM trials WHERE arm = '{Design.load(bench.path).arms[arm].id}' AND item IN ({listed})")


def age(bench, days):
    sql(bench.path, f"UPDATE trials SET finished = finished - {days} * 86400")


def as_the_release_left_it(bench):
    sql(bench.path, "DELETE FROM marks WHERE kind IN ('planned items', 'items seen')")
    sql(bench.path, "DELETE FROM provenance")


def test_a_clean_comparison_has_no_threats_and_reading_it_writes_nothing(study):
    bench = study(items=sums(30), arms=ARM, model=PRICED).run()
    before = sql(bench.path, "SELECT * FROM marks")
    assert (contrast(bench).threats, gated(bench).passed) == ([], True)
    assert sql(bench.path, "SELECT * FROM marks") == before


def test_an_arm_whose_failures_finished_first_is_not_called_worse(study):
    bench = study(scripted(lambda n: n % 2 == 1, lambda n: n % 4 != 1), items=sums(80), arms=ARM).run()
    assert (contrast(bench).diff, contrast(bench).verdict) == (0.25, "better")
    order = planned(bench)
    forget(bench, "x", *(item for item in order[4:] if int(item[1:]) % 4 != 1))
    arm = bench.compare().arms["x"]
    prefix = next(place for place, item in enumerate(order) if place >= 4 and int(item[1:]) % 4 != 1)
    assert (arm.vs_control.pairs, arm.scored, arm.vs_control.verdict) == (prefix, prefix, "inconclusive")
    assert arm.trials > prefix
    assert not gated(bench).passed


def test_a_run_that_its_cap_stopped_counts_only_a_prefix_of_its_plan(study):
    async def script(seen):
        if seen.system and number(seen) % 4:
            await asyncio.sleep(0.2)
        return Say(add(seen), prompt=10)

    limits = {"tokens": 1500, "concurrency": 16}
    bench = study(script, items=sums(200), arms=ARM, model={"max_tokens": 5}, limits=limits)
    with pytest.raises(Stopped):
        bench.run()
    done = [{trial["item"] for trial in bench.trials(arm)} for arm in ("control", "x")]
    prefix = next(place for place, item in enumerate(planned(bench)) if item not in done[0] & done[1])
    assert 0 < contrast(bench).pairs == prefix < 200


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans()), min_size=1, max_size=30))
def test_the_prefix_holds_every_unit_before_the_first_unfinished_one(items):
    units = np.unique([unit for unit, _ in items], return_inverse=True)[1]
    ended = np.array([[has_ended] for _, has_ended in items])
    count = finished_units(units, ended)
    assert ended[units < count].all()
    assert count == units.max() + 1 or not ended[units == count].all()


def test_only_whole_clusters_count(study):
    rows = [row | {"topic": n // 5} for n, row in enumerate(sums(30))]
    bench = study(items=rows, arms=ARM, dataset={"cluster": "topic"}).run()
    forget(bench, "control", planned(bench)[13])
    assert contrast(bench).pairs == 10


def test_the_first_unfinished_unit_counts_as_missing(study):
    bench = study(scripted(lambda n: False, lambda n: True), items=sums(9), arms=ARM, model=PRICED).run()
    forget(bench, "x", *planned(bench)[6:])
    found = contrast(bench)
    assert (found.pairs, found.verdict, codes(found)) == (6, "better", ["missing"])


@pytest.mark.parametrize("released", [False, True])
def test_items_that_were_added_later_are_planned_last(study, released):
    bench = study(items=sums(30), arms=ARM).run()
    if released:
        as_the_release_left_it(bench)
    bench.items(sums(60)).freeze()
    assert contrast(bench).pairs == 30
    added = [item for item in planned(bench) if int(item[1:]) >= 30]
    forget(bench.run(), "x", added[3])
    assert contrast(bench).pairs == 33


def test_a_freeze_does_not_move_slow_trials_to_the_end_of_the_plan(study):
    bench = study(items=sums(20), arms=ARM).run()
    for arm in ("control", "x"):
        forget(bench, arm, planned(bench)[5])
    bench.set(margin=0.1).freeze()
    assert contrast(bench).pairs == 5


def test_epochs_that_were_added_and_have_not_begun_take_nothing_away(study):
    bench = study(items=sums(10), arms=ARM).run()
    bench.set(epochs=3).freeze()
    assert contrast(bench).pairs == 10


def test_an_old_control_is_a_threat_even_after_an_item_was_added(study, server):
    bench = study(lambda seen: add(seen) if number(seen) % 2 else "0", items=sums(40), model=PRICED).run()
    age(bench, 30)
    server.script = add
    bench.items(sums(41)).arm("x", ARM["x"]).freeze()
    found = bench.run().compare()
    assert codes(found.arms["x"].vs_control) == ["stale"]
    assert "Threat (stale): It ran 30 days apart from control" in found.arms["x"].summary
    refused = command("gate", bench.path, "x", "--margin", 0.05, "--json", status=1).json
    assert (refused["ruled_out"], refused["blocked_by"]) == (True, ["stale"])
    command("gate", bench.path, "x", "--margin", 0.05, "--allow", "missing", status=1)
    assert "was allowed" in command("gate", bench.path, "x", "--margin", 0.05, "--allow", "stale")
    assert "`stale`" in command("gate", bench.path, "x", "--margin", 0.05, "--allow", "stael", status=2)
    assert contrast(bench.arm("control", {"replicate": 1}).run()).threats == []


def test_a_stack_that_changed_between_the_arms_is_a_threat_unless_the_arm_asked_for_it(study, server):
    bench = study(items=sums(30), model=PRICED, vary=["model.name", "model.temperature"]).run()
    server.script = lambda seen: Say(add(seen), model="newer")
    bench.arm("x", {"model.temperature": 0.5}).arm("asked", {"model.name": "openai/newer"}).items(sums(31)).freeze()
    bench.run()
    assert (gated(bench).blocked_by, gated(bench, "asked").passed) == (["stack_changed"], True)


def test_sampling_settings_and_a_change_that_hit_both_arms_alike_are_no_threat(study):
    bench = study(
        lambda seen: Say(add(seen), model=f"build-{number(seen) % 2}"),
        items=sums(30),
        arms={"x": {"model.temperature": 0.5}},
        vary=["model.temperature"],
        model=PRICED,
    )
    assert contrast(bench.run()).threats == []


@pytest.mark.parametrize(
    ("old", "new", "threats"),
    [
        ("prompts = 1", "prompts = 2", ["code_changed"]),
        ("""plugins = '{"acme":"1.0"}'""", """plugins = '{"acme":"2.0"}'""", ["code_changed"]),
        ("plugins = '{}'", """plugins = '{"acme":"2.0"}'""", []),
        ("fleetable = '0.2.0'", "fleetable = '0.2.1'", []),
    ],
    ids=["prompts", "a plug-in", "a plug-in of one arm", "a release with the same prompts"],
)
def test_code_that_changed_between_the_arms_is_a_threat(study, old, new, threats):
    bench = study(items=sums(30), arms=ARM, model=PRICED).run()
    for arm, change in zip(Design.load(bench.path).arms.values(), (old, new), strict=True):
        sql(bench.path, f"UPDATE provenance SET {change} WHERE arm = '{arm.id}'")
    assert codes(contrast(bench)) == gated(bench).blocked_by == threats


def test_an_empty_arm_passes_the_gate_only_while_its_baseline_is_unchanged(study):
    def script(seen):
        return add(seen) if "good" in seen.system or number(seen) % 3 == 0 else "0"

    bench = study(script, items=sums(40), arms={"x": {}}, system={"file": "prompt.md"}, model=PRICED)
    bench.write("prompt.md", "good").run()
    assert (codes(gated(bench)), gated(bench).passed) == (["same_trials"], True)
    bench.set(epochs=2).freeze()
    assert gated(bench.run()).passed
    bench.write("prompt.md", "bad").freeze()
    assert gated(bench.run()).blocked_by == ["same_trials"]
    assert gated(bench, allow=["same_trials"]).passed


def test_lost_trials_fail_a_gate_only_if_they_could_overturn_it(study):
    bench = study(scripted(lambda n: True, lambda n: None if n < 12 else True), items=sums(200), arms=ARM).run()
    assert (gated(bench).passed, "unequal_loss" in codes(gated(bench))) == (True, True)
    strict = ["gate", bench.path, "x", "--margin", 0.05, "--json"]
    assert command(*strict, status=1).json["blocked_by"] == ["missing", "unequal_loss"]
    assert command(*strict, "--allow", "missing", status=1).json["blocked_by"] == ["unequal_loss"]
    assert command(*strict, "--allow", "missing", "--allow", "unequal_loss").json["pairs"] == 188


def test_a_margin_that_spans_the_scale_is_refused(study, server):
    bench = study(scripted(lambda n: True, lambda n: False), arms=ARM, margin=5)
    assert "write 0.05" in command("run", bench.path, status=2)
    assert server.count == 0
    command("gate", bench.set(margin=None).run().path, "x", "--margin", 5, status=2)
    unranged = study(arms=ARM, margin=5, scorers=["s.py:f"]).write("s.py", "def f(trial): return True").run()
    assert "`range`" in command("compare", unranged.path, status=2)


def test_an_arm_that_stopped_early_keeps_its_sequence_for_as_long_as_it_has_those_trials(study):
    bench = study(scripted(lambda n: n % 2 == 0, lambda n: True), items=sums(200), arms=ARM, limits={"concurrency": 4})
    before = contrast(bench.run(sequential=True))
    bench.set(margin=0.01).freeze()
    after = contrast(bench)
    assert (after.method, after.low, after.high) == ("sequential", before.low, before.high)
    assert contrast(bench.run()).method == "sequential"
    bench.items(sums(220)[200:]).freeze()
    assert contrast(bench.run()).method == "mcnemar"


def test_a_fleet_that_calls_no_model_through_fleetable_has_an_unknown_cost(study):
    bench = study(items=sums(30), arms={"x": {"fleet": "own.py:fleet"}}, vary=["fleet"], model=PRICED)
    bench.write("own.py", "async def fleet(team): return str(team.item['answer'])").run()
    arm = bench.compare().arms["x"]
    assert (arm.usd, arm.tokens.total, arm.per_trial["tokens"].vs_control.diff) == (None, None, None)
    assert codes(arm.vs_control) == codes(arm.per_trial["usd"].vs_control) == ["cost_unknown"]
    assert gated(bench).passed


def test_an_unknown_price_threatens_only_the_cost_in_money(study):
    costs = study(arms=ARM).run().compare().arms["x"].per_trial
    assert {unit: codes(cost.vs_control) for unit, cost in costs.items()} == {
        "usd": ["cost_unknown"],
        "tokens": [],
        "seconds": [],
    }


def test_many_answers_that_the_scorer_could_not_read_are_a_threat(study):
    def script(seen):
        return "a number, in short" if not seen.system and number(seen) % unread_every == 0 else add(seen)

    unread_every = 2
    bench = study(script, items=sums(40), arms=ARM, model=PRICED).run()
    assert gated(bench).blocked_by == ["scorer_suspect"]
    assert "Of the 40 replies of control, numeric could read no answer in 20" in str(bench.compare())
    unread_every = 10
    assert contrast(study(script, items=sums(40), arms=ARM, model=PRICED).run()).threats == []


@pytest.mark.parametrize(
    ("run", "threats"),
    [("echo {{ id }}: no module acme, in 0.$$s; exit 1", ["scorer_suspect"]), ("echo not {{ answer }}; exit 1", [])],
    ids=["alike", "each in its own way"],
)
def test_hidden_tests_that_fail_in_one_way_on_every_trial_are_a_threat(study, run, threats):
    need("bwrap")
    bench = study(items=sums(2), arms=ARM, model=PRICED, scorers=[{"kind": "command", "run": run}]).run()
    assert codes(contrast(bench)) == threats


def test_a_run_whose_trials_were_all_lost_fails(study):
    bench = study(scripted(lambda n: None, lambda n: None), arms=ARM)
    assert command("run", bench.path, "--json", status=1).json["arms"]["x"]["outcomes"] == {"rejected": 4}


@pytest.mark.parametrize("arguments", [["compare"], ["report"], ["gate", "x", "--margin", 0.1]], ids=lambda a: a[0])
def test_a_study_past_the_limit_on_trials_is_refused(study, arguments):
    bench = study(items=sums(1001), arms=ARM, epochs=10_000)
    assert "past the limit of 20,000,000" in command(arguments[0], bench.path, *arguments[1:], status=2)


def held_out(bench):
    return {item.row["question"] for item in Design.load(bench.path).all_items if item.held_out}


@pytest.mark.parametrize("released", [False, True])
def test_a_holdout_that_is_set_after_a_run_holds_only_items_that_never_ran(study, released):
    bench = study(items=sums(30)).run()
    if released:
        as_the_release_left_it(bench)
    bench.set(dataset=bench.settings["dataset"] | {"holdout": 0.5}).freeze()
    assert "ever run outside" in command("run", bench.path, "--holdout", status=2)
    bench.items(sums(60)).freeze()
    assert set() < held_out(bench) < {row["question"] for row in sums(60)[30:]}


def test_an_item_that_ran_stays_out_of_the_holdout_under_another_id_or_template(study):
    bench = study(items=sums(60), dataset={"holdout": 0.5}).run()
    before = held_out(bench)
    bench.items([row | {"id": f"new-{row['id']}", "note": "added"} for row in sums(60)])
    assert set() < held_out(bench) < before
    bench.items(sums(60)).set(dataset=bench.settings["dataset"] | {"holdout": 0.9, "input": "{{ question }}?"})
    assert set() < held_out(bench) <= before


def test_an_input_that_also_occurs_outside_the_holdout_is_not_held_out(study):
    bench = study(items=sums(40) + [row | {"id": f"twin-{row['id']}"} for row in sums(20)], dataset={"holdout": 0.5})
    assert held_out(bench).isdisjoint(item.row["question"] for item in Design.load(bench.path).items)


def test_items_that_all_ask_the_same_keep_their_holdout(study):
    bench = study(items=[row | {"question": "1+1"} for row in sums(20)], dataset={"holdout": 0.5}).run()
    assert len(Design.load(bench.path, holdout=True).items) == 20 - bench.compare().item_count > 0


def test_prompts_that_were_given_out_for_training_are_not_held_out(study):
    bench = study(items=sums(20))
    Study(bench.path).reward().dataset()
    with pytest.raises(InputError, match="no items"):
        _ = Design.load(bench.set(dataset=bench.settings["dataset"] | {"holdout": 0.5}).path, holdout=True).items


@pytest.mark.parametrize("released", [False, True])
def test_a_dry_run_is_no_look_at_the_holdout_and_a_run_on_it_leaves_it_held_out(study, released):
    bench = study(items=sums(20), dataset={"holdout": 0.5}).run()
    before = held_out(bench)
    assert command("run", bench.path, "--holdout", "--json").json["holdout"]["looks"] == 1
    if released:
        as_the_release_left_it(bench)
    command("run", bench.path, "--holdout", "--dry-run")
    assert (bench.compare().holdout.looks, held_out(bench)) == (1, before)


def test_a_comparison_is_a_mapping_with_typed_parts(study):
    bench = study(scripted(lambda n: True, lambda n: None if n == 0 else True), arms=ARM).run()
    found = bench.compare()
    assert found == json.loads(json.dumps(found)) == command("compare", bench.path, "--json").json
    assert (found.item_count, dict(found.items())["items"], found.by, "by" in found) == (4, 4, None, False)
    assert found.arms["x"].vs_control.pairs == found["arms"]["x"]["vs_control"]["pairs"] == 3
    assert [(notice.code, notice.arm, notice.text) for notice in found.notices] == [("lost", "x", *found.warnings)]
