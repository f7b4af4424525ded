"""A few failures stop nothing, a broken set-up stops the run, and neither is taken for a decision."""

import json

import pytest

from fleetable import Stopped
from fleetable.apps.funnel.stages.script_output import interpret, read_output
from fleetable.apps.funnel.verification.verdicts import shortlist
from fleetable.core.outcomes import Ended
from fleetable.sandbox.process import ProcessResult
from tests.support.funnels import TOP, TRIAGE, agents, cards, stage
from tests.support.server import error
from tests.support.studies import need

BEST = {"name": "best", "kind": "rank", "prompt": "Compare.", "top": 2}
COUNTING = """
from pathlib import Path

def check(candidate):
    with Path(__file__).with_name("calls").open("a") as file:
        print(candidate["id"], file=file)
    assert candidate["n"] != 19 or not Path(__file__).with_name("broken").exists()
    return True
"""


@pytest.mark.parametrize(("work", "count", "calls"), [(TRIAGE, 200, 50), (TRIAGE, 5, 5), (BEST, 4, 12)])
def test_a_server_that_loses_every_call_stops_the_run_and_the_same_command_goes_on(funnel, server, work, count, calls):
    made = funnel([work], lambda _: error(400, "bad model"), count=count)
    with pytest.raises(Stopped, match="bad model"):
        made.run()
    assert (server.count, shortlist(made.path)) == (calls, [])
    server.script = agents
    assert not made.run()["warnings"]


def test_an_outage_in_the_middle_of_a_stage_stops_the_run(funnel, server):
    def script(seen):
        return agents(seen) if min(cards(seen.task).values()) < 10 else error(500)

    made = funnel([TRIAGE], script, count=70, limits={"retries": 0})
    with pytest.raises(Stopped, match="lost 60 calls in a row"):
        made.run()
    server.script = agents
    assert (stage(made.run(), "triage")["set_aside"], server.count) == (0, 130)


def test_agents_that_give_no_readable_answer_are_stopped_before_they_spend_the_budget(funnel, server):
    with pytest.raises(Stopped, match="holds no JSON"):
        funnel([TRIAGE], lambda _: "Gladly!", count=1000).run()
    assert server.count == 100


def test_a_candidate_that_the_server_refuses_costs_its_batch_nothing_and_says_nothing_of_recall(funnel, server):
    def script(seen):
        return error(400, "no sevens") if 7 in cards(seen.task).values() else agents(seen)

    made = funnel([TRIAGE | {"batch": 8}], script, count=8, planted=["c1", "c7"])
    found = made.run()
    assert (stage(found, "triage")["set_aside"], found["recall"]["planted"]["value"]) == (1, 1)
    server.script = agents
    assert made.run(retry=True)["recall"]["planted"]["found"] == 2


def test_a_candidate_that_no_judge_compared_is_not_ranked(funnel):
    def script(seen):
        return "?" if 3 in cards(seen.task).values() else agents(seen)

    made = funnel([BEST | {"top": 4}], script, count=4)
    assert (made.run()["shortlist"], made.why("c3")["status"]) == (3, "set_aside")
    found = made.set(stages=[BEST | {"budget": {"tokens": 0}}]).run()
    assert (found["shortlist"], stage(found, "best")["unfunded"]) == (0, 4)


def test_a_verifier_checks_each_candidate_once_and_a_crash_again_on_request(funnel):
    made = funnel([TOP | {"by": "n", "top": 2}], verify="v.py:check").write("v.py", COUNTING).write("broken", "")
    assert made.run()["inconclusive"] == 1
    (made.path / "broken").unlink()
    assert made.set(stages=[TOP | {"by": "n", "top": 3}]).run()["inconclusive"] == 1
    assert made.run(retry=True)["verified"] == 3
    assert sorted((made.path / "calls").read_text().split()) == ["c17", "c18", "c19", "c19"]


def test_a_function_that_raised_runs_again_on_request(funnel):
    made = funnel([{"name": "f", "kind": "filter", "code": "v.py:check"}]).write("v.py", COUNTING).write("broken", "")
    assert made.run(retry=True)["shortlist"] == len((made.path / "calls").read_text().split()) - 1 == 19
    (made.path / "broken").unlink()
    assert (made.run()["shortlist"], made.run(retry=True)["shortlist"], made.run()["shortlist"]) == (19, 20, 20)


def test_a_function_that_can_only_take_halves_gives_no_answers(funnel):
    made = funnel([{"name": "kin", "kind": "group", "code": "g.py:kin", "batch": "all"}], count=8)
    made.write("g.py", "def kin(all):\n    assert len(all) < 5, 'too many'\n    return [len(all)] * len(all)")
    assert (made.run()["shortlist"], made.why("c0")["reason"]) == (0, "AssertionError: too many")


def test_a_check_that_crashes_sends_the_work_back(funnel, server, caplog):
    need("bwrap")
    made = funnel([TRIAGE | {"batch": 2, "check": "grep -qv c1 || exit 7 # stages.py"}], count=2)
    made.run()
    assert [list(cards(seen.task)) for seen in server.requests] == [["c0", "c1"], ["c1"]]
    assert made.why("c1")["reason"].startswith("the check failed: exit status 7")
    assert "has no stages.py. Add it to `files`" in caplog.text


@pytest.mark.parametrize(
    ("said", "verified"),
    [
        ("verified", True),
        ({"verdict": "Verified"}, True),
        ("False", False),
        ("refuted", False),
        ({"verdict": "refuted"}, False),
        ({"verified": "no"}, False),
        ("inconclusive", None),
        ({"verified": None}, None),
    ],
)
def test_a_verifier_s_word_means_the_same_returned_or_printed(said, verified):
    printed = ProcessResult(0, f"checking\n{said if isinstance(said, str) else json.dumps(said)}\n\0".encode())
    for answer in (interpret(said, "verify"), *read_output(printed, "verify", None)):
        assert (None if answer.error else answer.keep) is verified


@pytest.mark.parametrize("errors", ['  File "<string>", line 1\nSyntaxError', "Error\n    at f (/w/v.js:1:7)"])
def test_a_crash_that_exits_with_1_refutes_nothing(errors):
    with pytest.raises(Ended):
        read_output(ProcessResult(1, f"\0{errors}\n".encode()), "verify", None)
