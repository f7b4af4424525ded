"""llama-server and Ollama: their recorded replies, and the servers themselves."""

import json

import pytest
from aiohttp import web

from tests.support import stacks
from tests.support.studies import need, sums

RECORDED = [
    (path.stem, json.loads(line))
    for path in sorted(stacks.RECORDED.glob("*.jsonl"))
    for line in path.read_text().splitlines()
]
WEATHER = [{"name": "get_weather", "parameters": {"type": "object", "properties": {"city": {"type": "string"}}}}]


@pytest.mark.parametrize(
    ("stack", "reply"), RECORDED, ids=[f"{s}-{r['protocol']}-{r['case']}-{r['stream']}" for s, r in RECORDED]
)
def test_a_recorded_reply_is_read_for_what_it_is(study, stack, reply):
    case = reply["case"]
    trial = (
        study(
            lambda seen: web.Response(status=reply["status"], text=reply["body"], content_type=reply["type"]),
            items=[sums(1)[0] | {"function": WEATHER}],
            protocol=reply["protocol"],
            model={"max_tokens": 2 if case == "cut" else 60},
            tools=[{"column": "function"}],
        )
        .run()
        .only()
    )
    if (stack, case) == ("ollama", "call"):
        assert (trial["outcome"], trial["scores"]) == ("rejected", {"numeric": None})
        assert "does not support tools" in trial["error"]
        return
    # The model went on making calls until the limit, whatever the protocol's label says.
    assert trial["outcome"] == ("completed" if case == "text" else "truncated")
    assert trial["tokens"]["input"] + trial["tokens"]["cached"] > 10
    if case == "call":
        assert "Paris" in trial["messages"][1]["tool_calls"][0]["function"]["arguments"]
    else:
        assert trial["output"].startswith("Hello")


@pytest.mark.real
@pytest.mark.timeout(900)
def test_llama_server_takes_a_call_and_its_result_back_on_all_protocols(study):
    need(stacks.LLAMA_SERVER)
    asked = {"id": "call_1", "function": {"name": "get_weather", "arguments": '{"city": "Paris"}'}}
    history = [
        {"role": "user", "content": "Which word describes the weather in Paris?"},
        {"role": "assistant", "content": "I will look.", "tool_calls": [asked]},
        {"role": "tool", "tool_call_id": "call_1", "content": "foggy"},
        {"role": "user", "content": "Repeat that word."},
    ]
    items = [{"id": "a", "history": history, "answer": "foggy", "function": WEATHER}]
    dataset = {"input": None, "messages": "history"}
    with stacks.llama_server(stacks.weights("135M"), context=1024) as url:
        arms = {name: {"model": stacks.settings(url, name, max_tokens=8)} for name in ("messages", "responses")}
        bench = study(items=items, dataset=dataset, tools=[{"column": "function"}], vary=["model"], arms=arms)
        trials = bench.set(model=stacks.settings(url, "chat", max_tokens=8), scorers=["includes"]).run().trials()
    assert [trial["blame"] in ("none", "agent") for trial in trials] == [True] * 3
    # The server renders each protocol's history into the same prompt.
    assert len({trial["tokens"]["input"] + trial["tokens"]["cached"] for trial in trials}) == 1


@pytest.mark.real
@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("start", "too_long"), [(stacks.llama_server, "context_overflow"), (stacks.ollama, "bad_reply")]
)
def test_a_real_server_answers_on_all_protocols_and_a_long_prompt_is_never_scored_as_whole(study, start, too_long):
    need(stacks.LLAMA_SERVER)
    need(stacks.OLLAMA)
    question = "What is the capital of France?"
    items = [
        {"id": "short", "question": question, "answer": "Paris"},
        {"id": "long", "question": "red " * 1500 + question, "answer": "Paris"},
    ]
    with start(stacks.weights("135M"), context=512) as url:
        arms = {
            protocol: {"model": stacks.settings(url, protocol, max_tokens=30, stream=True)}
            for protocol in ("messages", "responses")
        }
        model = stacks.settings(url, "chat", max_tokens=30) | (
            {"name": f"ollama/{stacks.NAME}"} if start is stacks.ollama else {}
        )
        bench = (
            study(items=items, vary=["model"], arms=arms, scorers=["includes"], limits={"concurrency": 1})
            .set(model=model)
            .run()
        )
    assert [trial["scores"] for trial in bench.trials() if trial["item"] == "short"] == [{"includes": 1}] * 3
    long, short = bench.trials("control")
    assert long["outcome"] == too_long
    assert ("ollama 0." if start is stacks.ollama else "llama.cpp") in short["stack"]
