"""However a reply wraps its answer, that answer passes and no other does."""

import json
import logging
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetable import InputError
from fleetable.scoring import formulas
from fleetable.scoring.answers.aliases import aliases
from fleetable.scoring.answers.formulas import final_formula
from fleetable.scoring.answers.numbers import final_number
from fleetable.scoring.answers.options import picked
from fleetable.scoring.answers.reply import visible
from fleetable.scoring.answers.texts import canonical, final_text
from tests.support.studies import shared, sql

COLOURS = ["red", "green", "blue", "grey"]
STYLES = ["@", "**@**", "$@$", r"\(@\)", "`@`", r"$\boxed{@}$", r"\textbf{@}", r"$\mathbf{@}$", "__@__"]
FRAMES = [
    "ANSWER: @",
    "**Final Answer:** @",
    "**Final answer**: @.",
    "**Answer: @**",
    "## Answer\n\n@",
    "So the answer is @.",
    "The final answer is: @",
    "<answer>\n@\n</answer>",
    "Die Antwort lautet @.",
    "La réponse est @.",
    "Respuesta: @",
    "Ответ: @",
    "所以答案是@。",
    "答え：@",
    "정답: @",
]
BEFORE = [
    "",
    "My first answer is OTHER. That fails on a second look.\n",
    "<think>Answer: OTHER</think>",
    "OTHER?</think>\n",
]
AFTER = [
    "",
    "\n\nConfidence: 95%",
    "\n\nQuestion: What is next?\nAnswer: OTHER",
    "\n\nI checked it in 2 ways.",
    "<think>OTHER",
]


@st.composite
def wrappings(draw):
    """A reply with `@` in the place of its answer, and OTHER where it names one that it does not mean."""
    styled = st.builds(lambda frame, style: frame.replace("@", style), st.sampled_from(FRAMES), st.sampled_from(STYLES))
    whole = st.sampled_from(['{"answer": "@", "confidence": 0.9}', '```json\n{"final_answer": "@"}\n```', r"\boxed{@}"])
    return draw(st.sampled_from(BEFORE)) + draw(styled | styled | whole) + draw(st.sampled_from(AFTER))


def filled(reply, answer, other):
    return reply.replace("@", str(answer)).replace("OTHER", str(other))


@given(wrappings(), st.integers(-(10**7), 10**7), st.sampled_from(["{}", "{:,}", "{}.0"]))
def test_a_number_is_read_through_any_wrapping(reply, number, form):
    reply = filled(reply, form.format(number), number + 1)
    assert (final_number(visible(reply)), canonical(reply)) == (number, str(number))


@given(wrappings(), st.permutations("ABCD"), st.sampled_from(["{}", "({})", "Option {}"]))
def test_an_option_is_read_through_any_wrapping(reply, letters, form):
    assert picked(visible(filled(reply, form.format(letters[0]), letters[1])), COLOURS) == letters[0]


@given(wrappings())
def test_a_word_is_read_through_any_wrapping(reply):
    text = visible(filled(reply, "green", "red"))
    assert (final_text(text), picked(text, COLOURS)) == ("green", "B")


@given(wrappings(), st.sampled_from(["{} or {}", "{}, {}", "{} and {}"]))
def test_a_reply_that_offers_two_answers_has_none(reply, hedge):
    assert picked(visible(filled(reply, hedge.format("A", "C"), "B")), COLOURS) is None
    assert final_number(visible(filled(reply, hedge.format(4, 6), 5))) is None


@given(st.lists(st.sampled_from([*FRAMES, *BEFORE, *'0159,./^{}$*"\\()-= \nA²½İ', r"\frac", r"\boxed{", r"\ud83d"])))
def test_no_text_breaks_a_reader(parts):
    text = visible("".join(parts))
    assert isinstance(final_number(text), int | Fraction | None)
    assert picked(text, COLOURS) in (*"ABCD", None)
    assert isinstance(final_formula(text), str | None)
    assert canonical(text).encode() is not None


@pytest.mark.parametrize(
    ("reply", "value"),
    [
        (r"\boxed{2\sqrt{3}}", None),
        (r"\boxed{\sqrt{7}}", None),
        (r"\boxed{\frac{\pi}{2}}", None),
        (r"\boxed{(1, 3)}", None),
        (r"\boxed{x + 5}", None),
        (r"\boxed{5x}", None),
        (r"\boxed{x > 5}", None),
        (r"\boxed{2} or \boxed{3}", None),
        (r"We had 5, so \boxed{\text{none}}", None),
        ("The answer is 3 + 4", None),
        ("The answer is between 5 and 6.", None),
        ("Answer: 3:30", None),
        ("It comes to 2√3", None),
        (r"\boxed{-1\tfrac{1}{4}}", Fraction(-5, 4)),
        (r"\boxed{x = 90^\circ}", 90),
        (r"\boxed{2^{10}}", 1024),
        ("Answer: 6.02 × 10²³", 602 * 10**21),
        ("Answer: 2½ hours", Fraction(5, 2)),
        ("Answer: 12 cm²", 12),
        ("Answer: $1.5 million", 1_500_000),
        ("Antwort: 70.000 Euro", 70_000),
        ("Es sind 1.234,56 €", Fraction("1234.56")),
        ("الإجابة هي ٤٢", 42),
        ("The answer is three.", 3),
        ("Answer: In 4 days he reads 80 pages.", 80),
        ("If the answer is 5, nothing fits. We get 7.", 7),
        ("**Step 1:** she has **12** left, so she ends with 12 * 2 = 24.", 24),
        ("He keeps 9 (12 - 3).", 9),
        ("Let me restate it.\nQuestion: What is 2 + 3?\nAnswer: 5", 5),
    ],
)
def test_a_number_is_read_whole_or_not_at_all(reply, value):
    assert final_number(visible(reply)) == value


@pytest.mark.parametrize(
    ("reply", "letter"),
    [
        ("Vitamin A is found in carrots.", None),
        ("So P = Q/A, and then", None),
        ("B is wrong.", None),
        ("The answer is not B.", None),
        ("Answer: B) red", None),
        ("Answer: AC", None),
        ("A is too warm, so C is correct.", "C"),
        ("Answer: B, A is too warm", "B"),
        ("I would go with (d).", "D"),
    ],
)
def test_a_letter_counts_only_where_it_picks_an_option(reply, letter):
    assert picked(reply, COLOURS) == letter


def scores(study, scorer, pairs, **dataset):
    """Runs one item for each pair of a reply and a target."""
    rows = [
        {"id": f"{n:03}", "question": f"{n}", "answer": target, "options": COLOURS}
        for n, (_, target) in enumerate(pairs)
    ]
    bench = study(lambda seen: pairs[int(seen.task.split()[0])][0], items=rows, scorers=[scorer], dataset=dataset).run()
    return bench, [next(iter(trial["scores"].values())) for trial in bench.trials()]


@pytest.mark.parametrize("scorer", ["choice", "numeric", "includes"])
def test_the_known_cases(study, scorer):
    lines = (shared("gsm8k").parents[1] / "faults/answers.jsonl").read_text().splitlines()
    cases = [case for line in lines if (case := json.loads(line))["scorer"] == scorer]
    dataset = {"choices": "options"} if scorer == "choice" else {}
    _, found = scores(study, scorer, [(case["reply"], case["target"]) for case in cases], **dataset)
    assert found == [case["passes"] for case in cases]


@pytest.mark.parametrize(
    ("scorer", "cases"),
    [
        (
            "exact",
            [
                ("**Paris**", "Paris", 1),
                ("Hm.\nAnswer: Paris.", "Paris", 1),
                ("Paris or Lyon", "Paris", 0),
                ("[1, 2]", "[1, 2]", 1),
            ],
        ),
        ({"kind": "exact", "whole_reply": True}, [("Answer: Paris", "Paris", 0), ("paris.", "Paris", 1)]),
        (
            "includes",
            [
                ("Paris? No.\nAnswer: Lyon", "Paris", 0),
                ("It is -5", "5", 0),
                ("COVID-19", "19", 1),
                ("是5个", "5", 1),
                ("[THINK]Paris[/THINK]Lyon", "Paris", 0),
            ],
        ),
        ({"kind": "includes", "whole_reply": True}, [("Paris? No.\nAnswer: Lyon", "Paris", 1)]),
        (
            "math",
            [
                (r"so $\boxed{\dfrac{1}{2}}$", "0.5", 1),
                (r"The answer is $2\sqrt3$.", r"It is $\boxed{\sqrt{12}}$.", 1),
                (r"\boxed{2\sqrt{3}}", "2", 0),
                (r"\boxed{2} or \boxed{3}", "3", 0),
                (r"\boxed{[1,3]}", "[1, 3]", 1),
                (r"\boxed{3}", "[1, 3]", 0),
                ("She has 18 eggs.", 18, 1),
                ("答案是18。", 18, 1),
            ],
        ),
    ],
)
def test_each_scorer_reads_the_offered_answer(study, scorer, cases):
    assert scores(study, scorer, [case[:2] for case in cases])[1] == [case[2] for case in cases]


def test_a_formula_that_takes_too_much_work_ends_only_its_own_comparison(monkeypatch):
    monkeypatch.setattr(formulas, "CPU_SECONDS", 3)
    comparer = formulas.FormulaComparer()
    assert [comparer.equal("1", "9^{9^{9^9}}"), comparer.equal("x+1", "1+x")] == [None, True]
    comparer.close()


@pytest.mark.parametrize(
    "target",
    [
        ["UK", "Britain"],
        '["UK", "Britain"]',
        "['UK', 'Britain']",
        "['UK' 'Britain']",
        {"text": ["UK", "Britain"], "answer_start": [3, 9]},
        [{"text": "UK", "answer_start": 3}, {"text": "Britain", "answer_start": 9}],
        '{"value": "UK", "aliases": ["Britain"]}',
    ],
)
def test_aliases_are_read_in_each_published_form(target):
    assert aliases(target) == ["UK", "Britain"]


@pytest.mark.parametrize(
    ("target", "problem"),
    [
        (r"2\sqrt{3}", "`math`"),
        (r"\sqrt{7}", "`math`"),
        ("(1, 3)", "`math`"),
        ("2024-01-02", "not one number"),
        ("(4)", "negative"),
        ("4-", "negative"),
        ("#DIV/0!", "spreadsheet's error"),
    ],
)
def test_numeric_refuses_a_target_that_is_not_one_number(study, server, target, problem):
    with pytest.raises(InputError, match=f"items.jsonl:1: .*{problem}"):
        study(items=[{"id": 1, "question": "?", "answer": target}]).run()
    assert not server.requests


def test_a_failure_that_may_be_the_readers_is_marked(study):
    bench, _ = scores(study, "numeric", [("5", 5), ("6", 5), ("I can't say.", 5), ("5 eggs in 2 boxes", 5)])
    assert sorted(sql(bench.path, "SELECT reason, doubt FROM scores")) == [
        ("no one number could be read", "unread"),
        ("read 2", "target_elsewhere"),
        ("read 5", ""),
        ("read 6", ""),
    ]


def test_a_changed_scorer_only_rescores_and_says_how_many_scores_moved(study, server, caplog):
    caplog.set_level(logging.INFO)
    bench, _ = scores(study, "numeric", [("5", 5), ("5.01", 5), ("9", 5)])
    bench.set(scorers=[{"kind": "numeric", "tolerance": 0.1}]).freeze()
    bench.run()
    assert (server.count, caplog.messages[-1]) == (3, "The scorer `numeric` ran again: 1 of 3 scores moved.")


def test_scores_of_an_older_reader_stand_until_the_next_run_replaces_them(study, server):
    bench, _ = scores(study, "numeric", [(r"\boxed{2\sqrt{3}}", 2)])
    sql(bench.path, "UPDATE scores SET value = 1, revision = 0")
    assert bench.only()["scores"] == {"numeric": 1}
    assert (bench.run().only()["scores"], server.count) == ({"numeric": 0}, 1)
