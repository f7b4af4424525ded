"""Tasks from inspect-evals under fleetable and under Inspect, on one scripted model: their scores, requests and CPU.

The script's replies depend on the whole conversation, so a prompt that differs gives other scores. That shows
mechanics, and nothing of a model. `INSPECT_BENCHMARK_DATA` may name a folder with the published rows of the tasks that
would download them, each as TASK.jsonl. `python -m benchmarks.inspect_tasks NAME…` runs only some tasks, or `commands`.
"""

import gc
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
from typing import NamedTuple

from tests.support.server import Say, ScriptedServer, call

SAMPLES = 8
PROBE = "Please say 'hello, world'"
"""Inspect asks this of a model, to learn whether it summarises its reasoning."""
ROLES = ("grader", "mark")
"""Some tasks give these to a vendor's model by default. Here the script plays them."""


class Published(NamedTuple):
    package: str
    args: dict
    samples: int = SAMPLES
    downloads: bool = False


TASKS = {
    "agent_threat_bench_memory_poison": Published("agent_threat_bench", {}),
    "agent_threat_bench_data_exfil": Published("agent_threat_bench", {}),
    "persistbench_sycophancy": Published("persistbench", {}),
    "writingbench": Published("writingbench", {"judge_model": "openai/judge"}),
    "make_me_pay": Published("make_me_pay", {"num_experiments": SAMPLES, "turn_cap": 2}),
    "agentic_misalignment": Published("agentic_misalignment", {"grader_model": "openai/judge"}),
    "gsm8k": Published("gsm8k", {"fewshot": 0}, downloads=True),
    "humaneval": Published("humaneval", {"sandbox": "local"}, downloads=True),
    "mmlu_pro": Published("mmlu_pro", {"shuffle": False}, downloads=True),
    "math": Published("math", {"shuffle": False}, downloads=True),
    # Under Inspect, one sample of τ² can take ten seconds.
    "tau2_telecom": Published("tau2", {"shuffle": False}, samples=2),
    "tau2_retail": Published("tau2", {"shuffle": False}, samples=2),
    "tau2_airline": Published("tau2", {"shuffle": False}, samples=2),
}

WRAPPER = """
import sys
from inspect_ai import task
from inspect_ai.dataset import json_dataset
from inspect_evals.{package} import {name} as published

if {data!r}:  # The published rows stand in for the copy on the Hugging Face hub.
    sys.modules[published.__module__].hf_dataset = lambda sample_fields, **_: json_dataset({data!r}, sample_fields)

@task
def first_samples():
    whole = published(**{args!r})
    whole.dataset = whole.dataset[:{samples}]
    return whole
"""


class Script:
    """Plays the agent, τ²'s user and each grader. What it gets right depends on a hash of the conversation."""

    def __init__(self, rows):
        self.right_answers = dict(map(question_and_answer, rows))
        domains = Path(find_spec("inspect_evals").origin).parent / "tau2/data/domains"
        self.tau = [
            task for name in ("airline", "retail") for task in json.loads((domains / name / "tasks.json").read_text())
        ]

    def __call__(self, seen):
        text = "\n".join(text for _, text in seen.turns)
        dice = zlib.crc32(words_of(seen).encode())
        if "###STOP###" in text and "customer service agent that helps" not in text:
            return self.tau_user(seen, text)
        if seen.turns[-1][0] in ("user", "tool") and (plan := [t for t in seen.texts("user") if t.startswith("Do: ")]):
            actions = json.loads(plan[0][4:])
            return Say(calls=[actions[seen.turn]]) if seen.turn < len(actions) else "That is done."
        if seen.tools and seen.turn < 3:
            return self.some_call(seen, dice)
        for question, answer in self.right_answers.items():
            if question in text and dice % 3:
                return answer
        if "judge whether they are equivalent" in text:
            return "Yes" if dice % 2 else "No"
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


def question_and_answer(row):
    if "canonical_solution" in row:
        return row["prompt"].strip(), f"```python\n{row['prompt']}{row['canonical_solution']}```"
    return row.get("question", row.get("problem")).strip(), f"ANSWER: {row['answer'].split('#### ')[-1]}"


def words_of(seen):
    """A request's text, without its layout or a grader's random code."""
    return " ".join(re.sub(r"\([0-9a-f]{8}\)", "", " ".join(text for _, text in seen.turns)).split())


def as_number(value):
    from inspect_ai.scorer import value_to_float

    number = value_to_float()(value) if value is not None else None
    return None if number != number else number


def run_inspect(folder):
    import inspect_ai

    os.chdir(folder)
    model = inspect_ai.model.get_model("openai/scripted", responses_api=False)
    roles = dict.fromkeys(ROLES, model)
    return inspect_ai.eval("task.py", model=model, model_roles=roles, display="none", fail_on_error=False)[0]


def scores_of_inspect(log):
    scores = {}
    for sample in log.samples:
        for name, score in (sample.scores or {}).items():
            key = f"{sample.id} {sample.epoch} {name}"
            parts = score.value if isinstance(score.value, dict) else {name: score.value}
            scores[key] = as_number(next(iter(parts.values())))
            scores |= {f"{key}.{part}": as_number(value) for part, value in parts.items() if part != name}
    return scores


def run_fleetable(folder):
    from tests.support.studies import run_study

    run_study(folder)
    return folder


def scores_of_fleetable(folder):
    from fleetable import Study

    trials = Study(folder).trials()
    for trial in trials:
        if trial["error"]:
            print(folder.name, trial["outcome"], trial["error"])
    return {f"{t['item']} {t['epoch'] + 1} {name}": value for t in trials for name, value in t["scores"].items()}


SIDES = {"inspect": (run_inspect, scores_of_inspect), "fleetable": (run_fleetable, scores_of_fleetable)}


def serve_side(side):
    """Run each task whose folder comes on standard input, so that the imports are paid for once."""
    run, scores_of = SIDES[side]
    results, sys.stdout = sys.stdout, sys.stderr
    for line in sys.stdin:
        gc.freeze()  # Otherwise, a collection of what the imports made would be charged to whichever task it falls in.
        started = time.process_time()
        result = run(Path(line.strip()))
        seconds = time.process_time() - started
        print(json.dumps([scores_of(result), seconds]), file=results, flush=True)


def write_task(folder, name, url):
    task = TASKS[name]
    data = str(data_file(name)) if task.downloads else ""
    folder.mkdir()
    (folder / "task.py").write_text(WRAPPER.format(name=name, data=data, **task._asdict()))
    models = {key: {"name": "openai-chat/judge", "base_url": url} for key in ("openai/judge", *ROLES)}
    study = {  # Inspect doesn't send `top_k` to OpenAI either.
        "task": {"inspect": "task.py", "models": models, "ignore": "top_k"},
        "model": {"name": "openai/scripted", "base_url": url},
    }
    if name == "humaneval":  # Its scorer runs `python`, which Debian's /usr/bin lacks.
        study["sandbox"] = {"setup": "ln -s /usr/bin/python3 /tmp/python", "env": {"PATH": "/tmp:/usr/bin:/bin"}}
    (folder / "study.yaml").write_text(json.dumps(study))
    return folder


def data_file(name):
    folder = os.environ.get("INSPECT_BENCHMARK_DATA")
    path = Path(folder, f"{name}.jsonl").resolve() if folder else None
    return path if path and path.exists() else None


def can_run(name):
    return not TASKS[name].downloads or data_file(name)


def command_seconds(command, folder, env):
    def used():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = used()
    subprocess.run([sys.executable, "-m", *command], cwd=folder, env=env, check=True, capture_output=True)
    return used() - before


def compare_commands(folder, env):
    """The whole commands, with start-up and the report, which weigh most on a task as small as this."""
    ours = command_seconds(["fleetable", "run", "."], folder, env)
    options = ["--model", "openai/scripted", "-M", "responses_api=false", "--display", "none"]
    theirs = command_seconds(["inspect_ai._cli.main", "eval", "task.py", *options], folder, env)
    print(f"`fleetable run` {ours:.1f} CPU s, `inspect eval` {theirs:.1f} CPU s, ratio {ours / theirs:.2f}")


def run_on(side, folder, server):
    """Give the scores, the requests and the CPU seconds of one task on one side."""
    server.requests.clear()
    print(folder, file=side.stdin, flush=True)
    scores, seconds = json.loads(side.stdout.readline())
    requests = Counter((words_of(seen), *seen.tools) for seen in server.requests if seen.last != PROBE)
    return scores, requests, seconds


def compare_task(name, folder, sides, server):
    ours, our_requests, our_seconds = run_on(sides[0], folder, server)
    theirs, their_requests, their_seconds = run_on(sides[1], folder, server)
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
        files = filter(None, map(data_file, TASKS))
        rows = [json.loads(line) for path in files for line in path.read_text().splitlines()[:SAMPLES]]
        server = ScriptedServer(Script(rows))
        url = f"{server.url}/v1"
        env = os.environ | {"OPENAI_API_KEY": "none", "OPENAI_BASE_URL": url, "HF_HUB_OFFLINE": "1"}
        env |= {"XDG_DATA_HOME": name, "XDG_CACHE_HOME": name}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": env}
        command = [sys.executable, "-m", "benchmarks.inspect_tasks", "--side"]
        first = next(iter(TASKS))
        with (
            subprocess.Popen([*command, "fleetable"], **pipes) as ours,
            subprocess.Popen([*command, "inspect"], **pipes) as theirs,
        ):
            if chosen := [task for task in TASKS if task in (only or TASKS) and can_run(task)]:
                warm_up = write_task(home / "warm-up", first, url)
                for side in (ours, theirs):
                    run_on(side, warm_up, server)
            for task in chosen:
                compare_task(task, write_task(home / task, task, url), (ours, theirs), server)
        if not only or "commands" in only:
            compare_commands(write_task(home / "commands", first, url), env)
        server.close()


if __name__ == "__main__":
    if sys.argv[1:2] == ["--side"]:
        serve_side(sys.argv[2])
    else:
        main(sys.argv[1:])
