import json

import pytest

from fleetable import InputError, Stopped, Study
from fleetable.study.io.show import show
from fleetable.study.spec.design import Design
from fleetable.study.spec.scaffold import scaffold
from tests.support.server import Say, call, error, in_order
from tests.support.studies import add, need, replays, sums


@pytest.fixture
def harness(study):
    need("bwrap")

    def make(source, script=None, fleet=None, **settings):
        settings = {"items": sums(1), "fleet": {"kind": "harness", **(fleet or {})}} | settings
        return study(script, **settings).write("harness.py", source)

    return make


def trace(bench):
    agents = show(Design.load(bench.path), "control", "q0", 0).agents
    return next(event.result for events in agents.values() for event in events if event.step.kind == "trace")


def test_a_harness_calls_the_model_and_tools_and_leaves_a_trace_of_its_functions(harness, server):
    source = """
        def run(task, env):
            print("not the answer")
            env.tool("write_file", path="sum.txt", content=solve(task, env))
            return env.tool("read_file", path="sum.txt")

        def solve(task, env):
            return env.ask(task, None, max_tokens=7)

        def unused():
            pass
    """
    bench = harness(source, tools=["read_file", "write_file"], system="Add.").run()
    trial = bench.only()
    assert (trial["output"], trial["calls"], trial["scores"]) == ("1", 1, {"numeric": 1})
    (seen,) = server.requests
    assert (seen.turns, seen.tools) == ([("system", "Add."), ("user", "0+1")], [])
    assert 7 in (seen.body.get("max_tokens"), seen.body.get("max_completion_tokens"))
    assert [message["role"] for message in trial["messages"]][2:] == ["assistant", *["assistant", "tool"] * 2]
    assert trace(bench)["functions"] == ["run", "solve"]
    assert trace(bench)["lines"][:4] == [
        "run('0+1', env)",
        "  solve('0+1', env)",
        "    env.ask('0+1')",
        "      gave '1'",
    ]
    assert replays(bench)


def test_its_tool_calls_pass_the_policy_and_it_sees_nothing_else(harness):
    source = """
        import os

        def run(task, env):
            try:
                env.tool("write_file", path="a", content="b")
            except env.ToolError as error:
                return f"{error} {os.listdir('.')} {os.path.exists(STUDY)}"
    """
    bench = harness("", tools=["write_file", "read_file"], policy="read-only", workspace="start")
    bench.write("start/seed.txt", "x").write("harness.py", source.replace("STUDY", repr(str(bench.path))))
    assert bench.run().only()["output"] == "There is no tool `write_file`. Did you mean `read_file`? [] False"
    assert trace(bench)["reached"] == "os.listdir '.'"


def test_it_can_hand_work_to_an_agent_and_go_on_when_that_runs_out_of_turns(harness):
    source = """
        def run(task, env):
            return env.agent(task, turns=2, tools=["note"]) or env.ask(task, schema={"type": "object"})["sum"]
    """
    script = lambda seen: call("note", key="k", text="t") if seen.tools == ["note"] else json.dumps({"sum": 1})  # noqa: E731
    trial = harness(source, script, tools=["note", "bash"]).run().only()
    assert (trial["outcome"], trial["output"], trial["calls"]) == ("completed", "1", 3)


@pytest.mark.parametrize(
    ("body", "outcome", "said"),
    [
        ("return 1 / 0", "harness_error", "crashed at line 2, in run (ZeroDivisionError)"),
        ("return None", "harness_error", "`run` returned NoneType"),
        ("return env.ask([task])", "harness_error", "Expected `str`, got `array`"),
        ("import os; os._exit(1)", "harness_error", "its process died"),
        ("while True: pass", "time_limit", "line 2, in run: it used 0.3 s of CPU time"),
        ("while True: env.ask(task)", "turn_limit", "no answer after 3 calls"),
        ("return env.ask('cut')", "truncated", ""),
    ],
)
def test_how_a_harness_ends_is_reported(harness, body, outcome, said):
    script = lambda seen: Say("1", stop="length" if seen.task == "cut" else "end")  # noqa: E731
    trial = harness(f"def run(task, env):\n    {body}\n", script, {"seconds": 0.3, "calls": 3}).run().only()
    assert trial["outcome"] == outcome
    assert said in (trial["error"] or "")


def test_a_stopped_harness_resumes_without_repeating_a_call_and_cannot_swallow_the_stop(harness, server):
    source = """
        import random

        def run(task, env):
            first = env.ask(f"{random.random()} {list({'a', 'b', 'c'})}")
            try:
                return first + env.ask("second")
            except BaseException:
                return "swallowed"
    """
    bench = harness(source, lambda seen: error(401) if seen.task == "second" else "1")
    with pytest.raises(Stopped):
        bench.run()
    server.script = in_order("2")
    assert (bench.run().only()["output"], server.count) == ("12", 3)


def test_a_broken_harness_is_refused_before_any_call(harness):
    with pytest.raises(InputError, match=r"harness.py:2: broken Python"):
        harness("\ndef run(:\n").run()
    with pytest.raises(InputError, match=r"def run\(task, env\)"):
        harness("def main(): pass", add).run()


def test_the_example_finds_the_second_hop_with_one_call(tmp_path, server):
    need("bwrap")
    server.script = lambda seen: seen.last
    scaffold(tmp_path, "harness", "openai/m", f"{server.url}/v1")
    arms = Study(tmp_path).run()["arms"]
    assert (arms["control"]["mean"], arms["two-hop"]["mean"], arms["two-hop"]["calls"]) == (0, 1, 16)
