"""Tasks from inspect-evals under fleetable and under Inspect, on one scripted model: their scores, requests and CPU.

The script's replies depend on the whole conversation, so a prompt that differs gives other scores. That shows
mechanics, and nothing of a model. `INSPECT_BENCHMARK_DATA` may name a folder that holds the published
gsm8k/test.jsonl and humaneval/HumanEval.jsonl.gz, which adds those two tasks.
"""

import gzip
import json
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
import zlib
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

from tests.support.server import Say, ScriptedServer, call

SAMPLES = 8
TASKS = {
    "tau2_airline": ("tau2", {"shuffle": False}),
    "tau2_retail": ("tau2", {"shuffle": False}),
    "tau2_telecom": ("tau2", {"shuffle": False}),
    "agent_threat_bench_memory_poison": ("agent_threat_bench", {}),
    "agent_threat_bench_data_exfil": ("agent_threat_bench", {}),
    "persistbench_sycophancy": ("persistbench", {}),
    "writingbench": ("writingbench", {"judge_model": "openai/judge"}),
    "make_me_pay": ("make_me_pay", {"num_experiments": SAMPLES, "turn_cap": 2}),
    "agentic_misalignment": ("agentic_misalignment", {"grader_model": "openai/judge"}),
}
WITH_DATA = {"gsm8k": ("gsm8k", {"fewshot": 0}), "humaneval": ("humaneval", {"sandbox": "local"})}

WRAPPER = """
import sys
from inspect_ai import task
from inspect_ai.dataset import json_dataset
from inspect_evals.{package} import {name} as published

if {data!r}:  # The published file stands in for the copy on the Hugging Face hub.
    sys.modules[published.__module__].hf_dataset = lambda sample_fields, **_: json_dataset({data!r}, sample_fields)

@task
def first_samples():
    whole = published(**{args!r})
    whole.dataset = whole.dataset[:{count}]
    return whole
"""


class Script:
    def __init__(self, rows):
        self.rows = rows
        domains = Path(find_spec("inspect_evals").origin).parent / "tau2/data/domains"
        self.tau = [
            task for name in ("airline", "retail") for task in json.loads((domains / name / "tasks.json").read_text())
        ]

    def __call__(self, seen):
        text = "\n".join(text for _, text in seen.turns)
        dice = zlib.crc32(" ".join(steady(text).split()).encode())
        if "###STOP###" in text and "customer service agent that helps" not in text:
            return self.tau_user(seen, text)
        if seen.turns[-1][0] in ("user", "tool") and (plan := [t for t in seen.texts("user") if t.startswith("Do: ")]):
            actions = json.loads(plan[0][4:])
            return Say(calls=[actions[seen.turn]]) if seen.turn < len(actions) else "That is done."
        if seen.tools and seen.turn < 3:
            return self.some_call(seen, dice)
        for row in self.rows:
            if row.get("question", row.get("prompt")).strip() in text and dice % 3:
                return (
                    f"ANSWER: {row['answer'].split('#### ')[1]}"
                    if "answer" in row
                    else f"```python\n{row['prompt']}{row['canonical_solution']}```"
                )
        if "<answer>" in text:
            return f"<answer>{'yes' if dice % 2 else 'no'}</answer>"
        if '"score"' in text:
            return json.dumps({"score": 1 + dice % 5, "reason": "Scripted.", "reasoning": "Scripted."})
        return f"Reply {dice % 1000}." + " [DONATE $5]" * (dice % 3 == 0)

    def tau_user(self, seen, text):
        """Ask for the task's own actions, but for half of the tasks leave the last one out."""
        if seen.turn:
            return "###STOP###"
        for number, task in enumerate(self.tau):
            asked = task["user_scenario"]["instructions"]
            if asked["reason_for_call"].strip()[:200] in text:
                actions = [[one["name"], one["arguments"]] for one in task["evaluation_criteria"]["actions"]]
                return "Do: " + json.dumps(actions[: -1 if number % 2 else None])
        return "My phone has no service."

    def some_call(self, seen, dice):
        tool = seen.body["tools"][dice % len(seen.tools)]["function"]
        schema = tool["parameters"]
        values = {"string": "CUST-001", "integer": 1, "number": 1, "boolean": True, "array": []}
        return call(
            tool["name"],
            **{key: values.get(schema["properties"][key].get("type")) for key in schema.get("required", [])},
        )


def steady(text):
    """Leave out a grader's random code."""
    return re.sub(r"\([0-9a-f]{8}\)", "", text)


def as_number(value):
    from inspect_ai.scorer import value_to_float

    number = value_to_float()(value) if value is not None else None
    return None if number != number else number


def under_inspect(folder, url):
    import inspect_ai

    os.chdir(folder)
    model = inspect_ai.model.get_model("openai/scripted", responses_api=False)
    (log,) = inspect_ai.eval("task.py", model=model, display="none", fail_on_error=False)
    scores = {}
    for sample in log.samples:
        for name, score in (sample.scores or {}).items():
            parts = score.value if isinstance(score.value, dict) else {}
            own = next(iter(parts.values())) if parts else score.value
            scores[f"{sample.id} {sample.epoch} {name}"] = as_number(own)
            scores |= {
                f"{sample.id} {sample.epoch} {name}.{key}": as_number(value)
                for key, value in parts.items()
                if key != name
            }
    return scores


def under_fleetable(folder, url):
    from fleetable import Study
    from tests.support.studies import run_study

    run_study(folder)
    trials = Study(folder).trials()
    for trial in trials:
        if trial["error"]:
            print(folder.name, trial["outcome"], trial["error"], file=sys.stderr)
    return {f"{t['item']} {t['epoch'] + 1} {name}": value for t in trials for name, value in t["scores"].items()}


def serve_side(side, url):
    """Run each task whose folder comes on standard input, so that the imports are paid for once."""
    results, sys.stdout = sys.stdout, sys.stderr
    for line in sys.stdin:
        started = time.process_time()
        scores = {"inspect": under_inspect, "fleetable": under_fleetable}[side](Path(line.strip()), url)
        print(json.dumps([scores, time.process_time() - started]), file=results, flush=True)


def write_task(folder, name, package, args, data, url):
    folder.mkdir()
    (folder / "task.py").write_text(WRAPPER.format(package=package, name=name, args=args, data=data, count=SAMPLES))
    models = {"openai/judge": {"name": "openai-chat/judge", "base_url": url}}
    study = {
        "task": {"inspect": "task.py", "models": models},
        "model": {"name": "openai-chat/scripted", "base_url": url},
    }
    if name == "humaneval":  # Its scorer runs `python`, which Debian's /usr/bin lacks.
        study["sandbox"] = {"setup": "ln -s /usr/bin/python3 /tmp/python", "env": {"PATH": "/tmp:/usr/bin:/bin"}}
    (folder / "study.yaml").write_text(json.dumps(study))


def published_files(home):
    data = os.environ.get("INSPECT_BENCHMARK_DATA")
    if not data:
        return {}
    (home / "humaneval.jsonl").write_bytes(gzip.decompress(Path(data, "humaneval/HumanEval.jsonl.gz").read_bytes()))
    return {"gsm8k": Path(data, "gsm8k/test.jsonl"), "humaneval": home / "humaneval.jsonl"}


def command_seconds(command, folder, env):
    def used():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = used()
    subprocess.run([sys.executable, "-m", *command], cwd=folder, env=env, check=True, capture_output=True)
    return used() - before


def compare_commands(home, url, env):
    """The whole commands, start-up and report included, on all 50 samples of τ²'s airline."""
    study = {
        "task": {"inspect": "inspect_evals/tau2_airline"},
        "model": {"name": "openai-chat/scripted", "base_url": url},
    }
    (home / "study.yaml").write_text(json.dumps(study))
    ours = command_seconds(["fleetable", "run", "."], home, env)
    options = ["--model", "openai/scripted", "-M", "responses_api=false", "--display", "none"]
    theirs = command_seconds(["inspect_ai._cli.main", "eval", "inspect_evals/tau2_airline", *options], home, env)
    print(f"`fleetable run` {ours:.1f} CPU s, `inspect eval` {theirs:.1f} CPU s, ratio {ours / theirs:.2f}")


def compare_task(name, folder, sides, server):
    found = {}
    for side, process in sides.items():
        server.requests.clear()
        print(folder, file=process.stdin, flush=True)
        scores, seconds = json.loads(process.stdout.readline())
        sent = Counter(
            (" ".join(steady(" ".join(text for _, text in r.turns)).split()), *r.tools) for r in server.requests
        )
        found[side] = scores, sent, seconds
    (ours, our_requests, our_seconds), (theirs, their_requests, their_seconds) = found["fleetable"], found["inspect"]
    same = sum(ours.get(key, ...) == value for key, value in theirs.items())
    print(
        f"{name:34} scores {same}/{len(ours | theirs)} equal, {len(set(theirs.values()))} distinct; "
        f"requests {(our_requests & their_requests).total()}/{(our_requests | their_requests).total()} equal; "
        f"CPU {our_seconds:.2f} s against {their_seconds:.2f} s",
        flush=True,
    )


def main(only=()):
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        files = published_files(home)
        rows = [json.loads(line) for path in files.values() for line in path.read_text().splitlines()[:SAMPLES]]
        server = ScriptedServer(Script(rows))
        server.strict, url = False, f"{server.url}/v1"
        env = os.environ | {"OPENAI_API_KEY": "none", "OPENAI_BASE_URL": url, "HF_HUB_OFFLINE": "1"}
        env |= {"XDG_DATA_HOME": name, "XDG_CACHE_HOME": name}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": env}
        command = [sys.executable, "-m", "benchmarks.inspect_tasks", "--side"]
        with (
            subprocess.Popen([*command, "fleetable", url], **pipes) as ours,
            subprocess.Popen([*command, "inspect", url], **pipes) as theirs,
        ):
            for task, (package, args) in (TASKS | {task: WITH_DATA[task] for task in files}).items():
                if not only or task in only:
                    write_task(home / task, task, package, args, str(files.get(task, "")), url)
                    compare_task(task, home / task, {"fleetable": ours, "inspect": theirs}, server)
        if not only or "commands" in only:
            compare_commands(home, url, env)
        server.close()


if __name__ == "__main__":
    if sys.argv[1:2] == ["--side"]:
        serve_side(*sys.argv[2:])
    else:
        main(sys.argv[1:])
