import csv
import json
import os
import pty
import re

import pytest

from fleetable import InputError
from tests.support.server import Say, call, error
from tests.support.studies import add, cli, sums

ARM = {"secret-arm": {"system": "secret-prompt"}}


def shown(seen, tag="response"):
    return re.search(rf"<{tag} id=(\w+)>\n(.*)\n</{tag} id=\1>", seen.task, re.DOTALL)[2]


def lenient(seen):
    """Passes `good`, and wrongly `slick` too."""
    return f"Reasons.\nVERDICT: {'PASS' if shown(seen).startswith(('good', 'slick')) else 'FAIL'}"


def answers(seen):
    """Of ten, the control has 4 good and 3 slick; the arm has 8 good and 1 slick."""
    kinds = ["good"] * 8 + ["slick", "bad"] if seen.system else ["good"] * 4 + ["slick", "bad"] * 3
    return f"{kinds[int(add(seen)) % 10]} {add(seen)}"


@pytest.fixture
def judge(servers):
    return servers(lenient)


@pytest.fixture
def judged(study, judge):
    def make(script=answers, scorer=None, **settings):
        entry = {"kind": "judge", "rubric": "Is it good?", "model": judge.model(price={"input": 0, "output": 1000})} | (
            scorer or {}
        )
        return study(script, scorers=[entry], **settings)

    return make


def test_a_judge_is_blind_paid_for_apart_and_never_asked_twice(judged, judge):
    bench = judged(
        lambda seen: "good" if seen.turn else call("note", key="k", text="did it"),
        {"read": "transcript"},
        arms=ARM,
        tools=["note"],
    )
    arm = bench.run().run(score_only=True).compare()["arms"]["secret-arm"]
    assert not any("secret" in seen.task for seen in judge.requests)
    assert "did it" in shown(judge.requests[0])
    assert (judge.count, arm["calls"], arm["judging"]["usd"]) == (8, 8, pytest.approx(0.02))
    assert bench.freeze()["spent"]["usd"] == pytest.approx(0.04)


@pytest.mark.parametrize(
    ("reply", "calls"),
    [(lambda: "Looks good!", 2), (lambda: Say("VERDICT: PASS", stop="length"), 2), (lambda: error(400), 1)],
)
def test_no_verdict_is_no_score_until_a_retry_asks_again(judged, judge, reply, calls):
    judge.script = lambda seen: reply()
    bench = judged(items=sums(1)).run()
    assert (bench.only()["outcome"], bench.only()["scores"], judge.count) == ("completed", {"judge": None}, calls)
    judge.script = lenient
    assert (bench.run().only()["scores"], judge.count) == ({"judge": None}, calls)
    assert (bench.run(retry=True).only()["scores"], judge.count) == ({"judge": 1}, calls + 1)
    assert (bench.run(score_only=True).only()["scores"], judge.count) == ({"judge": 1}, calls + 1)


def test_several_criteria_give_the_share_that_pass(judged, judge):
    judge.script = lambda seen: "VERDICT: FAIL" if "Rhymes" in seen.task else "VERDICT: PASS"
    trial = (
        judged(scorer={"rubric": {"a": "True.", "b": "Rhymes.", "c": "Short.", "d": "Kind."}}, items=sums(1))
        .run()
        .only()
    )
    assert (trial["scores"], "b: 0." in trial["reasons"]["judge"]) == ({"judge": 0.75}, True)


@pytest.mark.parametrize(("fair", "mean", "consistency"), [(True, 1, 1), (False, 0.5, 0)])
def test_pairwise_runs_both_orders_so_a_favoured_position_wins_nothing(judged, judge, fair, mean, consistency):
    judge.script = lambda seen: f"VERDICT: {'B' if fair and shown(seen, 'response_B') == 'new' else 'A'}"
    arms = judged(lambda seen: "new" if seen.system else "old", {"pairwise": True}, arms=ARM).run().compare()["arms"]
    assert (arms["control"]["mean"], arms["secret-arm"]["mean"], arms["secret-arm"]["consistency"], judge.count) == (
        0.5,
        mean,
        consistency,
        8,
    )


def calibrated(bench):
    """The judge passes all good answers, and half of the others."""
    rows = [
        {"input": "q", "output": f"{kind} {n}", "truth": kind == "good"}
        for n in range(50)
        for kind in ("good", "good", "slick", "bad")
    ]
    bench.write("labelled.jsonl", "\n".join(map(json.dumps, rows)))
    found = json.loads(
        cli(
            "judge", "calibrate", bench.path / "labelled.jsonl", "--label", "truth", "--judge", bench.path, "--json"
        ).stdout
    )
    bench.set(scorers=[bench.settings["scorers"][0] | {"calibration": "calibration.json"}]).freeze()
    return found


def test_a_calibration_corrects_rates_and_belongs_to_one_judge(judged, judge):
    bench = judged(items=sums(50), arms=ARM).run()
    found = calibrated(bench)
    assert (found["tpr"], found["tnr"], judge.count) == (1, 0.5, 100 + 150)
    control, arm = bench.compare()["arms"].values()
    assert [control["mean"], control["corrected"]["mean"], arm["corrected"]["mean"]] == pytest.approx([0.7, 0.4, 0.8])
    assert (arm["vs_control"]["diff"], arm["vs_control"]["corrected"]["diff"]) == pytest.approx((0.2, 0.4))
    assert "errs alike on both arms" in arm["summary"]
    assert "rogan-gladen" in cli("compare", bench.path).stdout
    judge.script = lambda seen: Say(lenient(seen), model="swapped")
    with pytest.raises(InputError, match="the server now reports swapped"):
        bench.arm("new", {"system": "x"}).run().compare()
    with pytest.raises(InputError, match="made for another judge"):
        bench.set(scorers=[bench.settings["scorers"][0] | {"rubric": "Is it great?"}]).freeze()


def test_a_judge_no_better_than_chance_corrects_nothing(judged, judge):
    judge.script = lambda seen: "VERDICT: PASS"
    with pytest.raises(InputError, match="not clearly above 1"):
        calibrated(judged())


def test_from_a_blind_sample_to_labels_to_modes_to_a_drafted_judge(judged, server):
    bench = judged(items=sums(30), arms=ARM).run()
    sheet = bench.path / "sheet.csv"
    cli("judge", "sample", bench.path, "--size", 60, "--out", sheet)
    assert "secret" not in sheet.read_text()
    rows = list(csv.DictReader(sheet.open(encoding="utf-8-sig")))
    with sheet.open("w") as file:
        labelled = ([r["trial"], *(["Pass", ""] if "good" in r["output"] else ["FAIL", r["output"][:3]])] for r in rows)
        csv.writer(file, delimiter=";").writerows([["Trial", "Label", "Note"], *labelled])
    cli("judge", "label", bench.path, "--sheet", sheet, "--rater", "script", "--by", "model")
    records = [json.loads(line) for line in (bench.path / "labels.jsonl").read_text().splitlines()]
    assert (len(records), {(record["rater"], record["by"]) for record in records}) == (60, {("script", "model")})
    corrected = bench.compare()["arms"]["secret-arm"]["vs_control"]["corrected"]
    assert (corrected["diff"], corrected["assumption"]) == (pytest.approx(0.4), None)

    def grouping(seen):
        slick = [int(number) for number in re.findall(r"(\d+)\. sli", seen.task)]
        return json.dumps(
            {"modes": [{"name": "Empty polish", "description": "Sounds right.", "notes": [*slick, *slick, 999]}]}
        )

    server.script = grouping
    modes = json.loads(cli("judge", "modes", bench.path, "--json").stdout)["modes"]
    assert {mode["name"]: mode["trials"] for mode in modes} == {"empty-polish": 12, "ungrouped": 12}
    cli("judge", "draft", bench.path, "empty-polish")
    server.script = lambda seen: (
        f"VERDICT: {'PASS' if 'good' in shown(seen) and 'Sounds right.' in seen.task else 'FAIL'}"
    )
    judge = ["--judge", bench.path / "judges/empty-polish.yaml", "--split", "test", "--json"]
    found = json.loads(cli("judge", "calibrate", bench.path / "labels.jsonl", "--label", "label", *judge).stdout)
    assert (found["tpr"], found["tnr"], 15 < found["items"] < 45) == (1, 1, True)


def test_labelling_in_a_terminal_goes_on_where_it_stopped_and_raters_can_be_compared(judged):
    bench = judged().run()
    assert "no terminal" in cli("judge", "label", bench.path, "--rater", "a", status=2).stderr
    for rater, keys in (("a", "p\nx\nf\ntoo vague\nq\n"), ("a", "p\ns\n"), ("b", "p\np\np\nq\n")):
        ours, theirs = pty.openpty()
        os.write(ours, keys.encode())
        cli("judge", "label", bench.path, "--rater", rater, stdin=theirs)
    found = json.loads(cli("judge", "agree", bench.path / "labels.jsonl", "--json").stdout)
    assert (found["items"], [entry["labels"] for entry in found["disputed"]]) == (3, [{"a": "fail", "b": "pass"}])
