"""`python -m benchmarks.tau.contexts`: what each context policy would have cost, had GPT-4o said the same."""

import json
import tempfile
from functools import cache

import tiktoken
from tau_bench.envs.airline.tools import ALL_TOOLS

from benchmarks.tau.recording import EPOCHS, RUNS, TASKS, airline_study, completion, recorded_user, run_of_user, said_by
from fleetable import Study
from tests.support.server import Say, ScriptedServer

THRESHOLDS = (3000, 5000)
PRICE = {"input": 2.5, "cached": 1.25, "output": 10}
CHEAP_CACHE = 0.25
"""A second price for cached tokens: a tenth of the input's, as newer models have."""
SUMMARY = {"role": "assistant", "content": " word" * 200}
SCHEMAS = [tool.get_info() for tool in ALL_TOOLS]
RECORDED_RESULTS = """
    import fleetable

    class Airline(fleetable.Environment):
        def __init__(self, schemas):
            self.schemas = schemas

        def start(self, item):
            self.results = iter(item["results"][self.epoch])

        def tool_schemas(self):
            return self.schemas

        def call_tool(self, name, arguments):
            if name == "transfer_to_human_agents":
                self.end_episode()
            return next(self.results)
"""


@cache
def count(text):
    return len(tiktoken.get_encoding("o200k_base").encode(text))


def tokens(messages):
    """Each message takes 4 tokens beside its text and its calls."""
    calls = [call["function"] for message in messages for call in message.get("tool_calls") or ()]
    texts = [message.get("content") or "" for message in messages] + [c["name"] + c["arguments"] for c in calls]
    return 4 * len(messages) + sum(map(count, texts))


def billed(reply, prompt, cached):
    usage = {"prompt_tokens": prompt, "completion_tokens": tokens([reply])}
    return completion(reply, usage | {"prompt_tokens_details": {"cached_tokens": cached}})


class Conversation:
    """The one trial that is running. Its agent is billed as a prefix cache bills, in which the system prompt stays."""

    def __init__(self):
        self.tools = count(json.dumps(SCHEMAS, separators=(",", ":")))
        self.replies, self.last_prompt = iter(()), []

    def user(self, seen):
        if seen.turn == 0:
            run = run_of_user(seen)
            self.replies, self.last_prompt = iter(said_by("assistant", run)), run["traj"][:1]
        return Say(recorded_user(seen), prompt=1, output=1)  # It is left out of the cost, by its price.

    def agent(self, seen):
        prompt = seen.body["messages"]
        if not seen.tools:
            return billed(SUMMARY, tokens(prompt), 0)
        shared = 1
        while shared < min(len(prompt), len(self.last_prompt)) and prompt[shared] == self.last_prompt[shared]:
            shared += 1
        self.last_prompt = prompt
        return billed(next(self.replies), self.tools + tokens(prompt), self.tools + tokens(prompt[:shared]))


def measure():
    conversation = Conversation()
    agents, users = ScriptedServer(conversation.agent, keep=False), ScriptedServer(conversation.user, keep=False)
    arms = {
        f"{kind}-{threshold}": {"context": {"kind": kind, "threshold": threshold}}
        for threshold in THRESHOLDS
        for kind in ("cliff", "window", "summary")
    }
    items = [
        {"task_id": task, "results": [[m["content"] for m in said_by("tool", RUNS[task, e])] for e in range(EPOCHS)]}
        for task in TASKS
    ]
    with tempfile.TemporaryDirectory() as folder:
        bench = airline_study(
            folder,
            agents.model(price=PRICE),
            users.model(price={"input": 0, "output": 0}),
            items,
            concurrency=1,
            arms=arms,
            vary=["context"],
            environment={"kind": "airline.py:Airline", "schemas": SCHEMAS},
            scorers=[{"kind": "regex", "pattern": "."}],
        )
        trials = Study(bench.write("airline.py", RECORDED_RESULTS).run().path).trials()

    assert {trial["outcome"] for trial in trials} == {"completed", "turn_limit"}
    whole = {(trial["item"], trial["epoch"]): trial["tokens"] for trial in trials if trial["arm"] == "control"}
    for arm in ("control", *arms):
        own = [trial for trial in trials if trial["arm"] == arm]
        cut = sum(trial["tokens"] != whole[trial["item"], trial["epoch"]] for trial in own)
        fresh, cached = (sum(trial["tokens"][kind] for trial in own) for kind in ("input", "cached"))
        usd = sum(trial["usd"] for trial in own)
        cheaper = usd - cached * (PRICE["cached"] - CHEAP_CACHE) / 1e6
        print(f"{arm}: {cut} of {len(own)} cut; {fresh:,} input, {cached:,} cached; ${usd:.2f}, or ${cheaper:.2f}")


if __name__ == "__main__":
    measure()
