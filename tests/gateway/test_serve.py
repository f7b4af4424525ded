"""The official SDKs as clients."""

import asyncio
import json
import subprocess
import threading
import urllib.error
import urllib.request

import anthropic
import openai
import pytest
from aiohttp import web

from fleetable.agent.context.cliff import Cliff
from tests.support.server import Say, call, error, in_order, sse
from tests.support.studies import FLEETABLE, sql
from tests.support.vendors.rules import GEMINI_SIGNATURE

PROTOCOLS = ["chat", "messages", "responses"]
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
API_FIELDS = {
    "role": True,
    "content": True,
    "tool_calls": {"__all__": {"id": True, "type": True, "function": {"name", "arguments"}}},
}
"""The SDK's stream helper adds fields of its own to a message, which its request types don't have."""
TOKEN = "test-token"
HI = {"model": "any", "messages": [{"role": "user", "content": "hi"}]}


def client(url, key=TOKEN):
    return openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0)


def chat_agent(url, stream, result):
    api, ask = client(url).chat.completions, {"model": "any", "temperature": 0.5}
    ask["tools"] = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]
    messages, asked = [{"role": "system", "content": "Rules."}, {"role": "user", "content": "Go"}], []
    while True:
        if stream:
            with api.stream(**ask, messages=messages, stream_options={"include_usage": True}) as events:
                reply = events.get_final_completion()
        else:
            reply = api.create(**ask, messages=messages)
        message = reply.choices[0].message
        if not message.tool_calls:
            return asked, message.content, reply.usage.prompt_tokens
        asked += [json.loads(made.function.arguments) for made in message.tool_calls]
        messages += [
            message.model_dump(include=API_FIELDS),
            *({"role": "tool", "tool_call_id": made.id, "content": result} for made in message.tool_calls),
        ]


def messages_agent(url, stream, result):
    api = anthropic.Anthropic(base_url=url, api_key=TOKEN, max_retries=0).messages
    ask = {"model": "any", "system": "Rules.", "max_tokens": 99, "tools": [{"name": "weather", "input_schema": SCHEMA}]}
    messages, asked = [{"role": "user", "content": "Go"}], []
    ask["extra_body"] = {"temperature": 0.5}
    while True:
        if stream:
            with api.stream(**ask, messages=messages) as events:
                reply = events.get_final_message()
        else:
            reply = api.create(**ask, messages=messages)
        if reply.stop_reason != "tool_use":
            return asked, reply.content[0].text, reply.usage.input_tokens + reply.usage.cache_read_input_tokens
        calls = [block for block in reply.content if block.type == "tool_use"]
        asked += [block.input for block in calls]
        results = [{"type": "tool_result", "tool_use_id": block.id, "content": result} for block in calls]
        messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]


def responses_agent(url, stream, result):
    api, ask = client(url).responses, {"model": "any", "instructions": "Rules.", "temperature": 0.5}
    ask["tools"] = [{"type": "function", "name": "weather", "parameters": SCHEMA}]
    items, asked = [{"role": "user", "content": "Go"}], []
    while True:
        if stream:
            with api.stream(**ask, input=items) as events:
                reply = events.get_final_response()
        else:
            reply = api.create(**ask, input=items)
        if not (calls := [item for item in reply.output if item.type == "function_call"]):
            return asked, reply.output_text, reply.usage.input_tokens
        asked += [json.loads(item.arguments) for item in calls]
        items += [
            *reply.output,
            *({"type": "function_call_output", "call_id": item.call_id, "output": result} for item in calls),
        ]


AGENTS = {"chat": chat_agent, "messages": messages_agent, "responses": responses_agent}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("upstream", PROTOCOLS)
@pytest.mark.parametrize("spoken", PROTOCOLS)
def test_any_client_reaches_any_upstream_and_each_message_is_stored_once(
    gateway, server, tmp_path, spoken, upstream, stream
):
    calls = Say("Checking.", [("weather", {"city": "Oslo"}), ("weather", {"city": "Nîmes"})])
    server.script = in_order(calls, Say("Both sunny.", prompt=70, cached=30))
    assert AGENTS[spoken](gateway(upstream), stream, "sun") == (
        [{"city": "Oslo"}, {"city": "Nîmes"}],
        "Both sunny.",
        70,
    )
    last = server.requests[1]
    assert last.turns == [
        ("system", "Rules."),
        ("user", "Go"),
        ("assistant", "Checking."),
        ("tool", "sun"),
        ("tool", "sun"),
    ]
    assert (last.body["model"], last.body["temperature"], last.tools) == ("scripted", 0.5, ["weather"])
    assert TOKEN not in str(last.headers)
    assert [
        (seq, len(inputs.split())) for seq, inputs in sql(tmp_path, "SELECT seq, inputs FROM steps ORDER BY seq")
    ] == [
        (1, 2),
        (2, 2),
    ]


@pytest.mark.parametrize("upstream", ["chat", "messages"])
@pytest.mark.parametrize("spoken", PROTOCOLS)
def test_cliff_compacts_for_a_client_that_knows_nothing_of_it(gateway, server, spoken, upstream):
    server.script = lambda seen: Say(calls=[("weather", {"city": str(server.count)})]) if server.count < 15 else "Done."
    assert (
        AGENTS[spoken](gateway(upstream, Cliff(kind="cliff", threshold=2000, keep_recent=1)), False, "rain " * 300)[1]
        == "Done."
    )
    assert max(seen.size for seen in server.requests) < 9000
    assert {(seen.system, seen.task[:2]) for seen in server.requests} == {("Rules.", "Go")}
    assert "Earlier turns were removed" in "".join(server.requests[-1].texts("user"))


def test_a_tool_mode_gives_calls_to_a_server_that_has_none(gateway, server):
    server.script = in_order('<tool_call>{"name": "weather", "arguments": {"city": "Oslo"}}</tool_call>', "Sunny.")
    assert chat_agent(gateway(tool_mode="text"), True, "sun")[:2] == ([{"city": "Oslo"}], "Sunny.")
    assert server.requests[0].tools == []


def test_unknown_fields_pass_both_ways_on_one_protocol_and_are_refused_across(gateway, server):
    server.script = lambda seen: {"choices": [{"message": {"content": "ok"}, "logprobs": None, "novel": 1}]}
    picture = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]
    reply = client(gateway()).chat.completions.create(model="m", messages=picture, extra_body={"top_k": 3})
    assert (reply.choices[0].novel, server.requests[0].body["top_k"], server.requests[0].body["messages"]) == (
        1,
        3,
        picture,
    )
    with pytest.raises(openai.BadRequestError, match="image_url"):
        client(gateway("messages")).chat.completions.create(model="m", messages=picture)


def test_a_forced_tool_and_stop_sequences_are_translated(gateway, server):
    server.script = lambda seen: call("weather")
    tools = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]
    client(gateway("messages")).chat.completions.create(**HI, tools=tools, tool_choice=tools[0], stop="END")
    assert [server.requests[0].body[key] for key in ("tool_choice", "stop_sequences")] == [
        {"type": "tool", "name": "weather"},
        ["END"],
    ]


@pytest.mark.parametrize("spoken", ["chat", "responses"])
def test_a_chunk_reaches_the_client_before_the_next_is_sent_and_a_cut_stream_is_an_error(gateway, server, spoken):
    received = threading.Event()

    async def script(seen):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(seen.http)
        await response.write(sse({"choices": [{"index": 0, "delta": {"content": "first"}}]}).body)
        await asyncio.to_thread(received.wait)
        return response

    server.script, api = script, client(gateway())
    events = (
        api.chat.completions.create(**HI, stream=True)
        if spoken == "chat"
        else api.responses.create(model="m", input="hi", stream=True)
    )
    next(event for event in events if "first" in event.to_json())
    received.set()
    if spoken == "chat":
        with pytest.raises(openai.APIError, match="before the model had finished"):
            list(events)
    else:
        assert [event.type for event in events] == ["response.failed"]
    assert server.count == 1


def test_the_budget_refuses_what_does_not_fit_and_still_serves_what_does(gateway, server):
    server.script = lambda seen: Say("ok", prompt=10, output=300)
    api = client(gateway(limits={"tokens": 1000})).chat.completions
    api.create(**HI, max_tokens=300)
    with pytest.raises(openai.APIStatusError, match="budget is spent") as refusal:
        api.create(**HI, max_tokens=900)
    api.create(**HI, max_tokens=300)
    assert (refusal.value.status_code, server.count) == (402, 2)


@pytest.mark.parametrize(("upstream", "status"), [(400, 400), (401, 502), (429, 429), (500, 502)])
def test_an_upstreams_failure_is_passed_on_and_the_gateway_goes_on(gateway, server, upstream, status):
    server.script, api = lambda seen: error(upstream), client(gateway()).chat.completions
    with pytest.raises(openai.APIStatusError) as failure:
        api.create(**HI)
    server.script = lambda seen: "ok"
    assert (failure.value.status_code, api.create(**HI).choices[0].message.content) == (status, "ok")


@pytest.mark.parametrize("path", ["chat/completions", "messages", "responses"])
def test_a_malformed_request_gets_a_400(gateway, server, path):
    url = gateway()
    odd = {"role": "user", "content": [{"type": "text", "text": 5}]}
    for body in (
        b"",
        b"[]",
        b"[" * 100_000,
        {},
        {"messages": 5, "input": 5},
        {"messages": [odd], "input": [odd]},
        HI | {"input": "x", "tools": [5]},
    ):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        with pytest.raises(urllib.error.HTTPError, match="400"):
            urllib.request.urlopen(urllib.request.Request(f"{url}/v1/{path}", data, {"x-api-key": TOKEN}))
    assert not server.requests


def test_the_command_prints_a_token_and_needs_it(server, tmp_path):
    server.script = lambda seen: "ok"
    command = [*FLEETABLE, "serve", "--model", "openai/m", "--base-url", f"{server.url}/v1", "--port", "0"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        try:
            url, token = process.stdout.readline().split()[3], process.stdout.readline().split()[1]
            assert url.startswith("http://127.0.0.1:")
            with pytest.raises(openai.AuthenticationError):
                client(url, "wrong").chat.completions.create(**HI)
            assert [model.id for model in client(url, token).models.list()] == ["m"]
            assert client(url, token).responses.create(model="x", input="hi").output_text == "ok"
        finally:
            process.terminate()
    assert (process.returncode, server.count) == (0, 1)


@pytest.mark.parametrize(("spoken", "stream"), [("chat", False), ("messages", True), ("responses", True)])
def test_any_client_reaches_gemini_and_its_signatures_go_back(gateway, server, spoken, stream):
    server.script = in_order(call("weather", city="Oslo"), Say("Sunny.", prompt=70))
    url = gateway("gemini", name="gemini/gemini-3.8-flash")
    assert AGENTS[spoken](url, stream, "sun") == ([{"city": "Oslo"}], "Sunny.", 70)
    last = server.requests[1]
    assert (last.body["generationConfig"]["temperature"], last.texts("tool")) == (0.5, ["sun"])
    assert last.entries[1]["parts"][0]["thoughtSignature"] == GEMINI_SIGNATURE


def test_a_cut_takes_claudes_unbound_thinking_out_of_a_clients_own_turns(gateway, server):
    server.script = lambda seen: call("weather", city="Oslo") if server.count < 8 else "Sunny."
    url = gateway(
        "messages", context=Cliff(kind="cliff", threshold=2500, keep_recent=1), name="anthropic/claude-opus-5-5"
    )
    api = anthropic.Anthropic(base_url=url, api_key=TOKEN, max_retries=0).messages
    ask = {"model": "any", "max_tokens": 99, "tools": [{"name": "weather", "input_schema": SCHEMA}]}
    messages = [{"role": "user", "content": "Go"}]
    while (reply := api.create(**ask, messages=messages)).stop_reason == "tool_use":
        result = {"type": "tool_result", "tool_use_id": reply.content[-1].id, "content": "sun " * 600}
        messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": [result]}]
    has_thinking = [seen.entries[-2]["content"][0]["type"] == "thinking" for seen in server.requests[1:]]
    assert has_thinking[has_thinking.index(False) + 1]  # What it thinks after the cut is kept.
