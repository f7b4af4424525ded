"""Transcripts leave with their rewards, in forms that Hugging Face `datasets` loads."""

from collections import Counter

import pytest

from fleetable import InputError, Study
from fleetable.cli.export import export
from tests.support.server import call, error
from tests.support.studies import add, sums


@pytest.fixture
def load(tmp_path):
    datasets = pytest.importorskip("datasets")

    def load(bench, format, **options):
        export(bench.path, format, out := tmp_path / f"{format}{len(options)}.jsonl", **options)
        return datasets.Dataset.from_json(str(out), cache_dir=str(tmp_path / "cache")).to_list()

    return load


def test_the_three_formats_hold_scored_trials_and_no_lost_one(study, load):
    asked = Counter()

    def script(seen):
        """Each item is right once and wrong once, but the second is lost in place of wrong."""
        if seen.turn:
            return add(seen)
        asked[seen.task] += 1
        return call("note", key="k", text="t") if asked[seen.task] == 1 else error(400) if seen.task == "1+1" else "99"

    lower = {"kind": "numeric", "name": "lower", "better": "lower"}
    bench = study(script, items=sums(2), epochs=2, tools=["note"], scorers=["numeric", lower]).run()
    supervised = load(bench, "sft")
    assert sorted(line["messages"][-1]["content"] for line in supervised) == ["1", "2"]
    assert supervised[0]["messages"][1]["tool_calls"][0]["function"]["arguments"] == {"key": "k", "text": "t"}
    (pair,) = load(bench, "dpo")
    assert [pair[side][-1]["content"] for side in ("prompt", "chosen", "rejected")] == ["0+1", "1", "99"]
    assert [sorted(line["rewards"]) for line in load(bench, "grpo")] == [[0, 1], [1]]
    assert [line["messages"][-1]["content"] for line in load(bench, "sft", scorer="lower")] == ["99"]


def test_an_item_s_own_history_is_prompt_and_arms_pair_by_item(study, load):
    chat = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "hello"}]
    items = [{"id": "a", "chat": chat, "question": "1+1", "answer": 2}]
    bench = study(
        lambda seen: "2" if seen.system else "3",
        items=items,
        dataset={"messages": "chat"},
        arms={"b": {"system": "Add."}},
    ).run()
    (pair,) = load(bench, "dpo")
    assert [message["content"] for message in pair["prompt"]] == ["Add.", "hi", "hello", "1+1"]
    assert [len(line["completions"]) for line in load(bench, "grpo")] == [1, 1]


def test_of_a_vote_the_agent_that_won_it_is_exported(study, server, load):
    model, fleet = server.model(seed=1), {"kind": "parallel", "n": 5}

    def script(seen):
        """The first and the last are outvoted, and work the longest."""
        return "1" if seen.body["seed"] in (2, 3, 4) else "99" if seen.turn else call("note", key="k", text="t")

    (line,) = load(study(script, items=sums(1), model=model, fleet=fleet, tools=["note"]).run(), "sft")
    assert (line["messages"][-1]["content"], line["reward"]) == ("1", 1)


def test_a_fleet_that_lost_an_agent_earns_no_reward(study, load):
    def script(seen):
        return add(seen) if seen.task != "0+1" else ["7", error(400)][seen.body["seed"]]

    bench = study(script, model={"seed": 0}, fleet={"kind": "parallel", "n": 2}).run()
    assert sorted(line["item"] for line in load(bench, "sft", min_reward=0)) == ["q1", "q2", "q3"]


def test_a_scorer_is_a_reward_function(study, server):
    judge = {"kind": "judge", "rubric": "Polite.", "model": server.model()}
    bench = study(system="Add.", scorers=["numeric", "s.py:turns", judge])
    bench.write("s.py", "def turns(trial): return len(trial.messages) if trial.output else None")
    reward = Study(bench.path).reward()
    rows = sorted(reward.dataset(), key=lambda row: row["item"])[:2]
    assert rows[1] == {
        "item": "q1",
        "prompt": [{"role": "system", "content": "Add."}, {"role": "user", "content": "1+1"}],
    }
    completions = [[{"role": "assistant", "content": "It is 2."}]] * 2
    prompts = [row["prompt"] for row in rows]
    assert reward(prompts=prompts, completions=completions, item=["q0", "q1"], trainer_state=None) == [0, 1]
    assert (reward.__name__, reward(["2+1"], ["3"])) == ("numeric", [1])
    assert Study(bench.path).reward("turns")(prompts, ["x", ""]) == [2, None]
    assert Study(bench.path).reward("turns")(prompts[:1], ["<think>It is 1.</think>"]) == [None]
    server.script = lambda seen: "VERDICT: PASS" if "please" in seen.task else error(400)
    assert Study(bench.path).reward("judge")(prompts, ["please", "no"]) == [1, None]
    with pytest.raises(InputError, match="Pass their ids"):
        reward(["unknown"], ["3"])
