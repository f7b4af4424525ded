"""What goes on the wire, and what is made of each kind of reply."""

import asyncio

import anthropic
import openai
import pytest
from aiohttp import web

from tests.support.server import Say, call, error, in_order, sse
from tests.support.studies import sums

PROTOCOLS = ["chat", "messages", "responses"]
ECHO = 'def echo(text: str = "none") -> str:\n    return text\n'
USAGE = {"prompt_tokens": 90, "completion_tokens": 5}


def chunk(finish=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": finish}]}


def fragment(arguments, index=0, id=None, name=None):
    return chunk(tool_calls=[{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}])


def whole(finish="stop", **message):
    return {"choices": [{"message": message, "finish_reason": finish}], "usage": USAGE}


@pytest.fixture
def one(study):
    def run(script, **settings):
        return study(script, items=sums(1), **settings).write("t.py", ECHO).run()

    return run


def test_the_official_clients_accept_the_scripted_server(server):
    server.script = lambda seen: Say("hello", [("echo", {"text": "x"})], prompt=30)
    ask = {"model": "m", "messages": [{"role": "user", "content": "hi"}]}
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="k")
    with client.chat.completions.stream(**ask) as stream:
        assert stream.get_final_completion().choices[0].message.tool_calls[0].function.arguments == '{"text": "x"}'
    with client.responses.stream(model="m", input="hi") as stream:
        assert stream.get_final_response().output_text == "hello"
    with anthropic.Anthropic(base_url=server.url, api_key="k").messages.stream(**ask, max_tokens=9) as stream:
        assert stream.get_final_message().content[1].input == {"text": "x"}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_tool_round_trip_counts_each_token_once(one, server, protocol, stream):
    calls = Say("Let me see.", [("echo", {"text": "é"}), ("echo", {"text": "b"})], prompt=100, cached=60, output=10)
    model = {"stream": stream, "price": {"input": 3, "cached": 0.3, "output": 15}}
    trial = one(
        in_order(calls, Say("1", prompt=200, output=2)),
        protocol=protocol,
        model=model,
        tools=["t.py:echo"],
        system="Be brief.",
    ).only()
    assert server.requests[1].turns == [
        ("system", "Be brief."),
        ("user", "0+1"),
        ("assistant", "Let me see."),
        ("tool", "é"),
        ("tool", "b"),
    ]
    assert trial["tokens"] == {"input": 240, "cached": 60, "cache_write": 0, "output": 12, "reasoning": 0}
    assert trial["usd"] == pytest.approx((240 * 3 + 60 * 0.3 + 12 * 15) / 1e6)
    assert (trial["output"], trial["outcome"]) == ("1", "completed")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize(("stop", "outcome"), [("length", "truncated"), ("refusal", "refused")])
def test_an_answer_that_was_cut_or_refused_is_the_agents_and_is_scored(one, protocol, stream, stop, outcome):
    trial = one(lambda seen: Say("1", stop=stop), protocol=protocol, model={"stream": stream}).only()
    assert (trial["outcome"], trial["blame"], trial["scores"]) == (outcome, "agent", {"numeric": 1})


def test_unset_sampling_settings_are_not_sent(one, server):
    one(lambda seen: "1", model={"name": "openai/org/model", "extra_body": {"top_k": 3}})
    assert server.requests[0].body == {
        "model": "org/model",
        "messages": [{"role": "user", "content": "0+1"}],
        "top_k": 3,
    }


def test_anthropic_prompts_are_marked_for_the_cache_only_where_it_pays(one, server):
    one(lambda seen: "1", protocol="messages", system="Rules.")
    one(lambda seen: "1", protocol="messages", followups=["Sure?"])
    single, first = (request.body for request in server.requests[:2])
    assert "cache_control" in single["system"][0]
    assert "cache_control" not in single["messages"][0]["content"][0]
    assert "cache_control" in first["messages"][0]["content"][0]


@pytest.mark.parametrize(
    "reply",
    [
        lambda: {"error": {"message": "upstream died", "code": 502}},
        lambda: {"choices": []},
        lambda: web.Response(text="<html>Bad gateway</html>"),
        lambda: sse(chunk(content="The answer is")),
        lambda: sse(chunk(content="The"), {"error": {"message": "out of memory"}}),
        lambda: whole("error", content=""),
    ],
    ids=["error in a 200", "no choices", "not JSON", "cut stream", "error in a stream", "finish reason"],
)
def test_a_broken_reply_is_retried_and_never_an_empty_answer(one, server, reply):
    assert one(lambda seen: reply() if server.count == 1 else "1").only()["scores"] == {"numeric": 1}
    trial = one(lambda seen: reply(), limits={"retries": 1}).only()
    assert (trial["outcome"], trial["blame"], trial["scores"]) == ("bad_reply", "stack", {"numeric": None})


def test_a_finish_reason_ends_a_stream_that_has_no_done(one):
    trial = one(lambda seen: sse(chunk(content="1"), chunk("stop"))).only()
    assert (trial["outcome"], trial["tokens"]["input"], trial["usd"]) == ("completed", None, None)


@pytest.mark.parametrize(
    "fragments",
    [
        [fragment('{"text": "a"}', 0, "x", "echo"), fragment('{"text": "b"}', 0, "y", "echo")],
        [fragment('{"text": "a"}', 0, None, "echo"), fragment('{"text": "b"}', 0, None, "echo")],
        [
            fragment('{"text"', 0, "x", "echo"),
            fragment('{"te', 1, "y", "echo"),
            fragment(': "a"}', 0),
            fragment('xt": "b"}', 1),
        ],
        [fragment({"text": "a"}, 0, "x", "echo"), fragment({"text": "b"}, 1, "x", "echo")],
    ],
    ids=["all index 0", "no ids", "interleaved", "objects, with one id"],
)
def test_parallel_streamed_calls_are_kept_apart(one, server, fragments):
    assert one(
        lambda seen: "1" if seen.turn else sse(*fragments, chunk("tool_calls")), tools=["t.py:echo"]
    ).results() == ["a", "b"]
    assert len({message["tool_call_id"] for message in server.requests[1].body["messages"][2:]}) == 2


def test_empty_arguments_are_no_arguments(one):
    assert one(in_order(Say(calls=[("echo", "")]), "1"), tools=["t.py:echo"]).results() == ["none"]


@pytest.mark.parametrize("stop", ["length", "end"], ids=["labelled", "mislabelled"])
def test_a_call_at_the_token_limit_is_never_run(one, stop):
    bench = one(
        lambda seen: Say(calls=[("echo", {"text": "rm"})], stop=stop, output=20),
        model={"max_tokens": 20},
        tools=["t.py:echo"],
    )
    assert (bench.only()["outcome"], bench.results()) == ("truncated", [])


@pytest.mark.parametrize(
    ("pause", "outcome"), [(60, "retries_exhausted"), (0.01, "time_limit")], ids=["stalled", "endless"]
)
def test_time_limits_hold_inside_a_stream_and_silence_is_the_servers_fault(one, pause, outcome):
    async def script(seen):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(seen.http)
        while True:
            await response.write(sse(chunk(content="so ")).body)
            await asyncio.sleep(pause)

    assert one(script, limits={"trial_seconds": 1.5, "retries": 0}).only()["outcome"] == outcome


@pytest.mark.parametrize(
    "message", [{"content": "<think>maybe 7</think>\n1"}, {"content": "1", "reasoning_content": "maybe 7"}]
)
def test_reasoning_stays_out_of_the_answer(one, message):
    assert one(lambda seen: whole(**message)).only()["output"] == "1"


def test_signed_thinking_goes_back_whole(one, server):
    events = [
        {"type": "message_start", "message": {"usage": {"input_tokens": 50, "cache_creation_input_tokens": 7}}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "thinking", "thinking": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "thinking_delta", "thinking": "hmm"}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "signature_delta", "signature": "SIG"}},
        {"type": "content_block_start", "index": 1, "content_block": {"type": "redacted_thinking", "data": "XX"}},
        {
            "type": "content_block_start",
            "index": 2,
            "content_block": {"type": "tool_use", "id": "t", "name": "echo", "input": {}},
        },
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 3}},
    ]
    trial = one(lambda seen: "1" if seen.turn else sse(*events), protocol="messages", tools=["t.py:echo"]).only()
    assert server.requests[1].body["messages"][1]["content"][:2] == [
        {"type": "thinking", "thinking": "hmm", "signature": "SIG"},
        {"type": "redacted_thinking", "data": "XX"},
    ]
    assert trial["tokens"]["cache_write"] == 7


def test_openrouter_gives_the_provider_the_bill_and_details_to_send_back(one, server):
    details = [{"type": "reasoning.encrypted", "data": "XX"}]
    first = whole(
        "tool_calls",
        reasoning_details=details,
        tool_calls=[{"id": "a", "function": {"name": "echo", "arguments": "{}"}}],
    )
    extra = {"provider": "Fireworks", "usage": USAGE | {"cost": 0.25}}
    bench = one(
        lambda seen: (whole(content="1") if seen.turn else first) | extra,
        model={"name": "openrouter/a/b"},
        tools=["t.py:echo"],
    )
    assert server.requests[1].body["messages"][1]["reasoning_details"] == details
    assert bench.only()["usd"] == 0.5
    assert bench.compare()["arms"]["control"]["stacks"].popitem()[0].endswith("| Fireworks")


def test_a_prompt_too_long_is_the_agents_and_any_other_refusal_the_stacks(one):
    assert (
        one(lambda seen: error(400, "too long", code="context_length_exceeded")).only()["outcome"] == "context_overflow"
    )
    trial = one(lambda seen: error(400, "this model does not support tools")).only()
    assert (trial["outcome"], trial["error"]) == ("rejected", "HTTP 400: this model does not support tools")


def test_broken_arguments_are_not_sent_back_as_broken_json(one, server):
    one(in_order(Say(calls=[("echo", '{"text": ')]), call("echo"), "1"), tools=["t.py:echo"])
    assert server.requests[1].body["messages"][1]["tool_calls"][0]["function"]["arguments"].startswith('{"unreadable')
