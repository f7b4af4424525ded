"""What each vendor's less usual replies come to, and what is sent in each vendor's own way."""

import pytest
from aiohttp import web

from fleetable import InputError, Stopped
from fleetable.core.messages import Message, ToolCall, ToolSpec
from fleetable.models.calls import Request
from fleetable.models.failures import from_status
from fleetable.models.protocols import claude, codec
from fleetable.models.protocols.anthropic_schema import narrowed
from fleetable.models.settings import ModelSettings
from tests.support.funnels import TRIAGE, Funnel, agents, stage
from tests.support.server import error, sse
from tests.support.studies import sums

ECHO = "def echo(text: str) -> str:\n    return text\n"


def chat(finish, usage=None, **choice):
    usage = {"prompt_tokens": 90, "completion_tokens": 5} | (usage or {})
    return {"choices": [{"finish_reason": finish, **choice}], "usage": usage}


def messages(stop_reason, **usage):
    content = [{"type": "text", "text": "1"}]
    return {"content": content, "stop_reason": stop_reason, "usage": {"input_tokens": 1, "output_tokens": 0, **usage}}


def gemini(finish):
    return {"candidates": [{"finishReason": finish}], "usageMetadata": {"promptTokenCount": 9}}


TOO_LONG = "The input token count (2000000) exceeds the maximum number of tokens allowed (1048576)."


@pytest.mark.parametrize(
    ("protocol", "reply", "outcome"),
    [
        ("responses", lambda: error(400, "This was flagged.", code="cyber_policy"), "refused"),
        ("chat", lambda: error(400, "The response was filtered.", code="content_filter"), "refused"),
        ("chat", lambda: chat("content_filter: PROHIBITED_CONTENT"), "refused"),
        ("chat", lambda: chat("content_filter: RECITATION", message={"content": "1"}), "refused"),
        ("chat", lambda: chat("model_length", message={"content": "1"}), "truncated"),
        ("chat", lambda: chat("stop"), "bad_reply"),
        ("chat", lambda: web.json_response([{"error": {"message": TOO_LONG}}], status=400), "context_overflow"),
        ("chat", lambda: error(400, "Please reduce the length of the messages or completion."), "context_overflow"),
        ("chat", lambda: error(400, "Too large for model with 32768 maximum context length"), "context_overflow"),
        ("gemini", lambda: error(400, TOO_LONG), "context_overflow"),
        ("gemini", lambda: gemini("PROHIBITED_CONTENT"), "refused"),
        ("gemini", lambda: gemini("RECITATION"), "refused"),
        ("gemini", lambda: gemini("MAX_TOKENS"), "truncated"),
        ("gemini", lambda: gemini("OTHER"), "bad_reply"),
        ("gemini", lambda: {"promptFeedback": {"blockReason": "SAFETY"}}, "refused"),
        ("gemini", lambda: {"candidates": []}, "bad_reply"),
        ("messages", lambda: messages("schema_enforcement_failed"), "bad_reply"),
        ("messages", lambda: messages("pause_turn"), "bad_reply"),
    ],
)
def test_each_reply_gets_its_outcome(study, protocol, reply, outcome):
    bench = study(lambda seen: reply(), items=sums(1), protocol=protocol, limits={"retries": 0})
    assert bench.run().only()["outcome"] == outcome


@pytest.mark.parametrize(
    ("protocol", "reply"),
    [
        ("chat", lambda: chat("function_call_filter: MALFORMED_FUNCTION_CALL")),
        ("chat", lambda: error(400, "Failed to call a function.", code="tool_use_failed", failed_generation="<echo>")),
        ("chat", lambda: sse({"error": {"message": "Failed to call a function.", "code": "tool_use_failed"}})),
        ("gemini", lambda: gemini("MALFORMED_FUNCTION_CALL")),
    ],
)
def test_a_call_that_the_server_could_not_parse_is_the_models_mistake(study, server, protocol, reply):
    model = {"name": "gemini/gemini-3.8-flash"} if protocol == "gemini" else {}
    settings = {"items": sums(1), "protocol": protocol, "model": model, "tools": ["t.py:echo"]}
    bench = study(lambda seen: "1" if seen.turn else reply(), **settings).write("t.py", ECHO).run()
    assert "can't be read" in bench.results()[0]
    assert (bench.only()["outcome"], server.count) == ("completed", 2)
    assert "unreadable_call" in str(server.requests[1].entries)


def test_geminis_wrong_key_is_a_400_that_stops_the_run(study):
    bench = study(lambda seen: error(400, "API key not valid. Please pass a valid API key."), protocol="gemini")
    with pytest.raises(Stopped, match=r"API key not valid.*\n.*GEMINI_API_KEY"):
        bench.run()
    assert bench.trials() == []


def test_geminis_wait_is_read_from_its_body():
    failure = from_status(429, '{"error": {"details": [{"retryDelay": "34s"}]}}', {})
    assert (failure.kind, failure.retry_after) == ("busy", 34)


def test_geminis_thoughts_count_as_output_and_its_cache_is_counted_once(study):
    usage = {
        "promptTokenCount": 100,
        "cachedContentTokenCount": 60,
        "candidatesTokenCount": 5,
        "thoughtsTokenCount": 20,
    }
    bench = study(lambda seen: gemini("STOP") | {"usageMetadata": usage}, items=sums(1), protocol="gemini")
    assert bench.run().only()["tokens"] == {"input": 40, "cached": 60, "cache_write": 0, "output": 25, "reasoning": 20}


def test_a_cache_write_for_an_hour_costs_twice_the_input(study):
    written = {"cache_creation_input_tokens": 100_000, "cache_creation": {"ephemeral_1h_input_tokens": 100_000}}
    model = {"name": "anthropic/claude-sonnet-5-5"}
    bench = study(lambda seen: messages("end_turn", **written), items=sums(1), protocol="messages", model=model)
    assert bench.run().only()["usd"] == pytest.approx(0.40, abs=1e-4)


@pytest.mark.parametrize(("details", "usd"), [({"upstream_inference_cost": 2}, 2.1), ({}, 0.095)])
def test_with_ones_own_key_openrouters_cost_is_only_its_fee(study, details, usd):
    reply = chat("stop", {"cost": 0.1, "is_byok": True, "cost_details": details}, message={"content": "1"})
    model = {"name": "openrouter/a/b", "price": {"input": 1000, "output": 1000}}
    assert study(lambda seen: reply, items=sums(1), model=model).run().only()["usd"] == pytest.approx(usd)


@pytest.mark.parametrize(
    ("name", "reasoning", "is_forced"),
    [
        ("claude-sonnet-5-5", None, False),
        ("claude-haiku-5-5", None, True),
        ("claude-sonnet-4-6", "low", True),
        ("claude-haiku-4-5", 2000, False),
    ],
)
def test_a_call_is_forced_only_where_claude_allows_it(name, reasoning, is_forced):
    model = ModelSettings(name=f"anthropic/{name}", **{"reasoning": reasoning} if reasoning else {})
    request = Request([Message("user", "hi")], [ToolSpec("echo", "", {})], 4000, must_call=True)
    assert ("tool_choice" in codec("messages").encode(request, model)) is is_forced


@pytest.mark.parametrize("stream", [False, True])
def test_the_parts_of_openais_summary_stay_apart(stream):
    summary = [{"type": "summary_text", "text": text} for text in ("**First**", "**Second**")]
    reader = codec("responses").reader()
    for part in summary if stream else ():
        reader.read_event({"type": "response.reasoning_summary_text.delta", "delta": part["text"]})
    reader.read_whole({"output": [{"type": "reasoning", "summary": summary}]})
    assert reader.reply().message.reasoning == "**First**\n\n**Second**"


@pytest.mark.parametrize(
    "model", ["us.amazon.nova-pro-v1:0", "arn:aws:bedrock:us-east-1::foundation-model/meta.llama3"]
)
def test_bedrock_refuses_a_model_that_is_not_claude_before_any_call(study, server, model):
    with pytest.raises(InputError, match=r"study\.yaml:\d+: .*bedrock/ serves only Claude"):
        study(model={"name": f"bedrock/{model}"}).run()
    assert server.count == 0


def test_a_funnels_form_is_one_that_anthropic_takes(tmp_path, server):
    server.script = agents
    model = server.model("messages", name="anthropic/claude-haiku-5-5")
    triage = TRIAGE | {"fields": {"promise": "number", "reason": {"type": "string", "maxLength": 160}}}
    assert stage(Funnel(tmp_path, model, [triage], count=3).run(), "triage")["set_aside"] == 0
    assert "maxLength" in str(server.requests[0].body["output_config"])  # It is in a description.


def test_constraints_that_anthropic_refuses_are_described_instead():
    score = {"type": "integer", "minimum": 1, "description": "How good."}
    schema = {"type": "object", "properties": {"minimum": {"type": "array", "items": score, "minItems": 1}}}
    described = {"type": "integer", "description": 'How good. {"minimum": 1}'}
    assert narrowed(schema) == {
        "type": "object",
        "properties": {"minimum": {"type": "array", "items": described, "minItems": 1}},
        "additionalProperties": False,
    }


def test_a_change_of_tools_or_system_prompt_unbinds_claudes_thinking():
    tools, opening = [ToolSpec("echo", "", {})], [Message("system", "Be brief."), Message("user", "hi")]
    _, stamp = claude.without_stale_thinking(Request(opening, tools))
    thought = {"messages": [{"at": 0, "block": {"type": "thinking", "thinking": "", "signature": "S"}}]}
    turn = claude.stamped(Message("assistant", tool_calls=(ToolCall("c", "echo", "{}"),), native=thought), stamp)

    def is_kept(opening, tools):
        return bool(claude.without_stale_thinking(Request([*opening, turn], tools))[0].messages[-1].native)

    assert is_kept(opening, tools)
    assert not is_kept(opening, [*tools, ToolSpec("granted", "", {})])
    assert not is_kept([Message("system", "Be long."), opening[1]], tools)


@pytest.mark.parametrize(
    ("name", "binds"),
    [
        ("claude-sonnet-5-5", True),
        ("us.anthropic.claude-fable-5-1-v1:0", True),
        ("claude-opus-6", True),
        ("claude-prod", True),
        ("arn:aws:bedrock:eu-west-1:1:application-inference-profile/ab", True),
        ("claude-sonnet-5", False),
        ("claude-opus-5-20260301", False),
        ("claude-haiku-4-5@20251001", False),
        ("deepseek-v4", False),
    ],
)
def test_which_models_bind_their_thinking(name, binds):
    assert claude.binds_thinking(name) is binds
