"""The structured ask within fleets, and under prompt version 1."""

import pytest

from fleetable.core.folder import Folder
from fleetable.core.prompts import using_prompts
from fleetable.fleets import attempts
from fleetable.judge.judge import Judge
from fleetable.study.spec import lock
from fleetable.study.spec.design import Design
from tests.support.server import call, in_order
from tests.support.studies import cli, replays, sums


def at_version_1(bench):
    design = Design.load(bench.path, prompts=1)
    lock.write(design, lock.current(design))
    return bench


def forum(study, *rulings):
    def script(seen):
        return (in_order(call("submit", summary="1"), "done") if seen.tools else in_order(*rulings))(seen)

    return study(script, items=sums(1), fleet={"kind": "forum", "n": 1, "reviews": 0})


@pytest.mark.parametrize(("second", "output"), [('{"verdict": "ACCEPT"}', "1"), ("Hard to say.", "")])
def test_an_agent_is_asked_once_more_and_no_verdict_accepts_nothing(study, second, output):
    bench = forum(study, "Interesting.", second).run()
    trial = bench.only()
    assert (trial["output"], trial["calls"], "flag:no_verdict" in trial["counts"]) == (output, 4, not output)
    assert replays(bench)


@pytest.mark.parametrize("ruling", ["VERDICT: REJECT\nTry again.", "Interesting."])
def test_version_1_asks_once_and_accepts_only_what_was_accepted(study, ruling):
    bench = at_version_1(forum(study, ruling)).run()
    assert (bench.only()["output"], bench.only()["calls"]) == ("", 3)
    assert replays(bench)


def test_a_journal_that_went_on_from_a_misread_verdict_still_replays(study, monkeypatch):
    async def never():
        return False

    with monkeypatch.context() as as_released:
        as_released.setattr(attempts, "_can_reread", never)
        bench = at_version_1(forum(study, "VERDICT: REJECT\nTry again.")).run()
    assert bench.only()["output"] == "1"
    assert replays(bench)


def test_a_judge_of_version_1_sends_what_it_always_sent_until_the_study_is_upgraded(study, servers):
    judge = servers(lambda seen: "VERDICT: PASS\nWell done." if "reasons" in seen.task else "")
    scorer = {"kind": "judge", "rubric": "Is it {{ id }}?", "model": judge.model(), "screen": True}
    bench = at_version_1(study(items=sums(1), scorers=[scorer])).run()
    screen, full = judge.requests
    assert (bench.only()["scores"], screen.body["max_tokens"], "{{ id }}" in full.task) == ({"judge": 1}, 16, True)
    cli("freeze", bench.path, "--upgrade")
    bench.run()
    assert "Is it q0?" in judge.requests[-1].task
    bench.write("labelled.csv", "id,input,output,label\nq7,Why?,So.,pass\n")
    cli("judge", "calibrate", bench.path / "labelled.csv", "--label", "label", "--judge", bench.path)
    assert "Is it q7?" in judge.requests[-1].task


@pytest.mark.parametrize(
    ("settings", "released_pin", "holds_in_version_2"),
    [
        ({}, "ce9f723768f59359ae714b26", True),
        ({"screen": True}, "e941f78bfd20d6f6cd2066be", True),
        ({"pairwise": True}, "26452cb3694e5e3ae76a4083", True),
        ({"rubric": "research"}, "730e720203f3c85398bad68c", True),
        ({"rubric": "Is it {{ category }}?"}, "5ed80b6b6a95f9e1025be8fb", False),
    ],
)
def test_an_old_calibration_holds_for_as_long_as_its_prompt_is_sent(
    tmp_path, settings, released_pin, holds_in_version_2
):
    judge = Judge.model_validate({"rubric": "Good?", "model": "openai/x"} | settings)
    with using_prompts(1):
        assert judge.pin(Folder(tmp_path)) == released_pin
    assert (judge.pin(Folder(tmp_path)) == released_pin) == holds_in_version_2
