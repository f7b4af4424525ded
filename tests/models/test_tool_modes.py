import json

import pytest

from tests.support.server import Say, call, error, in_order
from tests.support.studies import sums

ECHO = 'def echo(text: str) -> str:\n    """Say it back."""\n    return text\n'
WRITTEN = '{"name": "echo", "arguments": {"text": "hi"}}'


@pytest.fixture
def run(study):
    def make(script, mode="native", items=1, **settings):
        return (
            study(script, items=sums(items), model={"tool_mode": mode}, tools=["t.py:echo"], **settings)
            .write("t.py", ECHO)
            .run()
        )

    return make


@pytest.mark.parametrize("protocol", ["chat", "messages", "responses"])
@pytest.mark.parametrize(
    ("mode", "first", "last"),
    [
        ("hint", call("echo", text="hi"), "1"),
        ("text", f"Let me see.\n<tool_call>\n{WRITTEN}\n</tool_call>", "1"),
        ("constrained", f'{{"tool_calls": [{WRITTEN}], "answer": ""}}', '{"tool_calls": [], "answer": "1"}'),
    ],
)
def test_each_mode_gives_the_loop_the_same_calls(run, server, protocol, mode, first, last):
    bench = run(in_order(first, last), mode, protocol=protocol, system="Rules.")
    second = server.requests[1]
    assert (bench.results(), bench.only()["output"]) == (["hi"], "1")
    assert second.system.startswith("Rules.\n\n")
    assert "echo" in second.system
    assert (second.tools, second.turns[-1][0]) == ((["echo"], "tool") if mode == "hint" else ([], "user"))
    assert ("json_schema" in json.dumps(second.body)) == (mode == "constrained")
    assert f"tool_mode={mode}" in bench.only()["stack"]


@pytest.mark.parametrize(
    ("mode", "reply", "kind"),
    [
        ("native", call("echo", text="hi"), "valid_call"),
        ("native", call("shout", text="hi"), "invented_tool"),
        ("native", call("echo"), "bad_arguments"),
        ("native", Say(calls=[("echo", {"text": "a"}), ("echo", "{")]), "unparseable"),
        ("native", f"```json\n{WRITTEN}\n```", "call_in_text"),
        ("hint", 'echo(text="hi")', "call_in_text"),
        ("text", f"<tool_call>{WRITTEN}", "valid_call"),
        ("text", "<tool_call>echo hi</tool_call>", "unparseable"),
        ("native", "I would echo that.", "prose"),
        ("text", Say(f"<tool_call>{WRITTEN}", stop="length"), "cut_off"),
    ],
)
def test_each_turn_gets_a_class(run, mode, reply, kind):
    assert run(in_order(reply), mode, limits={"turns": 1}).compare()["arms"]["control"]["fidelity"]["turns"] == {
        kind: 1
    }


def test_one_looping_episode_moves_pooled_fidelity_and_not_fidelity_per_episode(run):
    good = in_order(call("echo", text="hi"), "1")
    found = run(
        lambda seen: call("shout") if seen.task == "0+1" else good(seen), items=4, limits={"turns": 27}
    ).compare()["arms"]["control"]
    assert [found["fidelity"][key] for key in ("per_episode", "pooled", "non_termination")] == pytest.approx(
        [0.75, 0.1, 0.25]
    )
    assert found["blame"] == {"none": 3, "agent": 1}


def test_with_no_turns_fidelity_is_undefined(run):
    found = run(lambda seen: error(400, "does not support tools")).compare()["arms"]["control"]
    assert found["fidelity"] == {
        "turns": {"no_response": 1},
        "per_episode": None,
        "pooled": None,
        "non_termination": None,
    }
    assert found["mean"] is None


def test_a_responses_endpoint_that_calls_a_cut_reply_complete_is_not_believed(study):
    bench = study(lambda seen: Say("1", output=20), items=sums(1), protocol="responses", model={"max_tokens": 20})
    assert bench.run().only()["outcome"] == "truncated"


def test_encrypted_reasoning_goes_back(run, server):
    thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "XX"}
    calling = {"type": "function_call", "call_id": "c", "name": "echo", "arguments": '{"text": "a"}'}
    run(in_order({"status": "completed", "output": [thought, calling]}, "1"), protocol="responses")
    assert server.requests[1].body["input"][1:3] == [thought, calling]
    assert server.requests[1].body["store"] is False


@pytest.mark.parametrize(("vendor", "outcome"), [("ollama", "bad_reply"), ("openai", "completed")])
def test_a_prompt_that_was_cut_in_silence_is_noticed(study, vendor, outcome):
    items = [{"id": 1, "question": "word " * 6000, "answer": 1}]
    bench = study(lambda seen: Say("1", prompt=4096), items=items, model={"name": f"{vendor}/m"}).run()
    assert bench.only()["outcome"] == outcome
    assert any("dropped part of 1 prompt." in warning for warning in bench.compare()["warnings"])


def test_old_turns_that_were_dropped_in_silence_are_noticed(study):
    bench = study(lambda seen: Say("1", prompt=[900, 700][seen.turn]), items=sums(1), followups=["Sure?"]).run()
    assert bench.compare()["arms"]["control"]["flags"] == {"prompt_cut": 1}
