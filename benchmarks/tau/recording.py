"""The recorded conversations, and the study that both benchmarks run on them."""

import json
from pathlib import Path

import tau_bench
from tau_bench.envs.airline.wiki import WIKI

from fleetable.models.settings import ModelSettings
from tests.support.studies import Bench

EPOCHS = 4
TURNS = 30
_FILE = Path(tau_bench.__file__).parents[1] / "historical_trajectories/gpt-4o-airline.json"
RUNS = {(run["task_id"], run["trial"]): run for run in json.loads(_FILE.read_text())}
"""Each recorded run, by its task and its epoch."""
TASKS = sorted({task for task, _ in RUNS})
_EPOCH_OF_SEED = {ModelSettings(name="openai/m", seed=0).for_epoch(epoch).seed: epoch for epoch in range(EPOCHS)}


def said_by(role, run):
    return [message for message in run["traj"] if message["role"] == role]


def epoch_of(seen):
    return _EPOCH_OF_SEED[seen.body["seed"]]


def run_of_user(seen):
    """The simulated user's prompt is only the task's number, since its words are recorded."""
    return RUNS[int(seen.system), epoch_of(seen)]


def recorded_user(seen):
    return said_by("user", run_of_user(seen))[seen.turn]["content"]


def completion(message, usage):
    """A reply that keeps the recorded ids of its calls, of which some occur twice in a conversation."""
    reason = "tool_calls" if message.get("tool_calls") else "stop"
    return {"model": "recorded", "choices": [{"message": message, "finish_reason": reason}], "usage": usage}


def airline_study(folder, model, user_model, items, *, concurrency, **settings):
    user = {"prompt": "{{ task_id }}", "speaks_first": True, "stop": "###STOP###", "turns": TURNS}
    return Bench(
        Path(folder),
        model | {"seed": 0},
        items,
        dataset={"id": "task_id", "input": None, "target": None},
        epochs=EPOCHS,
        system=WIKI,
        followups=[user | {"model": user_model | {"seed": 0}}],
        limits={"turns": TURNS, "concurrency": concurrency},
        **settings,
    )
