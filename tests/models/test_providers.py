"""Each provider against a server that refuses what its vendor would. The clouds are in tests/chaos/test_clouds.py."""

import json
import os
import re

import pytest

from fleetable import InputError, Stopped
from fleetable.agent.transcript import read_conversations
from fleetable.core.prompts import using_prompts
from fleetable.models.providers import PROVIDERS
from fleetable.models.settings import ModelSettings
from fleetable.study.spec.design import Design
from fleetable.study.spec.reading import reading
from tests.support.server import Say, call, error, in_order
from tests.support.studies import Bench, add, replays, sums
from tests.support.vendors import rules, sdk_types
from tests.support.vendors.readme import ROOT, assert_passes, example
from tests.support.vendors.replies import THOUGHT

CLAUDE, GPT, GEMINI = "anthropic/claude-sonnet-5-5", "openai/gpt-6.1-sol", "gemini/gemini-3.8-flash"
ECHO = "def echo(text: str) -> str:\n    return text\n"


@pytest.fixture
def vendors(server, monkeypatch):
    """Puts the scripted server in the place of each vendor's own host."""
    for name in ("openai", "openai-chat", "openai-responses", "openrouter", "anthropic", "gemini"):
        provider = PROVIDERS.load(name)
        url = server.url if name in ("anthropic", "gemini") else f"{server.url}/v1"
        monkeypatch.setitem(PROVIDERS._imported, name, provider._replace(base_url=url))
        monkeypatch.setenv(provider.key_env, f"key-in-{provider.key_env}")


@pytest.fixture
def one(tmp_path, vendors):
    def make(name, settings=None, **model):
        return Bench(tmp_path / "one", {"name": name, **model}, sums(1), **settings or {}).write("t.py", ECHO)

    return make


@pytest.mark.parametrize(
    ("model", "path", "key_header"),
    [
        ({}, "/v1/messages", "x-api-key"),
        ({"stream": True, "reasoning": "high"}, "/v1/messages", "x-api-key"),
        ({"name": GPT}, "/v1/responses", "Authorization"),
        ({"name": "openai-chat/gpt-6.1-sol", "reasoning": "none"}, "/v1/chat/completions", "Authorization"),
        ({"name": "openrouter/anthropic/claude-haiku-4.5"}, "/v1/chat/completions", "Authorization"),
        ({"name": GEMINI}, "/v1beta/models/gemini-3.8-flash:generateContent", "x-goog-api-key"),
        ({"name": GEMINI, "stream": True}, "/v1beta/models/gemini-3.8-flash:streamGenerateContent", "x-goog-api-key"),
    ],
)
def test_the_readme_example_passes_with_a_tool_and_cliff(tmp_path, server, vendors, model, path, key_header):
    assert_passes(example(tmp_path, server, **model), server)
    assert {seen.http.path for seen in server.requests} == {path}
    assert "key-in-" in server.requests[0].headers[key_header]


def test_every_model_that_the_docs_and_templates_name_is_current():
    files = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("src/fleetable/**/*.yaml")]
    files += [*ROOT.glob("src/fleetable/cli/**/*.py"), *ROOT.glob("src/fleetable/apps/**/*.py")]
    pattern = r"/(?:\w+\.)*((?:claude-[a-z]+|gpt|gemini)-\d[\w.-]*\w|gpt-\d)"
    named = {(name, file.name) for file in files for name in re.findall(pattern, file.read_text())}
    assert {name.partition("-")[0] for name, _ in named} == {"claude", "gpt", "gemini"}
    assert [found for found in sorted(named) if not rules.is_current(found[0])] == []
    assert not rules.is_current("claude-sonnet-4-5")


@pytest.mark.parametrize(
    ("protocol", "body", "fault"),
    [
        ("chat", {"model": "m", "messages": [{"role": "tool", "content": "x"}]}, "messages.0.tool_call_id"),
        ("chat", {"model": "m", "messages": [], "temperature": "hot"}, "temperature"),
        ("responses", {"input": [{"role": "user", "content": "x", "mood": 1}]}, "input.0.mood"),
        ("messages", {"model": "m", "messages": []}, "max_tokens"),
        ("gemini", {"contents": [{"parts": [{"txt": "x"}]}]}, "txt"),
    ],
)
def test_the_sdks_types_refuse_a_malformed_request(protocol, body, fault):
    assert fault in sdk_types.problem(protocol, body)


@pytest.mark.parametrize(
    ("settings", "version", "protocol"),
    [
        ({}, 2, "responses"),
        ({}, 1, "chat"),
        ({"base_url": "http://127.0.0.1:8000/v1"}, 2, "chat"),
        ({"seed": 0}, 2, "chat"),
        ({"stop": "END"}, 2, "chat"),
        ({"extra_body": {"logprobs": True}}, 2, "chat"),
    ],
)
def test_openai_uses_responses_unless_the_study_needs_chat_completions(settings, version, protocol):
    with using_prompts(version):
        assert ModelSettings(name=GPT, **settings).protocol == protocol


def test_a_study_that_was_frozen_under_the_first_prompts_keeps_chat_completions(one, server):
    bench = one(GPT)
    bench.freeze()
    lock = bench.path / "study.lock"
    lock.write_text(re.sub(r'("?prompts"?: )2', r"\g<1>1", lock.read_text()))
    assert bench.run().only()["outcome"] == "completed"
    assert server.requests[0].protocol == "chat"


@pytest.mark.parametrize("context", ["cliff", "window"])
def test_claude_keeps_the_thinking_that_a_cut_has_not_unbound(tmp_path, server, vendors, context):
    bench = example(tmp_path, server, context)
    assert_passes(bench, server)
    turns = [turn for seen in server.requests for turn in seen.entries[-2:] if turn["role"] == "assistant"]
    has_thinking = [turn["content"][0]["type"] == "thinking" for turn in turns]
    assert any(has_thinking)
    assert not all(has_thinking)
    assert replays(bench)


def test_a_summary_unbinds_claudes_thinking_too(tmp_path, server, vendors):
    bench = example(tmp_path, server, "summary")
    agent = server.script
    server.script = lambda seen: agent(seen) if seen.tools else "So far I have read some pages."
    assert {trial["outcome"] for trial in bench.run().trials()} == {"completed"}
    assert any("So far" in str(seen.body) for seen in server.requests)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("name", [CLAUDE, GPT, GEMINI])
def test_reasoning_is_asked_for_shown_and_sent_back_signed(one, server, name, stream):
    server.script = in_order(call("echo", text="x"), "1")
    bench = one(name, {"tools": ["t.py:echo"]}, stream=stream).run()
    with reading(Design.load(bench.path)) as connection:
        (messages,) = read_conversations(connection, bench.only()["trial"]).values()
    assert (messages[-1].content, messages[-1].reasoning) == ("1", THOUGHT)
    sent_back = json.dumps(server.requests[1].entries)
    assert any(mark in sent_back for mark in ('"signature"', '"sealed"', rules.GEMINI_SIGNATURE))


def test_an_account_that_may_not_see_reasoning_goes_on_without_it(one, server):
    words = "Your organization must be verified to generate reasoning summaries."
    server.script = lambda seen: error(400, words) if "reasoning" in seen.body else "1"
    assert one(GPT, {"followups": ["Sure?"]}).run().only()["outcome"] == "completed"
    assert server.count == 3


@pytest.mark.parametrize(
    ("model", "words", "remedy"),
    [
        ({"name": "anthropic/claude-sonnet-4-5"}, "404: model: claude-sonnet-4-5", "Correct `model.name`"),
        ({"name": "openai/gpt-5"}, "404", "Correct `model.name`"),
        ({"name": "anthropic/claude-haiku-4-5", "reasoning": "low"}, "adaptive thinking is not", "`model.reasoning`"),
        ({"name": CLAUDE, "reasoning": 2000}, "thinking.type.enabled", "`model.reasoning`"),
        (
            {"name": "anthropic/claude-haiku-4-5", "reasoning": 2000, "max_tokens": 1500},
            "greater",
            "`model.max_tokens`",
        ),
        ({"name": CLAUDE, "temperature": 0}, "deprecated", "`model.temperature`"),
        ({"name": "openai-chat/gpt-6.1-sol"}, "Function tools", "openai-responses/gpt-6.1-sol"),
        ({"name": "openai-chat/gemini-3.8-flash", "seed": 1}, 'Unknown name "seed"', "`model.seed`"),
        ({"name": "openai/gpt-5.5", "extra_body": {"top_k": 1}}, "top_k", "`model.extra_body`"),
    ],
)
def test_a_wrong_setting_stops_the_run_at_its_first_call(tmp_path, server, vendors, model, words, remedy):
    bench = Bench(tmp_path, model, sums(20), tools=["t.py:echo"], limits={"concurrency": 1}).write("t.py", ECHO)
    with pytest.raises(Stopped) as stop:
        bench.run()
    assert words in str(stop.value)
    assert remedy in str(stop.value)
    assert (len(server.take_refusals()), bench.trials()) == (1, [])


def test_a_refused_tool_stops_the_run_unless_it_is_one_items(study, server):
    def script(seen):
        return (
            error(400, "Invalid schema for function 'echo': array schema missing items") if seen.task == "0+1" else "2"
        )

    with pytest.raises(Stopped, match="missing items\nThe server refuses a tool's definition"):
        study(script, tools=["t.py:echo"]).write("t.py", ECHO).run()
    items = [row | {"functions": [{"name": "echo"}]} for row in sums(2)]
    trials = study(script, items=items, tools=[{"column": "functions"}]).run().trials()
    assert [trial["outcome"] for trial in trials] == ["rejected", "completed"]


def test_a_server_that_will_not_stream_is_answered_with_the_setting(study):
    bench = study(lambda seen: error(400, "Your organization must be verified to stream this model."))
    with pytest.raises(Stopped, match=r"Set `model\.stream` to false"):
        bench.run()


@pytest.mark.parametrize(
    ("status", "words"),
    [(400, "messages.1.content.0: `thinking` blocks cannot be modified"), (404, "Item with id 'rs_1' not found.")],
)
def test_a_refusal_of_one_conversation_is_not_blamed_on_a_setting(study, status, words):
    bench = study(lambda seen: error(status, words), items=sums(1), protocol="messages", model={"reasoning": "low"})
    assert bench.run().only()["outcome"] == "rejected"


def test_a_thinking_budget_gives_way_to_a_trials_last_tokens(one, server):
    server.script = add
    bench = one("anthropic/claude-haiku-4-5", {"limits": {"trial_tokens": 3000}}, reasoning=4000)
    assert bench.run().only()["outcome"] == "completed"
    body = server.requests[0].body
    assert body["thinking"]["budget_tokens"] == body["max_tokens"] - 1 < 3000


@pytest.mark.parametrize(
    ("model", "streams"),
    [
        ({"name": CLAUDE, "max_tokens": 21_333}, False),
        ({"name": CLAUDE, "max_tokens": 21_334}, True),
        ({"name": CLAUDE, "max_tokens": 64_000, "stream": False}, False),
        ({"name": GPT, "reasoning": "high"}, True),
        ({"name": GEMINI, "max_tokens": 64_000}, True),
    ],
)
def test_a_reply_that_may_be_long_is_streamed_under_the_same_identity(one, server, model, streams):
    assert one(**model).run().only()["scores"] == {"numeric": 1}
    assert server.requests[0].body.get("stream", False) is streams
    assert "stream" not in ModelSettings(**model).identity()


@pytest.mark.parametrize(
    ("protocol", "sent"),
    [
        ("chat", lambda body: body["stop"]),
        ("messages", lambda body: body["stop_sequences"]),
        ("gemini", lambda body: body["generationConfig"]["stopSequences"]),
    ],
)
def test_stop_sequences_are_sent_by_each_protocols_name(study, server, protocol, sent):
    study(items=sums(1), protocol=protocol, model={"stop": "END"}).run()
    assert sent(server.requests[0].body) == ["END"]
    with pytest.raises(InputError, match="takes no stop sequences"):
        study(protocol="responses", model={"stop": ["END"]}).run()


def test_geminis_own_settings_are_added_and_cannot_lift_the_limit(one, server):
    one(GEMINI, max_tokens=50, seed=7, reasoning="low", extra_body={"generationConfig": {"topK": 3}}).run()
    thinking = {"thinkingLevel": "LOW", "includeThoughts": True}
    expected = {"maxOutputTokens": 50, "seed": 7, "thinkingConfig": thinking, "topK": 3}
    assert server.requests[0].body["generationConfig"] == expected
    with pytest.raises(InputError, match="can't set `maxOutputTokens`"):
        one(GEMINI, extra_body={"generationConfig": {"maxOutputTokens": 9000}}).run()


def test_deepseek_gets_its_reasoning_back_on_every_turn(study, server):
    def script(seen):
        message = {"content": "1", "reasoning_content": "hmm"}
        return {"choices": [{"message": message, "finish_reason": "stop"}]}

    settings = {"model": {"name": "openai/deepseek-v4"}, "tools": ["t.py:echo"], "followups": ["Sure?"]}
    assert study(script, items=sums(1), **settings).write("t.py", ECHO).run().only()["outcome"] == "completed"
    assert server.requests[1].entries[1]["reasoning_content"] == "hmm"


def test_openai_takes_a_tool_with_no_properties_and_two_long_names(tmp_path, server, vendors):
    functions = [{"name": "x" * 70 + end, "parameters": {"type": "object"}} for end in "ab"]
    server.script = lambda seen: Say("1")
    items = [sums(1)[0] | {"functions": functions}]
    assert Bench(tmp_path, GPT, items, tools=[{"column": "functions"}]).run().only()["outcome"] == "completed"
    assert len(set(server.requests[0].tools)) == 2


def test_a_key_in_a_header_keeps_openais_key_from_being_sent_too(study, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-not-for-azure")
    study(items=sums(1), model={"headers": {"api-key": "azure-key"}}).run()
    headers = server.requests[0].headers
    assert (headers["api-key"], "Authorization" in headers) == ("azure-key", False)


def test_a_studys_env_file_gives_the_key_and_the_address_for_that_run_only(study, server, monkeypatch):
    monkeypatch.setenv("TEAM", "from-the-shell")
    bench = study(items=sums(1), model={"base_url": "${MODEL_HOST}/v1", "headers": {"X-Team": "${TEAM}"}})
    with pytest.raises(Stopped, match=r"uses \$\{MODEL_HOST\}"):
        bench.run()
    lines = ['export OPENAI_API_KEY="sk-from-the-file"', f"MODEL_HOST={server.url} # ours", "TEAM=from-the-file"]
    (bench.path / ".env").write_text("\r\n".join(lines), "utf-8-sig")
    assert bench.run().only()["outcome"] == "completed"
    headers = server.requests[0].headers
    assert (headers["Authorization"], headers["X-Team"]) == ("Bearer sk-from-the-file", "from-the-shell")
    assert "OPENAI_API_KEY" not in os.environ
    assert str(server.port) not in (bench.path / "study.lock").read_text()


def test_a_variable_that_makes_no_url_is_named(study, monkeypatch):
    monkeypatch.setenv("MODEL_HOST", "gpu-box")
    with pytest.raises(InputError, match=r"is \$\{MODEL_HOST\}/v1, which should come out as a URL"):
        study(model={"base_url": "${MODEL_HOST}/v1"}).run()
