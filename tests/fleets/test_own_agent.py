"""An agent that brings its own SDK, in this process or as a command in the user's virtual environment."""

import asyncio
import json
import subprocess
import sys
import textwrap

import pytest

from fleetable import InputError, Stopped
from fleetable.core.tasks import run_blocking
from fleetable.study.run.replay import replay
from fleetable.study.spec.design import Design
from tests.support.server import Say, error, in_order
from tests.support.studies import add, need, replays, sums

PRICED = {"price": {"input": 1, "output": 2}}
CHAT = """
import asyncio, os, openai

def client_of(gateway, kind=openai.AsyncOpenAI):
    return kind(base_url=gateway.base_url, api_key=gateway.api_key, max_retries=0)

async def chat(gateway, task):
    messages = [{"role": "system", "content": gateway.system or "."}, {"role": "user", "content": task}]
    async with client_of(gateway) as client:
        while True:
            text = (await client.chat.completions.create(model="any", messages=messages)).choices[0].message.content
            if not text.startswith("More"):
                return text
            messages += [{"role": "assistant", "content": text}, {"role": "user", "content": os.environ.get("SAY", "On.")}]

async def fleet(team):
"""
PLAIN = """
async with team.gateway() as gateway:
    return await chat(gateway, team.task)
"""


@pytest.fixture
def own(study):
    def make(script, body=PLAIN, **settings):
        bench = study(script, **{"items": sums(1), "fleet": "own.py:fleet", "model": PRICED} | settings)
        return bench.write("own.py", CHAT + textwrap.indent(textwrap.dedent(body), "    "))

    return make


def test_it_gets_the_arms_model_and_accounts_a_transcript_and_a_replay(own, server):
    script = in_order(Say("More.", prompt=10), Say("1", prompt=20))
    bench = own(script, protocol="messages", system="Be right.", model=PRICED | {"temperature": 0.5}).run()
    trial = bench.only()
    assert (trial["output"], trial["calls"], trial["tokens"]["input"]) == ("1", 2, 30)
    assert trial["usd"] == pytest.approx(50e-6)
    assert trial["seconds"] > 0
    assert [message["content"] for message in trial["messages"]] == ["Be right.", "0+1", "More.", "On.", "1"]
    assert {seen.body["temperature"] for seen in server.requests} == {0.5}
    assert "any" not in {seen.body["model"] for seen in server.requests}
    assert replays(bench)
    assert server.count == 2


def test_gateways_side_by_side_and_in_turn_keep_their_conversations_apart(own, server):
    body = """
    async def ask(task):
        async with team.gateway() as gateway:
            return await chat(gateway, task)
    return " ".join([*await team.gather(ask(f"{n}+1") for n in (1, 2, 2)), await ask("7+1")])
    """
    bench = own(add, body).run()
    assert (bench.only()["output"], bench.only()["calls"], len(bench.only()["other_agents"])) == ("2 3 3 8", 4, 3)
    assert replays(bench)


@pytest.mark.parametrize(("said", "calls", "flags"), [("On.", 1, {}), ("Other.", 2, {"restarted": 1})])
def test_after_a_stop_the_journal_answers_what_was_asked_before(own, server, monkeypatch, said, calls, flags):
    bench = own(lambda seen: error(401) if seen.turn == 2 else "More.")
    with pytest.raises(Stopped):
        bench.run()
    monkeypatch.setenv("SAY", said)
    server.script, before = in_order("More.", "More.", "1"), server.count
    assert bench.run().only()["output"] == "1"
    assert (server.count - before, bench.compare().arms["control"].flags) == (calls, flags)


def test_a_replay_names_the_request_that_differs(own, monkeypatch):
    bench = own(in_order("More.", "1")).run()
    monkeypatch.setenv("SAY", "Other.")
    design = Design.load(bench.path)
    (difference,) = run_blocking(replay(design, design.select([])))["differences"]
    assert difference["agent"].startswith("gateway-")


STUBBORN = """
async with team.gateway() as gateway:
    while True:
        try:
            return await chat(gateway, team.task)
        except Exception:
            await asyncio.sleep(0.01)
"""


@pytest.mark.parametrize(
    ("limits", "outcome"),
    [({"turns": 2}, "turn_limit"), ({"trial_tokens": 100}, "token_limit"), ({"trial_seconds": 1}, "time_limit")],
)
def test_a_limit_ends_even_an_agent_that_catches_every_error(own, limits, outcome):
    async def endless(seen):
        await asyncio.sleep(0.1)
        return Say("More 1", prompt=45)

    bench = own(endless, STUBBORN, limits=limits).run()
    assert (bench.only()["outcome"], bench.only()["output"]) == (outcome, "More 1")
    assert replays(bench)


def test_a_servers_failure_and_a_spent_budget_never_become_the_agents_answer(own, server):
    body = """
    async with team.gateway() as gateway:
        try:
            return await chat(gateway, team.task)
        except BaseException:
            return "0"
    """
    assert own(lambda seen: error(400), body).run().only()["outcome"] == "rejected"
    bench, before = own(add, body, limits={"tokens": 5}), server.count
    with pytest.raises(Stopped):
        bench.run()
    assert (bench.trials(), server.count) == ([], before)


def test_a_call_that_the_agent_gave_up_on_is_still_counted(own, tmp_path):
    async def slow(seen):
        (tmp_path / "asked").touch()
        await asyncio.sleep(1.5)  # The server's own shutdown waits one second.
        return "1"

    body = f"""
    async with team.gateway() as gateway:
        work = asyncio.ensure_future(chat(gateway, team.task))
        while not os.path.exists({str(tmp_path / "asked")!r}):
            await asyncio.sleep(0.01)
        work.cancel()
        return "none"
    """
    assert own(slow, body).run().only()["calls"] == 1


BLOCKING = """
def ask(gateway):
    with client_of(gateway, openai.OpenAI) as client:
        return client.responses.create(model="any", input=team.task).output_text
async with team.gateway() as gateway:
    return {}
"""


def test_a_blocking_client_works_in_a_thread_and_is_refused_on_the_loop(own):
    assert own(add, BLOCKING.format("await asyncio.to_thread(ask, gateway)")).run().only()["output"] == "1"
    with pytest.raises(InputError, match=r"blocking client.*asyncio\.to_thread"):
        own(add, BLOCKING.format("ask(gateway)")).run()


def test_cliff_compacts_the_agents_prompts(own, server):
    long = "More " + "words " * 200
    context = {"kind": "cliff", "threshold": 1000, "keep_recent": 1}
    bench = own(lambda seen: long if server.count < 8 else "1", context=context).run()
    assert bench.compare().arms["control"].compactions > 0
    assert len(server.requests[-1].turns) < 10 < len(bench.only()["messages"])


@pytest.mark.parametrize(
    ("settings", "words"),
    [({"context": {"kind": "window"}}, "full or cliff"), ({"policy": "p.cedar"}, "would guard nothing")],
)
def test_settings_that_the_gateway_could_not_apply_are_refused(own, settings, words):
    with pytest.raises(InputError, match=words):
        own(add, **settings).write("p.cedar", "permit(principal, action, resource);").run()


AGENT = """
    import json, os, sys, urllib.request
    import helper, installed, linked
    body = json.dumps({"model": "x", "messages": [{"role": "user", "content": sys.stdin.read()}]}).encode()
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, {"x-api-key": os.environ["OPENAI_API_KEY"]})
    text = json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]
    print(json.dumps([text, helper.WORD, sys.prefix, [os.path.exists(path) for path in sys.argv[1:]]]))
"""


def test_a_command_runs_in_the_users_venv_and_sees_no_more_of_their_project(study, tmp_path):
    need("bwrap")
    venv = tmp_path / "my env"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    (packages,) = venv.glob("lib/*/site-packages")
    (packages / "project.pth").write_text(f"{tmp_path}\n")  # An editable install of the project around the study.
    for file in (packages / "installed.py", tmp_path / "linked/__init__.py", tmp_path / ".env", venv / "pip.conf"):
        file.parent.mkdir(exist_ok=True)
        file.touch()
    hidden = f"{tmp_path}/.env {tmp_path}/study0/items.jsonl '{venv}/pip.conf'"
    fleet = {"kind": "command", "venv": "../my env", "command": f"python agent.py {hidden}"}
    bench = study(items=sums(1), fleet=fleet).write("agent.py", AGENT).write("helper.py", "WORD = 'old'").run()
    trial = bench.only()
    assert trial["error"] is None
    assert json.loads(trial["output"]) == ["1", "old", str(venv), [False] * 3]

    bench.write("helper.py", "WORD = 'new'")
    with pytest.raises(InputError, match=r"agent\.py: edited"):
        bench.run()


@pytest.mark.parametrize(
    ("settings", "words"), [({}, "no working bin/python"), ({"sandbox": {"image": "python"}}, "can't run in an image")]
)
def test_a_venv_that_cannot_work_is_refused_before_any_trial(study, settings, words):
    bench = study(fleet={"kind": "command", "venv": "env", "command": "python -V"}, **settings).write("env/x", "")
    with pytest.raises(InputError, match=words):
        bench.run()
