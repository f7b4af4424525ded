"""Every command that can call a model holds its cap, and refuses a cap on money when the price is unknown."""

import asyncio
import json
from contextlib import suppress

import aiohttp
import pytest
import typer
from mcp import Client

from fleetable.agent.settings import Limits
from fleetable.cli import app
from fleetable.gateway.serve import serve
from fleetable.models.settings import ModelSettings
from fleetable.servers.mcp.server import study_server
from fleetable.servers.slack import app as slack_app
from fleetable.servers.slack.config import Config
from tests.support.commands import command
from tests.support.forges import commit
from tests.support.funnels import TRIAGE, Funnel
from tests.support.server import Say, call
from tests.support.slack import ENV, Slack, until
from tests.support.studies import Bench, add, need, sums

REPLY_TOKENS = 4096
CAP = 15_000
"""It has room for the first call of any command, and for no more than three."""

NEVER_CALL_A_MODEL = {
    *("init", "import", "arms sweep", "freeze", "status", "replay", "copy", "compare", "report", "show"),
    *("export", "check", "proxy", "policy explain", "approve", "tell", "audit", "skills lint", "schema"),
    *("funnel report", "funnel verdicts", "funnel why", "funnel serve", "funnel export"),
    *("knowledge search", "knowledge why", "knowledge conflicts", "knowledge retract", "knowledge prune"),
    *("knowledge export", "judge sample", "judge label", "judge draft", "judge agree", "versions"),
}
SERVERS = {"serve", "mcp", "slack", "view"}
"""They run until they are stopped, so each has a test of its own: below, or for `view` with the viewer's forks."""
JOBS = {}


def job(name):
    """Register a function that prepares a command's files, and gives its arguments.

    A name has a flag if that flag gives the command another way to call a model.
    """
    return lambda prepare: JOBS.setdefault(name, prepare)


class Scene:
    """A folder, some caps, and an unpriced model whose every reply is as dear as it can be."""

    def __init__(self, path, server, **caps):
        self.path, self.server, self.caps = path, server, caps
        self.model = server.model(max_tokens=REPLY_TOKENS)
        self.model_flags = ["--model", self.model["name"], "--base-url", self.model["base_url"]]
        self.flags = [*self.model_flags, *(word for cap, value in caps.items() for word in (f"--{cap}", value))]
        self.judge = {"kind": "judge", "rubric": "Is it good?", "model": self.model}
        self.billed = 0
        self.calls = 0
        server.script = self.dear

    def dear(self, seen):
        """An agent with tools never finishes, and no other caller can read the answer."""
        reply = call("no_such_tool") if seen.tools else Say("Hello.")
        reply.prompt = seen.size // 4
        reply.output = seen.body.get("max_tokens", REPLY_TOKENS) - 1
        self.billed += reply.prompt + reply.output
        self.calls += 1
        return reply

    def study(self, **settings):
        return Bench(self.path / "study", self.model, items=sums(20), limits=self.caps, **settings)

    def finished_study(self):
        """The study ran cheaply on a model with a price, so only the command's own model can be refused."""
        self.server.script = lambda seen: Say(add(seen), prompt=1, output=1)
        model = self.server.model(max_tokens=5, price={"input": 1, "output": 1})
        bench = Bench(self.path / "study", model, limits=self.caps).run()
        self.billed = 2 * self.server.count
        self.server.script = self.dear
        return bench

    def failed_study(self):
        """One trial failed cheaply before there were caps. A fork can only go on with that trial's own model."""
        self.server.script = lambda seen: Say("It is 99.", prompt=1, output=1)
        bench = Bench(self.path / "study", self.model, items=sums(1)).run()
        self.billed = 2 * self.server.count
        self.server.script = self.dear
        return bench.set(limits=self.caps)

    def lower_cap(self, bench, tokens):
        """For a command that makes only one or two calls."""
        if "tokens" in self.caps:
            self.caps["tokens"] = tokens
            bench.set(limits=self.caps)

    def table(self, rows):
        (self.path / "table.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return self.path / "table.jsonl"

    def repository(self):
        need("bwrap")
        return commit(self.path / "app", {"a.txt": "old\n"})


OUTPUTS = [{"input": "Add.", "output": f"It is {n}.", "truth": n % 2 == 0, "time": "2026-03-01"} for n in range(20)]


@job("run")
@job("demo")
def _run(scene):
    return [scene.study().path]


@job("run --race")
@job("run --sequential")
def _race(scene):
    return [scene.study(arms={"kind": {"system": "Be kind."}, "curt": {"system": "Be curt."}}).path]


@job("gate --against")
def _gate(scene):
    bench = scene.study(margin=0.1)
    bench.freeze()
    commit(bench.path, {})
    return ["HEAD", bench.set(system="Be kind.").path]


@job("fork --turn")
def _fork_at_a_turn(scene):
    return [1, scene.failed_study().path, "control", "q0", "--message", "Think again."]


@job("fork --find")
def _find_the_decisive_turn(scene):
    return [scene.failed_study().path, "control", "q0"]


@job("rescore")
def _rescore(scene):
    bench = scene.finished_study().set(scorers=["numeric", scene.judge])
    bench.freeze()
    return [bench.path]


@job("research")
def _research(scene):
    (scene.path / "docs").mkdir()
    (scene.path / "docs/ferry.md").write_text("The ferry carries salt.")
    return ["What is carried?", "--corpus", scene.path / "docs", "--dir", scene.path / "job", *scene.flags]


@job("swarm")
@job("task")
def _code(scene):
    return ["Renew a.txt", "--repo", scene.repository(), "--check", "false", "--dir", scene.path / "job", *scene.flags]


@job("funnel run")
def _funnel(scene):
    return [Funnel(scene.path / "funnel", scene.model, [TRIAGE | {"batch": 1}], limits=scene.caps).path]


@job("explore")
def _explore(scene):
    return [scene.study(dataset={"holdout": 0.5}).path]


@job("ablate")
def _ablate(scene):
    return [scene.study(dataset={"holdout": 0.5}, system="# One\nAdd.\n# Two\nBe kind.", margin=0.15).path]


@job("grow")
def _grow(scene):
    need("bwrap")
    return [scene.study(vary=["fleet"]).path]


@job("skills route")
def _route(scene):
    skills = Bench(scene.path / "skills", scene.model)
    skills.write("sums/SKILL.md", "---\nname: sums\ndescription: Find the total of numbers.\n---\nAdd them.\n")
    examples = "; ".join(f"Add {n} and 1" for n in range(20))
    skills.write("RESOLVER.md", f"| Task | Skill | Examples |\n|---|---|---|\n| Adding | `sums` | {examples} |\n")
    return [skills.path, *scene.flags]


@job("skills make")
def _make(scene):
    bench = scene.finished_study().set(vary=["system", "skills"])
    scene.lower_cap(bench, 8000)
    bench.freeze()
    return [bench.path, *scene.model_flags]


@job("knowledge add")
def _add(scene):
    facts = scene.table({"text": f"The rate limit is {n} requests.", "source": f"page {n}"} for n in range(20))
    return ["--file", facts, "--base", scene.path / "facts", *scene.flags]


@job("judge modes")
def _modes(scene):
    bench = scene.finished_study()
    scene.lower_cap(bench, 8000)
    label = {"trial": bench.trials()[0]["trial"], "rater": "script", "label": "fail", "note": "It is curt."}
    bench.write("labels.jsonl", json.dumps(label))
    return [bench.path, *scene.model_flags]


@job("judge calibrate")
def _calibrate(scene):
    return [scene.table(OUTPUTS), "--label", "truth", "--judge", scene.study(scorers=[scene.judge]).path]


@job("scan")
def _scan(scene):
    return [scene.finished_study().path, "--max-tokens", REPLY_TOKENS, *scene.model_flags]


@job("monitor")
def _monitor(scene):
    return [scene.table(OUTPUTS), "--rubric", "Is it good?", "--dir", scene.path / "monitor", *scene.flags]


@job("probe")
def _probe(scene):
    return ["--max-tokens", REPLY_TOKENS, *scene.flags]


def commands(group, prefix=""):
    for name, member in group.commands.items():
        if hasattr(member, "commands"):
            yield from commands(member, f"{prefix}{name} ")
        else:
            yield prefix + name


def test_every_command_is_known_to_call_a_model_or_not():
    jobs = {name.partition(" --")[0] for name in JOBS}
    assert sorted(commands(typer.main.get_command(app))) == sorted([*jobs, *SERVERS, *NEVER_CALL_A_MODEL])


@pytest.mark.parametrize("name", JOBS)
def test_a_command_stops_at_its_cap(name, tmp_path, server):
    scene = Scene(tmp_path, server, tokens=CAP)
    assert "The budget is spent" in command(*name.split(), *JOBS[name](scene), status=3)
    assert scene.calls > 0
    assert scene.billed <= scene.caps["tokens"]


@pytest.mark.parametrize("name", JOBS)
def test_a_command_refuses_a_cap_on_money_when_the_price_is_unknown(name, tmp_path, server):
    scene = Scene(tmp_path, server, usd=1)
    assert "openai/scripted has no known price" in command(*name.split(), *JOBS[name](scene), status=2)
    assert scene.calls == 0


def test_a_check_of_hidden_tests_asks_neither_the_agent_nor_a_judge(tmp_path, server):
    need("bwrap")
    scene = Scene(tmp_path, server, tokens=CAP)
    tests = {"kind": "command", "run": "test -f done", "solution": {"run": "touch done"}}
    assert "1 of 1 items" in command("check", scene.study(scorers=[scene.judge, tests]).items(sums(1)).path)
    assert scene.calls == 0


@pytest.mark.parametrize("name", ["serve", "slack"])
def test_a_server_does_not_start_with_a_cap_on_money_and_an_unknown_price(name, tmp_path, server, monkeypatch):
    scene = Scene(tmp_path, server, usd=1)
    for variable, value in ENV.items():
        monkeypatch.setenv(variable, value)
    (tmp_path / "coworker.yaml").write_text(json.dumps({"model": scene.model, "limits": scene.caps}))
    arguments = {"serve": ["--dir", tmp_path, *scene.flags], "slack": [tmp_path, "--api-url", server.url]}[name]
    assert "has no known price" in command(name, *arguments, "--port", 0, status=2)


@pytest.mark.parametrize(("caps", "refusal"), [({"tokens": CAP}, "budget is spent"), ({"usd": 1}, "no known price")])
async def test_an_agent_that_runs_an_arm_over_mcp_is_held_to_the_studys_budget(caps, refusal, tmp_path, server):
    scene = Scene(tmp_path, server, **caps)
    async with Client(study_server(scene.study().path)) as client:
        result = await client.call_tool("run_arm", {"arm": "control"})
    assert refusal in result.content[0].text
    assert scene.billed <= caps.get("tokens", 0)


async def stop(task):
    task.cancel()
    with suppress(asyncio.CancelledError):
        await task


async def test_the_gateway_stops_at_its_cap(tmp_path, server):
    scene, urls, statuses = Scene(tmp_path, server, tokens=CAP), [], []
    serving = asyncio.create_task(
        serve(ModelSettings(**scene.model), Limits(**scene.caps), None, tmp_path, 0, "token", urls.append)
    )
    await until(lambda: urls)
    async with aiohttp.ClientSession(headers={"x-api-key": "token"}) as http:
        for _ in range(4):
            body = {"messages": [{"role": "user", "content": "Hello."}]}
            async with http.post(f"{urls[0]}/v1/chat/completions", json=body) as response:
                statuses.append(response.status)
    await stop(serving)
    assert statuses == [200, 200, 200, 402]
    assert scene.billed <= CAP


async def test_the_slack_coworker_stops_at_its_cap(tmp_path, server, monkeypatch):
    scene, said = Scene(tmp_path, server, tokens=CAP), []
    for variable, value in ENV.items():
        monkeypatch.setenv(variable, value)
    monkeypatch.delenv("SLACK_APP_TOKEN", raising=False)
    (tmp_path / "coworker.yaml").write_text(json.dumps({"model": scene.model, "limits": scene.caps}))
    async with Slack() as slack:
        serving = asyncio.create_task(slack_app.serve(Config(tmp_path), 0, f"{slack.url}/api", said.append))
        await until(lambda: said)
        slack.events_url = said[0].split()[-1]
        await slack.say("@bot why?")
        await slack.shows("The budget is spent")
        await stop(serving)
    assert 0 < scene.billed <= CAP
