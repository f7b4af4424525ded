"""Mistral, DeepSeek, Groq and OpenRouter, which each speak chat completions in a way of their own."""

import pytest

from fleetable import Stopped
from fleetable.core.messages import Message, ToolSpec
from fleetable.models.calls import Request
from fleetable.models.protocols import codec
from fleetable.models.settings import ModelSettings
from tests.support.server import error, sse
from tests.support.studies import add, sums
from tests.support.vendors.readme import assert_passes, example

MISTRAL, DEEPSEEK = "openai/mistral-medium-3-5", "openai/deepseek-v4-pro"
HOSTS = {MISTRAL: "api.mistral.ai", DEEPSEEK: "api.deepseek.com"}
USAGE = {"prompt_tokens": 90, "completion_tokens": 5}


@pytest.fixture(autouse=True)
def _hosts(monkeypatch):
    """Calls go to the scripted server, and are worded as for the host that serves the model."""
    monkeypatch.setattr(ModelSettings, "host", property(lambda model: HOSTS.get(model.name, "")))


def chunk(finish=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": finish}]}


def thinking(text, **fields):
    return {"type": "thinking", "thinking": [{"type": "text", "text": text}], **fields}


@pytest.mark.parametrize(
    "model",
    [
        {"name": MISTRAL, "stream": True, "seed": 3},
        {"name": DEEPSEEK, "reasoning": "high"},
        {"name": DEEPSEEK, "reasoning": "none"},
    ],
)
def test_the_readme_example_passes_with_a_tool_and_cliff(tmp_path, server, model):
    settings = server.model(price={"input": 1, "output": 1}, **model)
    assert_passes(example(tmp_path, server, **settings), server)
    assert server.requests[0].body.get("random_seed") == model.get("seed")


@pytest.mark.parametrize("stream", [False, True])
def test_mistrals_thinking_is_kept_out_of_the_answer_and_sent_back_signed(study, server, stream):
    def script(seen):
        if not stream:
            content = [thinking("Maybe 7.", signature="S"), {"type": "text", "text": "1"}]
            return {"choices": [{"message": {"content": content}, "finish_reason": "stop"}], "usage": USAGE}
        pieces = [[thinking("Maybe ")], [thinking("7.", signature="S")], "1"]
        return sse(*(chunk(content=piece) for piece in pieces), chunk("stop") | {"usage": USAGE})

    bench = study(script, items=sums(1), model={"name": MISTRAL, "stream": stream}, followups=["Sure?"])
    assert bench.run().only()["output"] == "1"
    sent_back = server.requests[1].entries[1]["content"]
    assert sent_back == [thinking("Maybe 7.", signature="S"), {"type": "text", "text": "1"}]


@pytest.mark.parametrize(
    ("reasoning", "sent"),
    [("none", {"thinking": {"type": "disabled"}, "tool_choice": "required"}), ("max", {"reasoning_effort": "max"})],
)
def test_deepseek_is_forced_to_call_only_with_its_thinking_off(reasoning, sent):
    request = Request([Message("user", "hi")], [ToolSpec("echo", "", {})], must_call=True)
    body = codec("chat").encode(request, ModelSettings(name=DEEPSEEK, reasoning=reasoning, stream=False))
    assert {key: body[key] for key in body.keys() - {"model", "messages", "tools"}} == sent


def test_groqs_stream_gives_its_usage_and_its_errors_in_a_field_of_its_own(study, server):
    def script(seen):
        extra = {"error": "over_capacity"} if server.count == 1 else {"usage": USAGE}
        return sse(chunk(content="1" if "usage" in extra else "The"), chunk("stop") | {"x_groq": extra})

    trial = study(script, items=sums(1), model={"stream": True}).run().only()
    assert (trial["output"], trial["tokens"]["input"], server.count) == ("1", 90, 2)


def test_groqs_full_flex_tier_is_waited_for(study, server):
    bench = study(lambda seen: error(498, code="capacity_exceeded") if server.count == 1 else add(seen), items=sums(1))
    assert bench.run().only()["scores"] == {"numeric": 1}


@pytest.mark.parametrize(
    ("status", "words", "remedy"),
    [
        (400, "The model `llama3-8b-8192` has been decommissioned and is no longer supported.", "no such model"),
        (400, "The supported API model names are deepseek-flash, deepseek-v4-pro, but you passed x.", "no such model"),
        (400, "Invalid model: mistral-huge", "no such model"),
        (400, "a/b is not a valid model ID", "no such model"),
        (404, "No endpoints found that support tool use.", "takes what the study sends"),
    ],
)
def test_each_vendors_words_for_a_wrong_model_stop_the_run_at_once(study, server, status, words, remedy):
    bench = study(lambda seen: error(status, words), limits={"concurrency": 1})
    with pytest.raises(Stopped, match=f"{remedy}.*`model.name`"):
        bench.run()
    assert (server.count, bench.trials()) == (1, [])
