"""What Claude Code and Codex put in their requests: images, efforts within the conversation, and tools as items."""

import json

import anthropic
import openai
import pytest

from fleetable.agent.context.cliff import Cliff
from tests.gateway.test_serve import TOKEN, client
from tests.support.images import data_url, images_sent, picture
from tests.support.server import Say, call
from tests.support.studies import sql

CLAUDE = {"name": "anthropic/claude-sonnet-5-5"}
GPT = {"name": "openai-responses/gpt-6.1-sol"}
RED, BLUE = picture("red"), picture("blue")
LOOK = {"name": "look", "input_schema": {"type": "object", "properties": {}}}
TASK = {"role": "user", "content": "Go."}
EFFORT = {"role": "system", "content": "On Linux.", "output_config": {"effort": "max"}}
EXEC = {"type": "custom", "name": "exec", "description": "Run code."}
SLEEP = {"type": "function", "name": "sleep", "parameters": LOOK["input_schema"]}
GROUPS = [
    {"type": "namespace", "name": "functions", "description": "", "tools": [EXEC]},
    {"type": "namespace", "name": "clock", "description": "", "tools": [SLEEP]},
]
DECLARED = {"type": "additional_tools", "role": "developer", "tools": GROUPS}


def claude(url, messages, **more):
    api = anthropic.Anthropic(base_url=url, api_key=TOKEN, max_retries=0).beta.messages
    return api.create(model="any", max_tokens=2000, messages=messages, tools=[LOOK], betas=["b"], **more)


def block(data):
    return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data_url(data)[22:]}}


def with_images(protocol, url):
    """Send a red image from the user and, where the protocol allows it, a blue one from a tool."""
    if protocol == "messages":
        use = {"type": "tool_use", "id": "c", "name": "look", "input": {}}
        result = {"type": "tool_result", "tool_use_id": "c", "content": [block(BLUE)]}
        turns = zip(("user", "assistant", "user"), (block(RED), use, result), strict=True)
        claude(url, [{"role": role, "content": [part]} for role, part in turns])
    elif protocol == "responses":
        red, blue = ([{"type": "input_image", "image_url": data_url(data), "detail": "auto"}] for data in (RED, BLUE))
        use = {"type": "function_call", "call_id": "c", "name": "look", "arguments": "{}"}
        result = {"type": "function_call_output", "call_id": "c", "output": blue}
        client(url).responses.create(model="any", input=[{"role": "user", "content": red}, use, result])
    else:
        parts = [{"type": "image_url", "image_url": {"url": data_url(data)}} for data in (RED, BLUE)]
        client(url).chat.completions.create(model="any", messages=[{"role": "user", "content": parts}])


@pytest.mark.parametrize("upstream", ["chat", "messages", "responses", "gemini"])
def test_any_clients_images_reach_any_upstream_and_are_stored_once(gateway, server, tmp_path, upstream):
    server.script, url = lambda seen: "ok", gateway(upstream)
    for protocol in ("chat", "messages", "responses"):
        with_images(protocol, url)
    assert [images_sent(seen.body) for seen in server.requests] == [[RED, BLUE]] * 3
    assert sorted(body for (body,) in sql(tmp_path, "SELECT body FROM images")) == sorted([RED, BLUE])


def test_an_image_that_cant_be_shown_is_refused_with_its_cause(gateway, server):
    def send(url, address):
        content = [{"type": "image_url", "image_url": {"url": address}}]
        client(url).chat.completions.create(model="any", messages=[{"role": "user", "content": content}])

    with pytest.raises(openai.BadRequestError, match="not a PNG"):
        send(gateway(), data_url(b"no image"))
    with pytest.raises(openai.BadRequestError, match="reads only text"):
        send(gateway(name="openai/o3-mini"), data_url(RED))
    assert server.count == 0


def test_the_arms_effort_outranks_one_that_a_client_sets_within_the_conversation(gateway, server):
    server.script = lambda seen: "ok"
    only_effort = {"role": "system", "output_config": {"effort": "max"}}
    url = gateway("messages", reasoning="low", **CLAUDE)
    claude(url, [TASK, EFFORT], thinking={"type": "enabled", "budget_tokens": 1024, "display": "omitted"})
    claude(url, [TASK, only_effort])
    update = {"type": "configuration_update", "reasoning": {"effort": "high"}}
    client(gateway("responses", reasoning="low", **GPT)).responses.create(model="any", input=[TASK, update])
    claude(gateway("messages", **CLAUDE), [TASK, EFFORT])
    with_text, without, responses, unset = (seen.body for seen in server.requests)
    assert with_text["messages"] == [TASK, {"role": "system", "content": "On Linux."}]
    assert with_text["thinking"] == {"type": "adaptive", "display": "omitted"}
    assert (without["messages"], without["output_config"]) == ([TASK], {"effort": "low"})
    assert responses["input"][1]["reasoning"] == responses["reasoning"] == {"effort": "low"}
    assert unset["messages"] == [TASK, EFFORT]


def test_an_arm_without_thinking_takes_out_all_that_needs_it(gateway, server):
    server.script = lambda seen: "ok"
    asked = {"thinking": {"type": "adaptive", "display": "omitted"}, "output_config": {"effort": "high"}}
    edits = {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]}
    claude(gateway("messages", reasoning="none"), [TASK], context_management=edits, **asked)
    body = server.requests[0].body
    assert (body["thinking"], body["context_management"]) == ({"type": "disabled"}, {"edits": []})
    assert "output_config" not in body


def work(url, results):
    """Act as Claude Code does: a system turn follows the task, and each reply goes back with its result."""
    messages = [TASK, EFFORT]
    for content, *system in results:
        reply = claude(url, messages).content
        result = {"type": "tool_result", "tool_use_id": reply[-1].id, "content": content}
        messages += [{"role": "assistant", "content": reply}, {"role": "user", "content": [result]}, *system]
    claude(url, messages)


def test_a_cut_leaves_the_system_turn_before_a_reply_and_keeps_the_tools_that_dropped_ones_added(gateway, server):
    server.script = lambda seen: call("look")
    addition = {"type": "tool_addition", "tool": {"type": "tool_reference", "name": "look"}}
    results = [("a" * 2000, {"role": "system", "content": [addition]}), ("b" * 2000,), ("c" * 2000,)]
    work(gateway("messages", Cliff(kind="cliff", threshold=1000, keep_recent=1), **CLAUDE), results)
    turns = server.requests[-1].body["messages"]
    assert [turn["role"] for turn in turns] == ["user", "user", "system", "assistant", "user"]
    assert turns[2] == EFFORT | {"content": [{"type": "text", "text": "On Linux."}, addition]}


def test_cliff_drops_old_images_from_a_clients_own_turns(gateway, server):
    server.script, shots = lambda seen: call("look"), [picture((shade, 0, 0), (900, 900)) for shade in range(3)]
    work(
        gateway("messages", Cliff(kind="cliff", threshold=3000, keep_recent=1), **CLAUDE),
        [([block(shot)],) for shot in shots],
    )
    assert images_sent(server.requests[-1].body) == shots[2:]
    assert server.requests[-1].texts("tool")[:2] == ["[an earlier image, dropped to save space]"] * 2


@pytest.mark.parametrize("stream", [False, True])
def test_tools_that_come_as_an_item_are_translated_and_a_custom_ones_call_comes_back_as_text(gateway, server, stream):
    server.script = lambda seen: Say(calls=[("exec", {"input": "text(1)"}), ("clock__sleep", {})])
    api = client(gateway("messages", **CLAUDE)).responses
    if stream:
        with api.stream(model="any", input=[DECLARED, TASK]) as events:
            code, sleep = events.get_final_response().output
    else:
        code, sleep = api.create(model="any", input=[DECLARED, TASK]).output
    assert (server.requests[0].tools, server.requests[0].turns) == (["exec", "clock__sleep"], [("user", "Go.")])
    assert (code.type, code.name, code.input) == ("custom_tool_call", "exec", "text(1)")
    assert (sleep.type, sleep.namespace, sleep.name) == ("function_call", "clock", "sleep")
    calls = [{"type": "custom_tool_call", "call_id": code.call_id, "name": "exec", "input": code.input}]
    calls += [
        {"type": "function_call", "call_id": sleep.call_id, "namespace": "clock", "name": "sleep", "arguments": "{}"}
    ]
    outputs = [{"type": f"{item['type']}_output", "call_id": item["call_id"], "output": "1"} for item in calls]
    api.create(model="any", input=[DECLARED, TASK, *calls, *outputs])
    assert json.dumps({"input": "text(1)"}) in json.dumps(server.requests[1].body["messages"][1])
