"""Outside agents, in a real sandbox."""

import asyncio
import json
import re
from pathlib import Path

import pytest

from tests.support.images import data_url, images_sent, picture
from tests.support.server import Say, call, error, in_order
from tests.support.studies import cli, need, sums
from tests.support.vendors.replies import free_text_tools

AGENTS = Path(__file__).parents[2] / ".tools/agents"
AGENT = """
    import json, os, sys, urllib.request
    messages = [{"role": "user", "content": sys.stdin.read()}]
    while True:
        body, key = json.dumps({"model": "x", "messages": messages}).encode(), {"x-api-key": os.environ["OPENAI_API_KEY"]}
        reply = json.load(urllib.request.urlopen(urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, key)))
        text = reply["choices"][0]["message"]["content"]
        print("thinking 99", file=sys.stderr)
        if not text.startswith("$"):
            break
        messages += [{"role": "assistant", "content": text}, {"role": "user", "content": os.popen(text[1:] + " 2>&1").read()}]
    print(text)
"""


@pytest.fixture
def outside(study):
    need("bwrap")

    def make(script, **settings):
        fleet = {"kind": "command", "command": "python3 agent.py"}
        return study(script, **{"items": sums(1), "fleet": fleet, "workspace": "w"} | settings).write(
            "w/agent.py", AGENT
        )

    return make


def test_it_gets_accounts_and_a_transcript_and_no_way_out_but_the_gateway(outside, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-host-key")
    escape = f"$env; bash -c 'echo > /dev/tcp/127.0.0.1/{server.port}'"
    bench = outside(
        in_order(Say(escape, prompt=10), Say("1", prompt=20)),
        protocol="messages",
        model={"api_key_env": "OPENAI_API_KEY"},
    ).run()
    trial = bench.only()
    assert (trial["output"], trial["scores"], trial["tokens"]["input"], trial["calls"]) == ("1", {"numeric": 1}, 30, 2)
    assert [message["role"] for message in trial["messages"]] == ["user", "assistant", "user", "assistant"]
    assert "refused" in trial["messages"][2]["content"]
    assert "sk-host-key" not in trial["messages"][2]["content"]
    assert "1 of 1" in cli("replay", bench.path).stdout


@pytest.mark.parametrize(
    ("script", "settings", "outcome"),
    [
        (lambda seen: "$true", {"limits": {"turns": 3}}, "turn_limit"),
        (lambda seen: "$seq 300", {"limits": {"trial_tokens": 2000}, "model": {"max_tokens": 50}}, "token_limit"),
        (lambda seen: "$sleep 600", {"limits": {"trial_seconds": 3}}, "time_limit"),
        (lambda seen: asyncio.sleep(600), {"limits": {"trial_seconds": 3, "retries": 0}}, "retries_exhausted"),
        (lambda seen: error(400), {}, "rejected"),
        (lambda seen: error(400, "prompt is too long"), {}, "context_overflow"),
        (lambda seen: "1", {"fleet": {"kind": "command", "command": "no-such-agent"}}, "harness_error"),
    ],
)
def test_limits_hold_and_blame_falls_where_it_is_due(outside, script, settings, outcome):
    assert outside(script, **settings).run().only()["outcome"] == outcome


def test_after_a_crash_it_starts_again_and_the_journal_answers_what_it_has(outside, server):
    steps = in_order("$echo a >> log", "$echo b >> log", "$cat log", "1")

    async def script(seen):
        if server.count == 3:
            process.kill()
            await asyncio.sleep(60)
        return steps(seen)

    bench = outside(script)
    process = bench.start()
    process.wait()
    trial = bench.run().only()
    assert [seen.turn for seen in server.requests] == [0, 1, 2, 2, 3]
    assert (trial["messages"][-2]["content"], trial["calls"], trial["counts"]["flag:restarted"]) == ("a\nb\n", 4, 1)


PRESETS = {
    "mini-swe-agent": (
        "mini",
        "chat",
        call("bash", command="echo 1 > out; echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"),
    ),
    "claude-code": ("claude", "messages", call("Bash", command="echo 1 > out")),
    "codex": ("codex", "responses", call("exec_command", cmd="echo 1 > out")),
}
WITH_AGENTS = {
    "mounts": {"/opt/agents": str(AGENTS)},
    "env": {"PATH": "/opt/agents/bin:/usr/local/bin:/usr/bin:/bin", "PYTHONPATH": "/opt/agents"},
}
CURRENT_MODELS = {"messages": "anthropic/claude-sonnet-5-5", "responses": "openai-responses/gpt-6.1-sol"}


@pytest.mark.real
@pytest.mark.parametrize("translated", [False, True])
@pytest.mark.parametrize("preset", PRESETS)
def test_the_real_agents_work_through_the_gateway(outside, server, preset, translated):
    program, protocol, first = PRESETS[preset]
    need(AGENTS / "bin" / program)
    upstream = {"chat": "messages"}.get(protocol, "chat") if translated else protocol
    model = {"name": CURRENT_MODELS[upstream], "reasoning": "low"} if upstream in CURRENT_MODELS else {}

    def script(seen):
        if free_text_tools(seen) and server.count == 1:
            return Say(calls=[("exec", 'await tools.exec_command({cmd: "echo 1 > out"})')])
        return first if seen.tools and not seen.turn else "Done."

    trial = (
        outside(
            script,
            protocol=upstream,
            model=model,
            fleet={"kind": "command", "preset": preset},
            system="Mind the gap.",
            sandbox=WITH_AGENTS,
            scorers=[{"kind": "command", "run": "grep 1 out"}],
        )
        .run()
        .only()
    )
    assert (trial["outcome"], trial["error"], trial["scores"]) == ("completed", None, {"command": 1})
    assert any("Mind the gap." in str(seen.body) and "0+1" in str(seen.body) for seen in server.requests)
    if model:
        efforts = re.findall(r'"effort": "(\w+)"', json.dumps([seen.body for seen in server.requests]))
        assert set(efforts) == {"low"}


@pytest.mark.real
@pytest.mark.parametrize(
    ("preset", "upstream", "name"),
    [
        ("claude-code", "messages", CURRENT_MODELS["messages"]),
        ("claude-code", "responses", CURRENT_MODELS["responses"]),
        ("codex", "responses", CURRENT_MODELS["responses"]),
        ("codex", "chat", "openai-chat/gpt-6.1-sol"),
    ],
)
def test_under_current_names_they_see_the_tasks_image_and_work_under_cliff_with_the_arms_effort(
    outside, server, preset, upstream, name
):
    need(AGENTS / "bin" / PRESETS[preset][0])
    command = "seq 1500; echo done >> out"
    code = f"text(await tools.exec_command({{cmd: {command!r}}}))"
    work = Say(calls=[("exec", code if upstream == "responses" else {"input": code})])
    effort = "none" if upstream == "chat" else "low"

    def script(seen):
        if server.count > 3:
            return "Done."
        return work if preset == "codex" else call("Bash", command=command)

    bench = outside(
        script,
        items=[sums(1)[0] | {"photo": data_url(picture("red"))}],
        dataset={"images": "photo"},
        protocol=upstream,
        model={"name": name, "reasoning": effort},
        context={"kind": "cliff", "threshold": 1000, "keep_recent": 1},
        fleet={"kind": "command", "preset": preset},
        sandbox=WITH_AGENTS,
        scorers=[{"kind": "command", "run": "test $(wc -l < out) = 3"}],
    )
    trial = bench.run().only()
    assert (trial["outcome"], trial["error"], trial["scores"]) == ("completed", None, {"command": 1})
    assert [len(images_sent(seen.body)) for seen in server.requests] == [1] * 4
    assert set(re.findall(r'effort": "(\w+)"', json.dumps([seen.body for seen in server.requests]))) == {effort}
    assert trial["counts"]["compactions"] > 0
    assert sum(count for name, count in trial["counts"].items() if name.startswith("turn:")) == 4
    assert trial["counts"]["turn:valid_call"] == 3
