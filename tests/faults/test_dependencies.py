"""Each dependency says whose fault its failure was."""

import asyncio
import os
import pickle
import time

import pytest

from fleetable import Stopped, Unavailable
from fleetable.sandbox.files import copy_into, describe_changes
from fleetable.scoring.runner_output import ran_no_test
from tests.support.commands import command
from tests.support.faults.checks import running_services
from tests.support.faults.schedules import Fault, Run, Schedule
from tests.support.faults.services import TOO_LONG
from tests.support.faults.studies import write_study
from tests.support.server import Say, call, error, in_order
from tests.support.studies import add, need, sums

HOST = {"kind": "none"}
TOOLS = '''
import pathlib, time, fleetable

cart = []

def _fail():
    faults = pathlib.Path(__file__).with_name("faults")
    left = faults.read_text().split()
    faults.write_text(" ".join(left[1:]))
    if left:
        time.sleep(0.3)
        raise fleetable.Unavailable("the shop is down", lasting=left[0] == "lasting", had_no_effect=left[0] == "busy")

@fleetable.tool(read_only=True)
def price() -> str:
    """Give the price."""
    _fail()
    return "1"

def buy() -> str:
    """Put one in the cart."""
    _fail()
    cart.append("one")
    return "1"

def in_cart(trial):
    return len(cart)
'''


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    with running_services(tmp_path_factory.mktemp("services")) as running:
        yield running


def equal_arms(services, path, tool):
    schedule = Schedule(0, "solo", tool, False, "regex", 4, {"control": [1] * 4, "x": [1] * 4}, ())
    return write_study(schedule, services, path), lambda *faults: services.during(schedule, Run(faults))


@pytest.mark.parametrize(("tool", "kind"), [("mcp", "503"), ("mcp", "500"), ("search", "500")])
def test_an_outage_under_one_of_two_equal_arms_loses_its_trials_and_a_retry_mends_them(services, tmp_path, tool, kind):
    bench, during = equal_arms(services, tmp_path, tool)
    with during(Fault(tool, kind, arm="x")):
        arm = bench.run().compare().arms["x"]
    assert (arm.blame["stack"], arm.scored, arm.vs_control.verdict) == (4, 0, "inconclusive")
    assert bench.run(retry=True).compare().arms["x"].mean == 1


@pytest.mark.parametrize(("tool", "kind"), [("mcp", "401"), ("disk", "full")])
def test_a_wrong_key_or_a_full_disk_stops_the_run_and_loses_nothing(services, tmp_path, tool, kind):
    bench, during = equal_arms(services, tmp_path, tool)
    with during(Fault(tool, kind, after=5)):
        assert "the same command goes on" in command("run", bench.path, status=3)
    assert [(arm.mean, arm.scored) for arm in bench.run().compare().arms.values()] == [(1, 4), (1, 4)]


def test_a_command_cannot_stop_a_run_by_saying_that_the_disk_is_full(study):
    script = in_order(call("bash", command="echo data > /dev/full"), "1")
    bench = study(script, items=sums(1), tools=["bash"], sandbox=HOST | {"file_mb": 1}).run()
    assert "No space left" in bench.results()[0]


def shop(study, tool, faults, **settings):
    script = lambda seen: seen.last if seen.turn else call(tool)  # noqa: E731
    bench = study(script, items=sums(1), tools=[f"tools.py:{tool}"], **settings)
    return bench.write("tools.py", TOOLS).write("faults", faults)


@pytest.mark.parametrize(("tool", "fault"), [("price", "down"), ("buy", "busy")])
def test_a_tool_is_tried_again_where_that_is_safe_and_off_the_agents_clock(study, tool, fault):
    bench = shop(study, tool, f"{fault} {fault}")
    started = time.monotonic()
    trial = bench.run().only()
    assert (trial["scores"], bench.results()) == ({"numeric": 1}, ["1"])
    assert trial["seconds"] <= time.monotonic() - started - 0.6


def test_a_tool_with_effects_is_not_tried_again_until_a_person_asks(study, server):
    bench = shop(study, "buy", "down").run()
    assert (bench.only()["outcome"], bench.only()["error"]) == ("unavailable", "the shop is down")
    assert (bench.run(retry=True).only()["scores"], server.count) == ({"numeric": 1}, 2)


def test_a_lasting_fault_stops_the_run_and_the_agent_never_hears_of_it(study, server):
    bench = shop(study, "buy", "lasting")
    with pytest.raises(Stopped, match="the shop is down"):
        bench.run()
    assert (bench.run().results(), bench.compare().arms["control"].flags, server.count) == (["1"], {}, 2)


@pytest.mark.parametrize("stopped_by", ["the agent", "a judge"])
def test_a_trial_that_resumes_without_its_tools_memory_is_a_threat_until_a_retry(study, server, stopped_by):
    def script(seen):
        is_judge = "VERDICT" in seen.task
        if is_down and (is_judge if stopped_by == "a judge" else seen.turn):
            return error(401)
        return "VERDICT: PASS" if is_judge else in_order(call("buy"), "1")(seen)

    judge = {"kind": "judge", "rubric": "It is right.", "model": server.model()}
    bench = shop(study, "buy", "", scorers=[judge, "tools.py:in_cart"], arms={"x": {"system": "x"}})
    bench.set(limits={"concurrency": 1})
    server.script, is_down = script, True
    with pytest.raises(Stopped):
        bench.run()
    is_down = False
    assert bench.run().compare().arms["control"].flags == {"memory_lost": 1}
    assert "--allow disturbed" in command("gate", bench.path, "x", "--margin", 0.9, status=1)
    (trial,) = bench.run(retry=True).trials("control")
    assert (trial["scores"]["in_cart"], bench.compare().arms["x"].vs_control.threats_to_verdict) == (1, [])


def test_unavailable_travels_between_processes():
    copy = pickle.loads(pickle.dumps(Unavailable("down", lasting=True)))
    assert (type(copy), copy.detail, copy.lasting, copy.outcome) == (Unavailable, "down", True, "unavailable")


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        (lambda: error(400, TOO_LONG), "rejected"),
        (lambda: error(400, "maximum context length is 8192 tokens and your request has 9 input tokens"), "rejected"),
        (lambda: error(400, TOO_LONG.replace("(9 in", "(7000 in")), "context_overflow"),
        (lambda: Say(output=0), "bad_reply"),
        (lambda: Say(output=1), "completed"),
    ],
)
def test_a_reply_that_the_model_had_no_part_in_is_not_scored(study, reply, outcome):
    assert study(lambda seen: reply(), items=sums(1)).run().only()["outcome"] == outcome


def test_a_daily_limit_stops_the_run_at_once_and_loses_nothing(study, server):
    bench = study(lambda seen: error(429, "Rate limit reached on requests per day (RPD)"), items=sums(1))
    assert "quota" in command("run", bench.path, status=3)
    server.script = add
    assert (bench.run().only()["outcome"], server.count) == ("completed", 2)


def test_an_outside_agents_waits_are_not_its_time(study, server):
    need("bwrap")
    need("curl")
    ask = 'curl -s -H "x-api-key: $OPENAI_API_KEY" -d \'{"messages": [{"role": "user", "content": "0+1"}]}\''
    fleet = {"kind": "command", "command": f"{ask} $OPENAI_BASE_URL/chat/completions", "answer": "reply"}
    script = lambda seen: error(429, headers={"Retry-After": "1"}) if server.count <= 4 else "1"  # noqa: E731
    trial = study(script, items=sums(1), fleet=fleet, limits={"trial_seconds": 4}).run().only()
    assert (trial["outcome"], trial["scores"], server.count) == ("completed", {"numeric": 1}, 5)


def test_an_outside_agent_that_overruns_keeps_what_it_printed(study):
    need("bwrap")
    fleet = {"kind": "command", "command": "echo 1; sleep 600", "seconds": 2}
    trial = study(lambda seen: asyncio.sleep(0), items=sums(1), fleet=fleet).run().only()
    assert (trial["outcome"], trial["output"]) == ("time_limit", "1")


def scored_by(study, commands, **scorer):
    items = [item | {"tests": text} for item, text in zip(sums(len(commands)), commands, strict=True)]
    scorers = [{"kind": "command", "run": "{{ tests }}", **scorer}]
    return study(items=items, scorers=scorers, sandbox=HOST | {"env": {"PATH": "/usr/bin:/bin"}}).run()


def test_hidden_tests_that_could_not_run_give_no_score_and_those_that_ran_nothing_do_not_pass(study):
    scores = {
        "bats test.bats": None,
        "python3 -S -m nose": None,
        "./solve.sh": 0,
        "echo 'bash: python3: command not found'; exit 127": 0,
        "printf 'Ran 0 tests in 0.000s\\n\\nOK\\n'": 0,
        "printf 'Ran 2 tests in 0.000s\\n\\nOK\\n'": 1,
    }
    trials = scored_by(study, list(scores)).trials()
    assert [trial["scores"]["command"] for trial in trials] == list(scores.values())
    assert "has no `bats`" in trials[0]["reasons"]["command"]


@pytest.mark.parametrize(
    ("script", "named"),
    [("python3 -c 'import no_such_library; print(N)'", "no_such_library"), ("echo N; sh /no/check.sh", "check.sh")],
)
def test_a_file_or_a_library_that_all_hidden_tests_lack_is_named(study, script, named):
    bench = scored_by(study, [f"echo test {n}; {script}" for n in "abc"])
    (warning,) = [notice.text for notice in bench.compare().notices if notice.code == "scorer_suspect"]
    assert named in warning


@pytest.mark.parametrize(
    ("output", "is_empty"),
    [
        ("Ran 0 tests in 0.000s\n\nOK", True),
        ("Ran 3 tests in 0.001s\n\nOK (skipped=3)", True),
        ("Ran 3 tests in 0.001s\n\nOK (skipped=2)", False),
        ("Ran 0 tests in 0.000s\n\nOK\nRan 1 test in 0.000s\n\nOK", False),
        ("===== 2 skipped, 1 warning in 0.01s =====", True),
        ("2 skipped in 0.01s", True),
        ("1 passed, 2 skipped in 0.01s", False),
        ("?   \tshop\t[no test files]", True),
        ("?   \tshop\t[no test files]\nok  \tshop/cart\t0.002s", False),
        ("test result: ok. 4 passed; 0 failed\ntest result: ok. 0 passed; 0 failed", False),
        ("", False),
    ],
)
def test_a_runner_that_ran_no_test_is_recognised(output, is_empty):
    assert ran_no_test(output) == is_empty


def test_a_reward_is_any_number_or_an_object_with_one(study):
    rewards = {
        ("txt", ".5"): 0.5,
        ("txt", "1"): 1,
        ("json", '{"accuracy": 1.0}'): 1,
        ("json", '{"speed": 0, "reward": 0.25}'): 0.25,
        ("json", '{"speed": 0, "style": 1}'): None,
    }
    commands = [f"echo '{text}' > $(dirname $FLEETABLE_ANSWER)/reward.{suffix}" for suffix, text in rewards]
    trials = scored_by(study, commands, reward="/fleetable/reward.txt").trials()
    assert [trial["scores"]["command"] for trial in trials] == list(rewards.values())


def test_a_file_that_nobody_may_read_is_still_copied_for_scoring(tmp_path, monkeypatch):
    tmp_path.chmod(0o777)
    monkeypatch.chdir(tmp_path)
    user, here = os.geteuid(), tmp_path.relative_to(tmp_path)
    os.seteuid(user or 65534)  # root can read anything
    try:
        (here / "work").mkdir()
        (here / "work/secret").write_text("mine")
        (here / "work/secret").chmod(0)
        copy_into(here / "work", here / "copy")
        assert (here / "copy/secret").read_text() == "mine"
        assert "+mine" in describe_changes(None, here / "work", 1000)
    finally:
        os.seteuid(user)
