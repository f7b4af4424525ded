import csv

import pytest

from tests.support.studies import add, cli, sums


def scored(study, body, **settings):
    bench = study(lambda seen: add(seen) if seen.system else "no", scorers=["s.py:check"], **settings)
    return bench.write("s.py", f"from fleetable import Score\n\ndef check(trial):\n    return {body}\n").run()


def test_each_named_score_is_compared_and_exported(study):
    body = "{'right': trial.output == str(trial.target), 'length': Score(len(trial.output), 'in characters')}"
    bench = scored(study, body, arms={"keen": {"system": "Try."}}, items=sums(9))
    trial = bench.trials("control")[0]
    assert trial["scores"] == {"check": 0, "check.right": 0, "check.length": 2}
    assert trial["reasons"]["check.length"] == "in characters"
    scores = bench.compare().arms["keen"].scores
    assert {label: one.vs_control.diff for label, one in scores.items()} == {
        "check": 1,
        "check.right": 1,
        "check.length": -1,
    }


def test_the_score_with_the_scorer_s_name_is_its_own_and_a_rare_name_is_a_column_for_all(study):
    bench = scored(study, "{'rare': 5, 'check': 1} if trial.target == 3 else {'check': 0}")
    rows = csv.DictReader(cli("export", bench.path, "--format", "csv").stdout.splitlines())
    found = sorted((row["scores.check"], row["scores.check.rare"]) for row in rows)
    assert found == [("0.0", "")] * 3 + [("1.0", "5.0")]


@pytest.mark.parametrize("body", ["{}", "{1: 1}", "{'a': 1, 'b': 'high'}"])
def test_a_dictionary_of_other_than_named_numbers_is_no_score(study, body):
    trial = scored(study, body, items=sums(1)).only()
    assert (trial["scores"], trial["reasons"]["check"].startswith("the scorer failed")) == ({"check": None}, True)
