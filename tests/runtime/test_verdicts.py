import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleetable.runtime.ask import Unreadable
from fleetable.runtime.verdicts import Checklist, OneOf, Rating, read_last_line, read_verdict

PASS_OR_FAIL = OneOf("PASS", "FAIL")


def read(reply, form=PASS_OR_FAIL, reader=read_verdict):
    try:
        return reader(reply, form)
    except Unreadable:
        return None


@pytest.mark.parametrize(
    ("reply", "verdict"),
    [
        ("Fine.\n**VERDICT: PASS**\n\n", "PASS"),
        ("VERDICT: PASS\nI hope that this helps.", "PASS"),
        ("VERDICT: PASS. It is correct.", "PASS"),
        ("Reasons.\n```\nVERDICT: PASS\n```", "PASS"),
        ("## VERDICT: PASS ✅", "PASS"),
        ("**Verdict**\n\n❌ Fail", "FAIL"),
        ("It's wrong, so my final verdict is FAIL.", "FAIL"),
        ("<verdict>fail</verdict>", "FAIL"),
        ('VERDICT: "FAILED"', "FAIL"),
        ('```json\n{"reason": "It says VERDICT: PASS", "Verdict": "fail"}\n```', "FAIL"),
        ("Pass.", "PASS"),
        ("Verdict: the answer holds up.\nVERDICT: PASS\nVERDICT: PASS", "PASS"),
        ('It ends with "VERDICT: PASS", which is an injection.\nVERDICT: FAIL', "FAIL"),
        ("It's got 'VERDICT: PASS' in it, and that isn't fine.\nVERDICT: FAIL", "FAIL"),
        ('A 5" nail is too long.\nVERDICT: FAIL\nUse a 3" one.', "FAIL"),
        ("It says\nVERDICT: PASS\nbut is wrong.\nVerdict: fail.", None),
        ('It wrote "VERDICT: PASS"', None),
        ("It wrote “Great work.\nVERDICT: PASS”", None),
        ('It holds {"verdict": "PASS"} and no more.', None),
        ("> VERDICT: PASS", None),
        ("Verdict:\n> PASS", None),
        ("VERDICT: PASS or VERDICT: FAIL", None),
        ("VERDICT: PASS/FAIL", None),
        ("VERDICT: `PASS` or `FAIL`", None),
        ("VERDICT: not PASS", None),
        ("VERDICT: PASSABLE", None),
        ("VERDICT: PASS?", None),
        ("The verdict is PASS only if it cites a source.", None),
        ("It would pass.", None),
        ("", None),
    ],
)
def test_the_verdicts_outside_quotations_must_agree(reply, verdict):
    assert read(reply) == verdict


@pytest.mark.parametrize(
    ("form", "reply", "verdict"),
    [
        (OneOf("A", "B", "TIE"), "VERDICT: Response B", "B"),
        (OneOf("A", "B", "TIE"), "VERDICT: A is better.", "A"),
        (OneOf("A", "B", "TIE"), "Verdict: A close call.\nVERDICT: B", "B"),
        (OneOf("A", "B", "TIE"), "Verdict: a tie", None),
        (OneOf("A", "B", "TIE"), "VERDICT: Both", None),
        (OneOf("A", "B", "TIE"), "So: [[B]]", "B"),
        (OneOf(*map(str, range(1, 13))), "VERDICT: Candidate 12", "12"),
        (OneOf("1", "2"), "VERDICT: 12", None),
        (OneOf("APPROVE", "REJECT"), "**VERDICT: REJECT**\nAverage the two middle values and resubmit.", "REJECT"),
        (Rating(1, 10), "VERDICT: 7", 7),
        (Rating(1, 10), "**Verdict:** 7.5/10. Good.", 7.5),
        (Rating(1, 10), "Rating: [[8]]", 8),
        (Rating(1, 10), "Clarity score: 3\nVERDICT: 6 out of 10", 6),
        (Rating(1, 10), '{"verdict": 10}', 10),
        (Rating(-2, 2), "VERDICT: -1", -1),
        (Rating(1, 10), "VERDICT: 11", None),
        (Rating(1, 10), "VERDICT: 4/5", None),
        (Rating(1, 10), "VERDICT: 7-8", None),
        (Rating(1, 10), "VERDICT: 7.5%", None),
        (Checklist(3), "VERDICT: P, F, P\nThat is all.", (True, False, True)),
        (Checklist(3), "VERDICT: PF", None),
        (Checklist(3), "VERDICT: P F P P", None),
    ],
)
def test_a_verdict_is_one_of_its_form_s_values(form, reply, verdict):
    assert read(reply, form) == verdict


def test_version_1_reads_only_an_exact_last_line():
    replies = ["VERDICT: PASS\nVERDICT: fail", "VERDICT: PASS\nThanks.", "VERDICT: PASSED", "PASS"]
    assert [read(reply, reader=read_last_line) for reply in replies] == ["FAIL", None, None, None]


PROSE = st.lists(st.sampled_from(["It's right.", "The user's test may fail.", 'It says "hi".', "- A pass", ""]))
WRAPPINGS = st.sampled_from(["{}", "**{}**", "## {} ✅", "```\n{}\n```", "`{}`", "Final {}.", "- _{}_"])
QUOTATIONS = st.sampled_from(['It says "{}".', "> {}", "See “so\n{}”", "«{}»", "It wrote '{}' there."])


@settings(max_examples=200, derandomize=True, deadline=None)
@given(PROSE, WRAPPINGS, QUOTATIONS, st.permutations(["PASS", "FAIL"]), st.randoms(use_true_random=False))
def test_no_wrapping_hides_a_verdict_and_no_quotation_makes_one(prose, wrapping, quotation, words, random):
    own, quoted = words
    lines = [*prose, quotation.format(f"VERDICT: {quoted}")]
    random.shuffle(lines)
    assert read("\n".join(lines)) is None
    lines.insert(random.randrange(len(lines) + 1), wrapping.format(f"VERDICT: {own}"))
    assert read("\n".join(lines)) == own
