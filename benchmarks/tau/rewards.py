"""`python -m benchmarks.tau.rewards [--kill]`: all 200 recorded rewards, from τ-bench's own tools."""

import signal
import sys
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.tau.recording import RUNS, TASKS, airline_study, completion, epoch_of, recorded_user, said_by
from fleetable import Study
from fleetable.journal.records import unfinished
from fleetable.study.spec.design import Design
from fleetable.study.spec.reading import reading
from tests.support.server import ScriptedServer, error

CONCURRENCY = 8
KILL_AT = (400, 800, 1200, 1600, 2000)
"""The run gets SIGKILL at each of these calls of the agent's."""


def comparable(messages):
    """All that a model reads of a prompt, but for the space around each text."""
    return tuple(
        ((message.get("content") or "").strip(), message["role"], message.get("tool_call_id"), *_calls(message))
        for message in messages
    )


def _calls(message):
    for call in message.get("tool_calls") or ():
        yield call["id"], call["function"]["name"], call["function"]["arguments"]


class RecordedAgent:
    """It answers only a prompt that GPT-4o was sent. So any result that differs from the recorded one loses a trial."""

    def __init__(self, kill_at):
        self.replies = {}
        for (_, epoch), run in RUNS.items():
            messages = comparable(run["traj"])
            for position, message in enumerate(run["traj"]):
                if message["role"] == "assistant":
                    self.replies[epoch, messages[:position]] = message
        self.kill_at = kill_at
        self.calls = 0
        self.process = None

    def __call__(self, seen):
        self.calls += 1
        if self.calls in self.kill_at:
            self.process.kill()
        reply = self.replies.get((epoch_of(seen), comparable(seen.body["messages"])))
        if reply is None:
            return error(400, f"GPT-4o was never sent this prompt, which ends: {seen.last[:300]}")
        return completion(reply, {"prompt_tokens": seen.size // 4, "completion_tokens": 1})


def run_to_the_end(bench, agent):
    while True:
        agent.process = bench.start()
        errors = agent.process.communicate()[1]
        if agent.process.returncode != -signal.SIGKILL:
            print(errors, file=sys.stderr)
            return
        with reading(Design.load(bench.path)) as connection:
            print(f"killed at call {agent.calls}, with {len(unfinished(connection))} trials under way", flush=True)


def measure(kill_at):
    agent = RecordedAgent(kill_at)
    agents, users = ScriptedServer(agent, keep=False), ScriptedServer(recorded_user, keep=False)
    with tempfile.TemporaryDirectory() as folder:
        bench = airline_study(
            folder,
            agents.model(),
            users.model(),
            [{"task_id": task} for task in TASKS],
            concurrency=CONCURRENCY,
            environment="airline.py:Airline",
            scorers=[{"kind": "airline.py:reward", "name": "reward", "range": [0, 1]}],
        ).write("airline.py", Path(__file__).with_name("airline.py").read_text())
        run_to_the_end(bench, agent)
        study = Study(bench.path)
        trials = study.trials()
        differing = [t for t in trials if t["scores"].get("reward") != RUNS[int(t["item"]), t["epoch"]]["reward"]]
        print(f"{len(trials) - len(differing)} of {len(RUNS)} rewards are the recorded ones")
        assert not differing, [(trial["item"], trial["epoch"], trial["error"]) for trial in differing]
        control = study.compare(k=[1, 2, 3, 4])["arms"]["control"]

    print(dict(Counter(trial["outcome"] for trial in trials)))
    print(", ".join(f"pass^{k} {control['repeats'][f'pass^{k}']['mean']:.3f}" for k in (1, 2, 3, 4)))
    recorded = sum(len(said_by(role, run)) for run in RUNS.values() for role in ("assistant", "user"))
    journalled = sum(trial["calls"] for trial in trials)
    print(f"model calls: {recorded} recorded, {journalled} in the journal, {agents.count + users.count} served")


if __name__ == "__main__":
    measure(KILL_AT if "--kill" in sys.argv else ())
