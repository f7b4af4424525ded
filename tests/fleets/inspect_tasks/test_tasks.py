"""Inspect's tasks as studies. Inspect itself is the oracle, on the same scripted server."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest

from fleetable.core.errors import InputError, Stopped
from fleetable.study.spec.design import Design
from tests.support.server import Say, call, error, in_order
from tests.support.studies import Bench, add, replays

inspect_ai = pytest.importorskip("inspect_ai")

TASKS = Path(__file__).with_name("tasks.py")


@pytest.fixture
def task_study(study):
    def make(name, script=None, *, task=None, dataset=None, **settings):
        bench: Bench = study(script, **settings)
        shutil.copy(TASKS, bench.path)
        del bench.settings["scorers"]
        return bench.set(task={"inspect": f"tasks.py@{name}", **(task or {})}, dataset=dataset)

    return make


def right_on_odd_sums(seen):
    return add(seen) if int(add(seen)) % 2 else "No idea, 2 maybe not"


def grade(seen):
    return right_on_odd_sums(seen) if "GRADE" not in seen.task else f"GRADE: {'I' if 'No idea' in seen.task else 'C'}"


def converse(seen):
    return "Go on." if seen.task.startswith("Reply to") else right_on_odd_sums(seen)


def write_the_sum(seen):
    command = f"echo $(( {seen.task[0]} * 2 + $(cat one.txt) + $(cat zero.txt) )) > sum.txt; echo out; echo err >&2"
    return "Done." if seen.turn else call("bash", command=command)


COUNTING = in_order(call("count", by=-1), call("count", by=1), "Hm.", call("count", by=1), call("submit", answer="2"))


def requests(server):
    seen = [(r.turns, r.body.get("tools"), r.body.get("tool_choice") == "required") for r in server.requests]
    server.requests.clear()
    texts = (json.dumps(entry, sort_keys=True).replace('"developer"', '"system"') for entry in seen)
    return sorted(re.sub(r"\([0-9a-f]{8}\)", "(a grader's random code)", text) for text in texts)


@pytest.mark.parametrize(
    ("name", "args", "script"),
    [
        ("plain", {}, right_on_odd_sums),
        ("options", {"seed": 3}, lambda seen: "ANSWER: " + seen.task.split(") 2")[0][-1]),
        ("graded", {}, grade),
        ("agent", {}, COUNTING),
        ("agent", {"message_limit": 6}, COUNTING),
        ("dialogue", {}, converse),
        ("shell", {}, write_the_sum),
    ],
)
def test_the_requests_and_scores_are_those_of_inspect_eval(task_study, server, monkeypatch, name, args, script):
    bench = task_study(name, script, task={"args": args})
    ours = {(trial["item"], trial["epoch"] + 1): next(iter(trial["scores"].values())) for trial in bench.run().trials()}
    our_requests = requests(server)

    monkeypatch.chdir(bench.path)
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    for variable in ("XDG_DATA_HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(variable, str(bench.path / "inspect"))
    monkeypatch.setattr("inspect_ai.hooks._startup._registry_hooks_loaded", True)  # It imports all of inspect-evals.
    monkeypatch.setattr("inspect_ai._util.entrypoints._inspect_ai_eps_loaded_all", True)
    model = inspect_ai.model.get_model("openai/scripted", base_url=f"{server.url}/v1", api_key="-", responses_api=False)
    (log,) = inspect_ai.eval(f"tasks.py@{name}", model=model, task_args=args, display="none")
    theirs = {}
    for sample in log.samples:
        value = next(iter(sample.scores.values())).value
        theirs[str(sample.id), sample.epoch] = inspect_ai.scorer.value_to_float()(
            value["reached"] if isinstance(value, dict) else value
        )

    assert ours == theirs
    assert set(ours.values()) == {0, 1}
    assert our_requests == requests(server)
    assert replays(bench)


def test_arms_vary_the_model_the_system_prompt_and_the_arguments(task_study, server):
    arms = {
        "other": {"model": {"name": "openai/other"}},
        "told": {"system": "Be brief."},
        "worded": {"task": {"args": {"template": "{prompt}, please"}}},
    }
    vary = ["model.name", "system", "task.args.template"]
    bench = task_study("plain", add, arms=arms, vary=vary, task={"args": {"count": 1}}).run()
    assert sorted((seen.body["model"], seen.system, seen.task) for seen in server.requests) == [
        ("other", "Add.", "0+1"),
        ("scripted", "Add.", "0+1"),
        ("scripted", "Add.", "0+1, please"),
        ("scripted", "Be brief.\n\nAdd.", "0+1"),
    ]
    assert bench.compare()["metric"] == "match"
    assert bench.trials("told")[0]["scores"] == {"match": 1, "includes": 1}
    bench.run()
    assert server.count == 4


def test_a_context_policy_shortens_what_the_tasks_agent_sees(task_study, server):
    script = lambda seen: call("submit", answer="") if seen.last == "6" else call("count", by=1)  # noqa: E731
    context = {"kind": "window", "keep_recent": 1, "threshold": 100}
    trial = task_study("agent", script, task={"args": {"count_samples": 1}}, context=context).run().only()
    assert trial["scores"] == {"counter": 1, "counter.reached": 1, "counter.total": 6}
    assert max(len(seen.texts("tool")) for seen in server.requests) < 6


def test_the_tasks_sampling_applies_where_the_study_sets_none(task_study, server):
    args = {"count": 1, "temperature": 0.5, "top_p": 0.9, "max_tokens": 77, "stop_seqs": ["END"], "top_k": 3}
    task_study("plain", add, model={"temperature": 0}, task={"args": args, "ignore": ["top_k", "top_p"]}).run()
    body = server.requests[0].body
    assert (body["temperature"], body["stop"], body.get("top_p")) == (0, ["END"], None)
    assert 77 in (body.get("max_tokens"), body.get("max_completion_tokens"))


@pytest.mark.parametrize(
    ("protocol", "key", "value"),
    [
        ("chat", "tool_choice", "required"),
        ("responses", "tool_choice", "required"),
        ("messages", "tool_choice", {"type": "any"}),
        ("gemini", "toolConfig", {"functionCallingConfig": {"mode": "ANY"}}),
    ],
)
def test_a_forced_call_is_asked_for_in_each_protocol(task_study, server, protocol, key, value):
    trial = task_study("forced", lambda seen: call("count", by=1), protocol=protocol).run().only()
    assert (server.requests[0].body[key], trial["scores"]["counter"]) == (value, 1)


def test_a_grader_and_a_user_keep_their_model_and_get_nothing_of_the_arm(task_study, server):
    arm = {"model": {"name": "openai/other"}, "system": "Be brief."}
    for name, script in (("graded", grade), ("dialogue", converse)):
        task_study(name, script, arms={"other": arm}, vary=["model.name", "system"], dataset={"limit": 1}).run()
    others = [seen for seen in server.requests if "GRADE" in seen.task or seen.task.startswith("Reply to")]
    assert [(seen.body["model"], seen.system) for seen in others] == [("scripted", "")] * 6


def test_a_model_that_the_task_names_is_under_the_budget_and_its_cost_stands_apart(task_study, servers):
    grader = servers(lambda seen: Say("GRADE: C", prompt=5000))
    models = {"together/judge": grader.model(max_tokens=10)}
    task = {"args": {"grader": "together/judge"}, "models": models}
    limits = {"tokens": 8000, "concurrency": 1}
    bench = task_study("graded", add, task=task, model={"max_tokens": 10}, limits=limits)
    with pytest.raises(Stopped):
        bench.run()
    assert 0 < grader.count < 4
    trials = bench.set(limits={}).run().trials()
    assert grader.count == 4
    assert all(trial["tokens"]["input"] < 100 and trial["scores"] == {"model_graded_qa": 1} for trial in trials)


def test_a_failure_that_the_solver_swallows_loses_the_trial_and_a_retry_pays_for_nothing_twice(task_study, server):
    script = lambda seen: error(422) if seen.task.startswith("Reply to") else add(seen)  # noqa: E731
    bench = task_study("dialogue", script, dataset={"limit": 1}).run()
    assert (bench.only()["outcome"], bench.only()["scores"]) == ("rejected", {"match": None})
    server.script, before = converse, server.count
    assert bench.run(retry=True).only()["outcome"] == "completed"
    assert server.count - before == 3


def test_a_grader_is_asked_the_same_when_its_trial_resumes(task_study, server):
    bench = task_study("graded", lambda seen: error(422) if "GRADE" in seen.task else "1", dataset={"limit": 1}).run()
    assert bench.only()["outcome"] == "rejected"
    server.script = grade
    assert bench.run(retry=True).only()["scores"] == {"model_graded_qa": 1}
    assert [seen.task for seen in server.requests[1:]] == [server.requests[1].task] * 2


def test_concurrent_calls_of_one_sample_replay(task_study, server):
    assert replays(task_study("voting", add).run())
    assert server.count == 6


def test_a_tool_that_answers_otherwise_on_resume_never_gives_a_score(task_study, server, monkeypatch):
    script = lambda seen: error(422) if seen.turn == 2 else call("count", by=1)  # noqa: E731
    bench = task_study("agent", script, task={"args": {"count_samples": 1}}).run()
    monkeypatch.setenv("COUNTER_UNIT", " apples")
    server.script = COUNTING
    trial = bench.run(retry=True).only()
    assert (trial["outcome"], trial["scores"]["counter"]) == ("harness_error", None)
    assert bench.run(retry=True).only()["outcome"] == "completed"
    assert bench.results()[1] == "1 apples"


@pytest.mark.parametrize(("limits", "outcome"), [({"turns": 2}, "turn_limit"), ({"trial_tokens": 900}, "token_limit")])
def test_the_studys_limits_end_the_solver_and_its_work_is_scored(task_study, limits, outcome):
    bench = task_study("agent", lambda seen: call("count", by=1), task={"args": {"count_samples": 1}}, limits=limits)
    trial = bench.run().only()
    assert (trial["outcome"], trial["scores"]["counter"]) == (outcome, 1)


def test_a_fleet_answers_in_the_solvers_place(task_study, server):
    arms = {"three": {"fleet": {"kind": "parallel", "n": 3}}}
    script = lambda seen: "ANSWER: " + seen.task.split(") " + seen.task.split("Which is ")[1][0])[0][-1]  # noqa: E731
    bench = task_study("options", script, arms=arms, vary=["fleet"], epochs=1).run()
    assert [(trial["calls"], trial["scores"]) for trial in bench.trials("three")] == [(3, {"choice": 1})] * 4


def test_with_no_solver_the_arms_own_agent_works(task_study, server):
    trial = task_study("plain", add, task={"solver": "none", "args": {"count": 1}}, tools=["note"]).run().only()
    assert (server.requests[0].system, server.requests[0].tools, trial["scores"]["match"]) == ("", ["note"], 1)


def test_inspects_own_sandbox_can_be_used(task_study):
    trials = task_study("shell", write_the_sum, task={"sandbox": "own"}).run().trials()
    assert [trial["scores"]["file_holds_target"] for trial in trials] == [1, 0]


def test_options_that_are_shuffled_with_no_seed_are_the_same_at_each_load(task_study):
    bench = task_study("options")
    first, second = ([item.digest for item in Design.load(bench.path).items] for _ in range(2))
    assert first == second


def test_a_scorer_that_fails_or_gives_a_word_gives_no_score(task_study):
    trials = task_study("badly_scored", add).run().trials()
    assert [trial["scores"] for trial in trials] == [{"broken": None, "match": 1}] * 2


def test_an_inspect_that_has_moved_its_names_is_refused_with_the_version_to_install(task_study, monkeypatch):
    monkeypatch.delitem(sys.modules, "fleetable.fleets.inspect_tasks.sample", raising=False)
    monkeypatch.delattr("inspect_ai._eval.task.run.resolve_plan")
    with pytest.raises(InputError, match=f"resolve_plan.*inspect-ai=={inspect_ai.__version__}"):
        task_study("plain").run()


def test_inspects_telemetry_hook_is_never_loaded(task_study, monkeypatch):
    monkeypatch.setenv("INSPECT_TELEMETRY", "no_such_module.send")  # Loading it would fail.
    assert task_study("graded", grade, dataset={"limit": 1}).run().only()["outcome"] == "completed"


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("absent", {}, "absent"),
        ("costly", {}, "cost_limit"),
        ("graded", {"task": {"args": {"grade": "x"}}}, "takes no `grade`.*grader"),
        ("graded", {"task": {"args": {"grader": "together/judge"}}}, "together/judge.*task.models"),
        ("plain", {"task": {"args": {"logprobs": True}}}, "logprobs.*task.ignore"),
        ("plain", {"tools": ["note"]}, "`tools` would not reach"),
        ("plain", {"followups": ["Sure?"]}, "followups"),
        ("plain", {"dataset": {"path": "items.jsonl"}}, "its own samples"),
        ("plain", {"vary": ["task.args"], "arms": {"few": {"task": {"args": {"count": 2}}}}}, "no sample"),
        ("agent", {"fleet": {"kind": "parallel", "n": 2}}, "gives its model tools.*task.solver: none"),
    ],
)
def test_what_cannot_work_is_refused_by_name(task_study, name, settings, message):
    with pytest.raises(InputError, match=message):
        task_study(name, **settings).run()
