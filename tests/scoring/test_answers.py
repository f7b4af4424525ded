from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetable import InputError
from fleetable.scoring.answers.numbers import final_number
from fleetable.scoring.answers.options import picked


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("25", 25),
        ("It is -5", -5),
        ("It is −5.", -5),
        ("$1,029.00", 1029),
        ("-$40", -40),
        ("**42**.", 42),
        ("She has 9 * 2 = <<9*2=18>>18 dollars.\n#### 18", 18),
        ("10-5", 5),
        ("Das sind 3,4 Meter", Fraction(17, 5)),
        ("The answer is 12, not 15.", 12),
        ("The answer is 3 + 4 = 7", 7),
        ("The answer is 5. No wait, the answer is 6. (I tried 2 times.)", 6),
        ("**Answer:** 72 clips in 2 months", 72),
        ("Final answer:\n\n1,000,000", 1_000_000),
        (r"so \boxed{\frac{3}{4}} of the 8", Fraction(3, 4)),
        (r"\boxed{10{,}000}", 10_000),
        ("#### 1. Count the eggs\nThere are 30", 30),
        ("about .5", Fraction(1, 2)),
        ("1.5e3", 1500),
        ("an area of 12 m^2", 12),
        ("40%", 40),
        ("no idea", None),
    ],
)
def test_the_final_number(text, value):
    assert final_number(text) == value


@given(st.integers(-(10**20), 10**20), st.sampled_from(["{}", "{:,}", "So 3 gives **{:,}**.", "Answer: {}.00 (of 7)"]))
def test_any_whole_number_is_read_exactly(number, form):
    assert final_number(form.format(number)) == number


@given(st.text("0123456789,.-/e$#\\{} =\nA:"))
def test_no_text_breaks_the_readers(text):
    assert isinstance(final_number(text), int | Fraction | None)
    assert picked(text, ["x", "y"]) in ("A", "B", None)


@pytest.mark.parametrize(
    ("answer", "letter"),
    [
        ("B", "B"),
        (" (b).", "B"),
        ("B) Lyon, since A is too far north", "B"),
        ("A good guess would be C", "C"),
        ("I think the answer is **C**", "C"),
        ("Answer: A. Hmm, no. Answer: B", "B"),
        ("The answer is A because it is the capital", "A"),
        ("The answer is a city called Nice", "C"),
        ("lyon.", "B"),
        ("A or B", None),
        ("The answer is A or B", None),
        ("A. Paris\nB. Lyon\nC. Nice", None),
        ("E", None),
    ],
)
def test_the_picked_option(answer, letter):
    assert picked(answer, ["Paris", "Lyon", "Nice"]) == letter


@pytest.mark.parametrize(
    ("scorer", "target", "answer", "score"),
    [
        ("exact", "Paris", " paris.\n", 1),
        ("exact", "007", "7", 0),
        ("exact", ["UK", "Britain"], "britain", 1),
        ({"kind": "exact", "case_sensitive": True}, "Paris", "paris", 0),
        ("includes", "no", "I don't know", 0),
        ("includes", "5", "It is 2.5", 0),
        ("includes", "New York", "It's new  york.", 1),
        ("includes", "東京", "首都は東京です", 1),
        ({"kind": "regex", "pattern": r"^ID: (\w+)"}, "b", "ID: a\nID: b", 1),
        ({"kind": "regex", "pattern": r"sorry"}, "x", "no", 0),
        ("numeric", 5, "25", 0),
        ("numeric", 0.3, "0.30", 1),
        ({"kind": "numeric", "tolerance": 0.01}, "3.14", "3.1416", 1),
        ("choice", " (A)", "(A) Agree", 1),
    ],
)
def test_scorers(study, scorer, target, answer, score):
    bench = study(lambda seen: answer, items=[{"id": 1, "question": "?", "answer": target}], scorers=[scorer])
    assert list(bench.run().only()["scores"].values()) == [score]


@pytest.mark.parametrize("targets", [["1", "2"], [1, 0], ["b", "A"]], ids=["text", "index", "letter"])
def test_choices_are_listed_and_targets_read_one_way_for_all_rows(study, server, targets):
    rows = [{"id": n, "question": "Pick", "options": ["2", "1"], "answer": target} for n, target in enumerate(targets)]
    bench = study(lambda seen: "B", items=rows, dataset={"choices": "options"}, scorers=["choice"]).run()
    assert server.requests[0].task == "Pick\n\nA. 2\nB. 1"
    assert [trial["scores"]["choice"] for trial in bench.trials()] == [1, 0]


@pytest.mark.parametrize(
    ("target", "problem"), [("", "needs a target"), ("many", "no number"), ("1,5", "decimal comma")]
)
def test_a_target_that_cannot_be_scored_is_refused_before_any_call(study, server, target, problem):
    with pytest.raises(InputError, match=f"items.jsonl:1: .*{problem}"):
        study(items=[{"id": 1, "question": "?", "answer": target}]).run()
    assert not server.requests


SCORERS = """
    import fleetable

    def length(trial, per=1): return len(trial.output) / per
    async def sees_all(trial): return fleetable.Score(trial.messages[0]["content"] == trial.item["QUESTION"], str(trial.target))
    def abstains(trial): return None
    def breaks(trial): raise KeyError("oops")
    def exits(trial): raise SystemExit(1)
    def chats(trial): return "0.5"
    def overflows(trial): return float("nan")
"""


def test_a_users_scorer_gives_a_number_or_no_score_with_a_reason(study):
    names = ["sees_all", "abstains", "breaks", "exits", "chats", "overflows"]
    scorers = [{"kind": "s.py:length", "per": 2}, {"kind": "s.py:length", "name": "high", "range": [5, 9]}]
    bench = study(
        items=[{"id": 1, "question": "9+1", "answer": 10}], scorers=scorers + [f"s.py:{name}" for name in names]
    )
    trial = bench.write("s.py", SCORERS).run().only()
    assert trial["scores"] == {"length": 1, "high": None, "sees_all": 1} | dict.fromkeys(names[1:])
    assert trial["outcome"] == "completed"
    assert trial["reasons"]["sees_all"] == "10"
    assert "KeyError: 'oops'" in trial["reasons"]["breaks"]
    assert "outside the range" in trial["reasons"]["high"]


def test_a_scorer_that_writes_in_an_untouched_workspace_leaves_the_study_alone(study):
    bench = study(workspace="w", scorers=["s.py:f"]).write("w/a", "")
    bench.write("s.py", "def f(trial): return (trial.workspace / 'a').write_text('xy')").run()
    assert (bench.compare()["arms"]["control"]["mean"], (bench.path / "w/a").read_text()) == (2, "")
