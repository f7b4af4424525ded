"""What a judge's settings make it ask, and what they make of its replies."""

import json

import pytest

from fleetable import InputError
from fleetable.study.analysis import labels
from fleetable.study.spec.design import Design
from tests.judge.test_judging import shown
from tests.support.server import Say, error, in_order
from tests.support.studies import cli, sums

ITEM = [{"id": "q", "question": "Why?", "answer": "So.", "category": "law", "output": "a column"}]


@pytest.fixture
def judge(servers):
    return servers(lambda seen: "VERDICT: PASS")


@pytest.fixture
def judged(study, judge):
    def make(script=lambda seen: "Because {{ category }}.", settings=None, **scorer):
        entry = {"kind": "judge", "rubric": "Is it good?", "model": judge.model()} | scorer
        return study(script, scorers=[entry], **{"items": ITEM} | (settings or {}))

    return make


def score(bench):
    return bench.run().only()["scores"]["judge"]


@pytest.mark.parametrize("reply", ["VERDICT: PASS\nWell done.", "```\nVERDICT: PASS\n```", "## VERDICT: PASS ✅"])
def test_a_verdict_in_any_dress_is_read_from_one_call(judged, judge, reply):
    judge.script = lambda seen: reply
    assert (score(judged()), judge.count) == (1, 1)


def test_a_reply_without_a_verdict_is_asked_for_once_more_under_a_schema(judged, judge):
    judge.script = in_order("It is wrong.", '{"verdict": "FAIL"}')
    bench = judged()
    assert (score(bench), bench.only()["reasons"]["judge"].startswith("It is wrong.")) == (0, True)
    assert ["response_format" in seen.body for seen in judge.requests] == [False, True]
    tokens = bench.compare().arms["control"].judging.tokens
    assert (bench.run(score_only=True).compare().arms["control"].judging.tokens, judge.count) == (tokens, 2)


def test_a_server_that_refuses_the_schema_is_asked_without_it(judged, judge):
    def script(seen):
        if "response_format" in seen.body:
            return error(400, "response_format is not supported")
        return "VERDICT: FAIL" if seen.turn else "Hm."

    judge.script = script
    assert (score(judged()), judge.count) == (0, 3)


def test_a_rating_is_the_score_and_its_scale_the_range(judged, judge):
    judge.script = lambda seen: "Fair.\nVERDICT: 7/10" if shown(seen) == "0+1" else "VERDICT: 11"
    control = judged(lambda seen: seen.task, {"items": sums(2)}, scale=[1, 10]).run().compare().arms["control"]
    assert (control.mean, control.scored, control.bounds) == (7, 1, [4, 8.5])
    assert "from 1 to 10" in judge.requests[0].task


def test_a_rubric_is_filled_from_the_item_and_an_answer_is_not(judged, judge):
    judged(rubric="Is it good {{ category }}?").run()
    assert "Is it good law?" in judge.requests[0].task
    assert shown(judge.requests[0]) == "Because {{ category }}."


def test_the_user_s_own_prompt_is_sent_as_written(judged, judge):
    judge.script = lambda seen: "Rating: [[8]]"
    bench = judged(rubric=None, prompt={"file": "judge.md"}, scale=[1, 10])
    bench.write("judge.md", "{{ category }}|{{ input }}|{{ target }}|{{ output }}|{{ item.output }}|Rate as [[5]].")
    assert score(bench) == 8
    assert judge.requests[0].task == "law|Why?|So.|Because {{ category }}.|a column|Rate as [[5]]."


def test_a_prompt_that_asks_for_no_verdict_gets_that_request_added(judged, judge):
    assert score(judged(prompt="{{ rubric }} {{ output }}")) == 1
    assert judge.requests[0].task.endswith("`VERDICT: ` and PASS or FAIL.")


@pytest.mark.parametrize(
    ("scorer", "message"),
    [
        ({"rubric": "{{ categry }}"}, "items.jsonl:1: .*Did you mean `category`"),
        ({"rubric": "{{ oops"}, "broken template"),
        ({"rubric": None}, "`scorers.0..rubric`: is required"),
        ({"prompt": "{{ rubric }}"}, "never shows `{{ output }}`"),
        ({"prompt": "{{ output }}"}, "never shows `{{ rubric }}`"),
        ({"scale": [10, 1]}, "lowest, highest"),
        ({"scale": [1, 10], "pairwise": True}, "can't be combined with `pairwise`"),
        ({"scale": [1, 10], "calibration": "c.json"}, "corrects a pass rate"),
        ({"rank": True}, "needs `pairwise: true`"),
        ({"model": ["openai/a", "openai/b"]}, "write `panel:`"),
    ],
)
def test_a_faulty_judge_is_refused_before_any_call(judged, server, scorer, message):
    with pytest.raises(InputError, match=message):
        judged(**scorer).run()
    assert server.count == 0


@pytest.mark.parametrize(
    ("verdicts", "scale", "expected"),
    [
        (["PASS", "FAIL", "PASS"], None, 1),
        (["FAIL", "FAIL", "PASS"], None, 0),
        (["PASS", "FAIL"], None, 0.5),
        (["PASS", "PASS", "unsure"], None, None),
        (["2", "4", "9"], [1, 10], 5),
    ],
)
def test_a_panel_votes_on_a_pass_and_averages_ratings(judged, servers, verdicts, scale, expected):
    panel = [servers(lambda seen, verdict=verdict: f"VERDICT: {verdict}").model() for verdict in verdicts]
    assert score(judged(model=None, panel=panel, scale=scale)) == expected


def test_every_member_of_a_panel_needs_a_price_under_a_cap(judged, judge):
    price = {"input": 1, "output": 1}
    panel = [judge.model(price=price), judge.model(name="openai/unpriced")]
    bench = judged(model=None, panel=panel, settings={"limits": {"usd": 1}})
    with pytest.raises(InputError, match="unpriced"):
        bench.set(model=bench.settings["model"] | {"price": price}).run()


def test_the_screen_leaves_room_to_think(judged, judge):
    def thinker(seen):
        limit = seen.body.get("max_tokens") or seen.body.get("max_completion_tokens") or 1000
        return "<think>Let me see.</think>PASS" if limit > 100 else Say("<think>Let me", stop="length")

    judge.script = thinker
    assert (score(judged(screen=True)), judge.count) == (1, 1)


@pytest.mark.parametrize("read", ["answer", "calls"])
def test_a_judge_sees_the_follow_up_that_was_answered(judged, judge, read):
    settings = {"followups": ["Sure?", "And in French?"], "system": "secret"}
    judged(in_order("Because.", "Yes.", "Parce que."), settings, read=read).run()
    turns = ["[user] Why?", "[assistant] Because.", "[user] Sure?", "[assistant] Yes.", "[user] And in French?"]
    assert shown(judge.requests[0], "task") == "\n\n".join(turns)
    assert shown(judge.requests[0]).startswith("Parce que.")


def test_calibrating_on_a_study_s_labels_shows_the_judge_what_a_run_shows(judged, judge):
    bench = judged(in_order("Because.", "Yes."), {"followups": ["Sure?"]}, rubric="Is it {{ category }}?").run()
    design = Design.load(bench.path)
    labels.add_labels(design, [(trial, True, "") for trial in labels.sample(design, 1)], "a", "model", "judge")
    cli("judge", "calibrate", bench.path / "labels.jsonl", "--label", "label", "--judge", bench.path)
    in_the_run, in_calibration = judge.requests
    assert in_calibration.task == in_the_run.task


def test_a_pairwise_judge_sees_each_side_s_own_follow_ups(judged, judge):
    judge.script = lambda seen: "VERDICT: TIE"
    settings = {"followups": ["Sure?"], "arms": {"b": {"system": "B"}}}
    judged(lambda seen: json.dumps([seen.system, seen.turn]), settings, pairwise=True).run()
    assert shown(judge.requests[0], "response_B") == '[assistant] ["", 0]\n\n[user] Sure?\n\n[assistant] ["", 1]'
