"""No answer is lost, stored twice, or taken for one about something else."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from fleetable.access import grants
from fleetable.apps.funnel.results.summary import summarise
from fleetable.study.analysis import labels
from fleetable.study.spec.design import Design
from fleetable.study.spec.reading import reading
from tests.access.test_guard import records
from tests.servers.viewer.test_server import trial_of
from tests.support import funnels
from tests.support.commands import command
from tests.support.studies import sums


def queue(viewer, query=""):
    return re.findall(r'trial=(\w+)[^"]*" tabindex', viewer.ask(f"/label?rater=anyone&{query}").text)


def stored(bench):
    return [json.loads(line) for line in (bench.path / "labels.jsonl").read_text().splitlines()]


def ask_for_a_right(bench, id, trial, seconds=200):
    request = grants.Grant(id, trial, "main", "ann", "mail", f"reason {id}", {"to": f"to-{id}"}, time.time() + seconds)
    with reading(Design.load(bench.path)) as connection:
        grants.ask(connection, request)


def test_labels_about_different_things_are_never_pooled(study, servers, viewers):
    judge = servers(lambda seen: "VERDICT: FAIL" if "9+1" in seen.task else "VERDICT: PASS")
    scorers = [{"kind": "judge", "name": name, "rubric": name, "model": judge.model()} for name in ("right", "verbose")]
    bench = study(items=sums(10), scorers=scorers).run()
    viewer, file = viewers(bench.path), bench.path / "labels.jsonl"
    calibrate = ("judge", "calibrate", file, "--label", "label", "--judge", bench.path, "--scorer", "right")
    for subject, label in (("verbose", "fail"), ("right", "pass")):
        for trial in queue(viewer):
            for rater in ("a", "b"):
                viewer.ask("/label", {"rater": rater, "trial": trial, "label": label, "scorer": subject, "note": "So."})
        if subject == "verbose":
            assert "No label is about `right`" in command(*calibrate, status=2)
    assert "9 of 10 readable verdicts are right" in command(*calibrate)
    assert "1 of 10 readable" in command(*calibrate, "--about", "verbose")
    assert "`verbose`, `right`. Choose one with --about" in command("judge", "agree", file, status=2)
    assert "Choose one with --about" in command("judge", "modes", bench.path, status=2)
    assert command("judge", "agree", file, "--about", "right", "--json").json["items"] == 10


def test_a_sample_stays_while_the_study_grows_and_keeps_its_size(study, viewers, tmp_path):
    bench = study(items=sums(6), arms={"x": {"system": "x"}}).run("control")
    viewer = viewers(bench.path)
    sample = queue(viewer, "size=4")
    answer = viewer.ask("/label", {"rater": "a", "trial": sample[0], "label": "pass", "size": 4})
    assert "size" not in answer.headers["Location"]
    bench.run()
    viewer.until("/", "12 of 12")
    assert queue(viewer) == sample
    command("judge", "sample", bench.path, "--out", tmp_path / "sheet.csv")
    assert re.findall(r"t-(\w+)", (tmp_path / "sheet.csv").read_text()) == sample
    larger, of_x = set(queue(viewer, "size=8")), {trial["trial"] for trial in bench.trials("x")}
    assert (larger - of_x, len(larger)) == (set(sample), 8)
    assert len(queue(viewer, "scorer=other")) == 12
    assert queue(viewer) == sample


def test_labels_from_before_samples_were_stored_start_the_sample(study, viewers):
    bench = study(items=sums(8)).run()
    old = [
        {"trial": f"t-{trial_of(bench, item=id)}", "rater": "a", "label": "pass", "scorer": "numeric"}
        for id in ("q2", "q5")
    ]
    bench.write("labels.jsonl", "".join(json.dumps(record) + "\n" for record in old))
    assert {f"t-{trial}" for trial in queue(viewers(bench.path), "size=2")} == {record["trial"] for record in old}


def test_a_rater_is_one_person_or_model_however_the_name_is_typed(study, viewers):
    bench = study().run()
    viewer = viewers(bench.path)
    first, second, *_ = queue(viewer)
    viewer.ask("/label", {"rater": "Ann", "trial": first, "label": "pass", "by": "model"})
    assert "Ann a model 1 of 4" in viewer.ask(viewer.ask("/label").link("Ann")).words
    viewer.ask("/label", {"rater": "ann", "trial": second, "label": "pass"})
    assert [(record["rater"], record["by"]) for record in stored(bench)] == [("Ann", "model")] * 2
    bench.write(
        "labels.jsonl", "".join(json.dumps(r | {"rater": n}) + "\n" for r, n in zip(stored(bench), "aA", strict=True))
    )
    assert "Raters of numeric a 2 of 4" in viewer.ask("/label").words


def test_a_label_is_stored_once_and_never_over_one_that_was_not_seen(study, viewers):
    bench = study().run()
    viewer = viewers(bench.path)
    page = viewer.ask("/label?rater=a")
    form = {"rater": "a", "label": "pass"} | {name: page.field(name) for name in ("trial", "seen")}
    with ThreadPoolExecutor() as pool:
        assert [answer.status for answer in pool.map(viewer.ask, ["/label"] * 4, [form] * 4)] == [303] * 4
    assert len(stored(bench)) == 1
    stale = viewer.ask("/label", form | {"label": "fail", "note": "From an old tab."})
    assert (stale.status, "From an old tab.</textarea>" in stale.text, "Now labelled pass" in stale.words) == (
        409,
        True,
        True,
    )
    assert viewer.ask("/label", form | {"label": "fail", "seen": stale.field("seen")}).status == 303
    assert "2 labels on record" in viewer.ask(f"/label?rater=a&trial={form['trial']}").words
    assert "on record, the" not in viewer.ask(f"/label?rater=b&trial={form['trial']}").words


def test_a_settlement_is_versioned_and_lapses_when_the_raters_agree(study, viewers):
    bench = study().run()
    viewer, trial, design = viewers(bench.path), trial_of(bench), Design.load(bench.path)

    def label(rater, label, path="/label", **more):
        return viewer.ask(path, {"rater": rater, "trial": trial, "label": label, **more}).status

    def agreement():
        found = command("judge", "agree", bench.path / "labels.jsonl", "--json").json
        return len(found["disputed"]), len(found["settled"]), labels.read_labels(design, "numeric").get(trial)

    label("a", "pass"), label("b", "fail")
    seen = viewer.ask("/disputes").field("seen")
    assert agreement() == (1, 0, None)
    assert [label("c", "fail", "/disputes", seen=seen), label("d", "pass", "/disputes", seen=seen)] == [303, 409]
    assert agreement() == (0, 1, False)
    label("b", "pass")
    assert agreement() == (0, 0, True)
    assert re.search("has lapsed.* fail c settled it", viewer.ask(f"/disputes?trial={trial}").words)
    label("a", "fail")
    assert agreement() == (1, 0, None)


def test_label_and_disputes_count_alike_after_an_arm_is_edited(study, viewers):
    bench = study(arms={"x": {"system": "x"}}).run()
    viewer = viewers(bench.path)
    for arm in ("control", "x"):
        for rater, label in (("a", "pass"), ("b", "fail")):
            viewer.ask("/label", {"rater": rater, "trial": trial_of(bench, arm), "label": label})
    viewer = viewers(bench.arm("x", {"system": "y"}).path)
    assert "1 dispute to settle" in viewer.ask("/label").words
    assert re.search("0 of 1 settled .* 1 of the 1 trial .* Labels on 1 trial of arms", viewer.ask("/disputes").words)


def test_a_second_verifier_is_told_and_the_first_verdict_stays_on_record(tmp_path, servers, viewers):
    funnel = funnels.Funnel(tmp_path / "primes", servers(funnels.agents).model(price=funnels.PRICE), [funnels.ODD])
    funnel.run()
    viewer = viewers(funnel.path)
    form = {name: viewer.ask("/verify").field(name) for name in ("candidate", "seen")}
    first = form | {"by": "ann", "verdict": "verified", "usd": "500", "note": "It binds."}
    second = form | {"by": "bob", "verdict": "refuted", "usd": "70", "note": "It doesn't."}
    mistyped = viewer.ask("/verify", first | {"usd": "5oo"})
    assert (mistyped.status, mistyped.field("usd"), "It binds." in mistyped.words) == (400, "5oo", True)
    assert [viewer.ask("/verify", first).status for _ in range(2)] == [303, 303]
    told = viewer.ask("/verify", second)
    assert (told.status, "ann found it verified" in told.words, summarise(funnel.path)["verified"]) == (409, True, 1)
    assert viewer.ask("/verify", second | {"seen": told.field("seen")}).status == 303
    assert re.search(
        r"refuted bob .* verified ann .* \$500.00 · replaced It binds",
        viewer.ask(f"/verify?candidate={form['candidate']}").words,
    )
    assert "1 verdict that a later one replaced (1 verified), at a cost of $500.00" in viewer.ask("/funnel").words


def test_a_grant_that_is_sent_twice_is_one_answer_and_another_person_is_told(study, viewers):
    bench = study().run()
    ask_for_a_right(bench, "r1", trial_of(bench))
    viewer, form = viewers(bench.path), {"id": "r1", "by": "ann", "answer": "grant"}
    answers = [viewer.ask("/requests", form) for _ in range(2)]
    assert "was granted by ann" in viewer.ask(answers[1].headers["Location"]).words
    told = viewer.ask("/requests", form | {"by": "bob", "answer": "deny"})
    assert (told.status, "is granted by ann, so it can't be denied" in told.words) == (409, True)
    assert [record["decision"] for record in records(bench)] == ["grant"]


@pytest.mark.parametrize("seconds", [200, -1])
def test_a_request_of_a_held_out_trial_shows_nothing_of_its_item(study, viewers, seconds):
    bench = study(items=sums(20), dataset={"holdout": 0.5}).run()
    design = Design.load(bench.path)
    ask_for_a_right(bench, "open", trial_of(bench, item=design.items[0].id), seconds)
    ask_for_a_right(bench, "held", trial_of(bench, item=next(i.id for i in design.all_items if i.held_out)), seconds)
    text = viewers(bench.path).ask("/requests").text
    assert ["reason open" in text, "reason held" in text, "to-held" in text] == [True, False, False]
