"""A trial is paid for again only if what its agents could see has changed."""

import json
import logging
import random

import pytest

from fleetable import Stopped
from fleetable.study.run.status import status
from fleetable.study.spec.design import Design
from tests.support.server import error
from tests.support.studies import add, replays, sums

LOOKS_UP = """
    async def fleet(team):
        found = team.item.get(team.item["look"])
        return await team.agent("main").ask(f"{team.task} {found}")
"""
WEIGHS = """
    def weighed(trial):
        return float(trial.item.get("b") or 0) + (trial.output.startswith(str(trial.target)))
"""


def to_do(bench):
    arms = status(Design.load(bench.path))["arms"].values()
    return {"run": sum(arm["run"] for arm in arms), "rescore": sum(arm["rescore"] for arm in arms)}


def ids(bench, **options):
    return [item.id for item in Design.load(bench.path, **options).items]


def edit(chance, bench, rows):
    """Makes one change of the kinds that people make between runs."""
    row, value = chance.choice(rows), str(chance.randrange(3))
    match chance.choice(["column", "drop", "cell", "cell", "target", "question", "order", "terms"]):
        case "column":
            column = chance.choice("abc")
            for one in rows:
                one.setdefault(column, str(chance.randrange(3)))
        case "drop":
            column = chance.choice("abc")
            for one in rows:
                one.pop(column, None)
        case "cell":
            row[chance.choice("abc")] = value
        case "target":
            row["answer"] = value
        case "question":
            row["question"] = value
        case "order":
            chance.shuffle(rows)
        case "terms":
            terms = {"price": {"input": int(value), "output": 7}, "timeout": 50 + int(value)}
            bench.set(model=bench.settings["model"] | terms, limits={"retries": int(value)})
    bench.items(rows).freeze()


@pytest.mark.parametrize("seed", range(6))
def test_after_any_edits_each_result_is_a_fresh_runs_and_only_what_was_never_seen_is_paid_for(study, server, seed):
    chance = random.Random(seed)
    rows = [{"id": f"q{n}", "question": str(n % 2), "answer": "1", "look": "ab"[n // 2], "a": "0"} for n in range(4)]
    scorers = [{"kind": "score.py:weighed", "range": [0, 9]}]
    bench = study(lambda seen: seen.task, items=rows, fleet="fleet.py:fleet", scorers=scorers)
    bench.write("fleet.py", LOOKS_UP).write("score.py", WEIGHS)
    paid = set()
    for _ in range(14):
        prompts = {row["id"]: f"{row['question']} {row.get(row['look'])}" for row in rows}
        paid |= set(prompts.items())
        trials = {trial["item"]: trial for trial in bench.run().trials()}
        assert server.count == len(paid)
        for row in rows:
            trial = trials[row["id"]]
            assert trial["output"] == prompts[row["id"]]
            assert trial["scores"]["weighed"] == int(row.get("b", 0)) + (row["question"] == row["answer"])
        assert to_do(bench) == {"run": 0, "rescore": 0}
        edit(chance, bench, rows)


def test_with_default_ids_a_row_keeps_its_id_sample_order_and_holdout_through_new_columns_and_targets(study, server):
    rows = sums(60)
    bench = study(add, items=rows, dataset={"id": None, "limit": 30, "holdout": 0.3}).run()
    before, calls = (ids(bench), ids(bench, holdout=True)), server.count

    bench.items([row | {"topic": row["answer"] % 2} for row in rows]).freeze()
    assert (ids(bench), ids(bench, holdout=True)) == before
    assert to_do(bench) == {"run": 0, "rescore": 0}

    bench.items([row | {"answer": 0, "topic": "x"} for row in reversed(rows)]).freeze()
    assert (ids(bench), ids(bench, holdout=True)) == before
    assert bench.run().compare()["arms"]["control"]["mean"] == 0
    assert server.count == calls


def test_a_corrected_target_rescores_its_trials_alone_and_says_how_many_scores_moved(study, server, caplog):
    rows = sums(4)
    bench = study(add, items=[rows[0] | {"answer": 99}, *rows[1:]], arms={"other": {"system": "x"}}).run()
    bench.items(rows).freeze()
    assert to_do(bench) == {"run": 0, "rescore": 2}
    with caplog.at_level(logging.INFO, "fleetable"):
        assert bench.run().compare()["arms"]["other"]["mean"] == 1
    assert "2 of 2 scores moved" in caplog.text
    assert server.count == 8
    assert replays(bench)


def test_a_join_costs_nothing_even_if_it_brings_the_first_ids(study, server):
    bench = study(add, dataset={"id": None}).run()
    bench.write("more.csv", "id,topic\n" + "".join(f"q{n},t\n" for n in range(4)))
    bench.set(dataset=bench.settings["dataset"] | {"id": "id", "join": "more.csv"}).freeze()
    assert [trial["item"] for trial in bench.run().trials()] == ["q0", "q1", "q2", "q3"]
    assert server.count == 4


def test_distinct_rows_never_share_a_trial(study, server):
    first, second = ({"question": "1+1", "answer": 2, "note": note} for note in "ab")
    bench = study(add, items=[first], dataset={"id": None}).run()
    for rows, calls in ([second], 1), ([first, second], 2), ([first, second, second], 3), ([second, first], 3):
        bench.items(rows).freeze()
        assert len({trial["item"] for trial in bench.run().trials()}) == len(rows)
        assert server.count == calls


@pytest.mark.parametrize(
    ("code", "reads_it"),
    [
        ("item['question']", False),
        ("item.get('other') or bool(item)", False),
        ("'NEW' in item or item.get('New')", True),
        ("list(item)", True),
        ("{**item}", True),
        ("json.dumps(item)", True),
        ("f'{item}'", True),
        ("item.copy().get('new')", True),
        ("copy.deepcopy(item)", True),
    ],
)
def test_code_has_read_the_columns_that_it_touched(study, code, reads_it):
    bench = study(items=sums(1), fleet="fleet.py:fleet")
    bench.write(
        "fleet.py", f"import copy, json\nasync def fleet(team):\n    item = team.item\n    {code}\n    return '1'"
    )
    bench.run().items([sums(1)[0] | {"new": 1}])
    assert to_do(bench)["run"] == reads_it


def test_a_template_reads_only_in_the_arm_that_has_it(study):
    rows = [row | {"My hint": "a"} for row in sums(2)]
    arms = {"hinted": {"dataset.input": "{{ question }} {{ item['My hint'] }}"}}
    bench = study(items=rows, vary=["dataset.input"], arms=arms).run()
    bench.items([rows[0] | {"My hint": "b"}, rows[1] | {"new": 1}])
    assert {name: arm["run"] for name, arm in bench.freeze()["arms"].items()} == {"control": 0, "hinted": 1}


def test_a_half_finished_trial_goes_on_under_new_terms_and_all_its_usage_has_the_new_price(study, server):
    model = {"price": {"input": 1, "output": 1}, "max_tokens": 10}
    bench = study(add, items=sums(1), model=model, followups=["Sure?"] * 2)

    def stops_at_the_second_call(seen):
        return error(401) if seen.turn else add(seen)

    server.script = stops_at_the_second_call
    with pytest.raises(Stopped):
        bench.run()
    server.script, before = add, server.count
    terms = {"price": {"input": 1000, "output": 3000}, "timeout": 30}
    bench.set(model=bench.settings["model"] | terms, limits={"retries": 1}).items([sums(1)[0] | {"new": 1}]).freeze()
    trial = bench.run().only()
    assert server.count - before == 2
    assert trial["usd"] == pytest.approx(trial["tokens"]["input"] / 1000 + 3 * trial["tokens"]["output"] / 1000)


def test_a_judge_is_asked_again_only_if_it_would_read_something_else(study, server):
    def judge(price):
        model = server.model("chat", price={"input": price, "output": price})
        return [{"kind": "judge", "rubric": "Does it suit {{ reader }}?", "model": model}]

    rows = [row | {"reader": "a child"} for row in sums(2)]
    bench = study(lambda seen: "VERDICT: PASS", items=rows, scorers=judge(1)).run()
    cost = bench.compare()["arms"]["control"]["judging"]["usd"]

    bench.set(scorers=judge(5)).items([row | {"new": 1} for row in rows]).freeze()
    assert bench.run().compare()["arms"]["control"]["judging"]["usd"] == pytest.approx(5 * cost)
    assert server.count == 4

    bench.items([rows[0], rows[1] | {"reader": "a lawyer"}]).freeze()
    bench.run()
    assert server.count == 5
    assert "a lawyer" in json.dumps(server.requests[-1].body)
