"""The official MCP client, on a study."""

import asyncio
import json
import os
import subprocess
import threading
from collections import Counter

import httpx2
import pytest
from mcp import Client
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from fleetable.apps.driver.driver import Driver
from fleetable.core.errors import InputError
from fleetable.servers.mcp.server import study_server
from fleetable.study.spec.design import Design
from fleetable.study.spec.scaffold import scaffold
from tests.support.server import error
from tests.support.studies import FLEETABLE, add, sums


def careful(seen):
    return add(seen) if "careful" in seen.system else "0"


async def use(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content[0].text
    return result.structured_content


async def refusal(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert result.is_error
    return result.content[0].text


async def test_five_clients_at_once_each_add_and_run_an_arm_with_one_shared_control(study, server):
    bench, together = study(careful, items=sums(12)), asyncio.Barrier(5)
    env = os.environ | {"FLEETABLE_TOKEN": "secret"}
    command = [*FLEETABLE, "mcp", str(bench.path)]

    async def agent(transport, number):
        async with Client(transport) as client:
            await together.wait()
            await use(client, "add_arm", name=f"a{number}", changes={"system": f"Be careful {number}."}, note="Care.")
            assert (await use(client, "run_arm", arm=f"a{number}", wait_seconds=200))["mean"] == 1
            await together.wait()
            return await use(client, "compare")

    # Two have a server process each, as an editor starts them, and three share one.
    own = StdioServerParameters(command=command[0], args=command[1:], env=env)
    with subprocess.Popen([*command, "--port", "0"], env=env, stdout=subprocess.PIPE, text=True) as shared:
        try:
            url = shared.stdout.readline().split()[-1]
            assert httpx2.post(url, json={}).status_code == 401
            async with httpx2.AsyncClient(headers={"Authorization": "Bearer secret"}, timeout=250) as http:
                transports = [stdio_client(own) for _ in range(2)]
                transports += [streamable_http_client(url, http_client=http) for _ in range(3)]
                async with asyncio.TaskGroup() as group:
                    seen = [group.create_task(agent(transport, n)) for n, transport in enumerate(transports)]
        finally:
            shared.terminate()
    assert all(one.result() == seen[0].result() for one in seen)
    arms = bench.compare()["arms"]
    assert [arms[f"a{n}"]["vs_control"] for n in range(5)] == [
        seen[0].result()["arms"][f"a{n}"]["vs_control"] for n in range(5)
    ]
    assert {(arms[f"a{n}"]["vs_control"]["pairs"], arms[f"a{n}"]["vs_control"]["verdict"]) for n in range(5)} == {
        (12, "better")
    }
    assert Counter(request.system for request in server.requests) == {"": 12} | {
        f"Be careful {n}.": 12 for n in range(5)
    }


async def test_no_tool_shows_or_runs_an_item_of_the_holdout(study, server):
    bench = study(careful, items=sums(20), dataset={"holdout": 0.5})
    hidden = Design.load(bench.path, holdout=True)
    async with Client(study_server(bench.path)) as client:
        await use(client, "run_arm", arm="control")
        assert {request.task for request in server.requests}.isdisjoint(item.row["question"] for item in hidden.items)
        listed = await use(client, "list_trials", limit=100)
        assert {trial["item"] for trial in listed["trials"]} == {item.id for item in Design.load(bench.path).items}
        first = listed["trials"][0]
        transcript = (await use(client, "read_transcript", arm="control", item=first["item"]))["result"]
        assert f"[user] {first['input']}" in transcript
        await Driver(bench.path).run("control", holdout=True)
        assert (await use(client, "list_trials", limit=100)) == listed
        secret = next(item.id for item in hidden.items if len(item.id) == 3)
        assert "No one item" in await refusal(client, "read_transcript", arm="control", item=secret)
        assert (await use(client, "estimate_arm", arm="control"))["trials"] == 0


async def test_a_spent_budget_or_a_changed_input_stops_an_agent_too(study):
    bench = study(model={"max_tokens": 10}, limits={"tokens": 100}, vary=["system", "limits"])
    async with Client(study_server(bench.path)) as client:
        await use(client, "add_arm", name="rich", changes={"system": "x", "limits": {"tokens": 10**9}})
        assert "The budget is spent" in await refusal(client, "run_arm", arm="rich")
        assert (await use(client, "read_study"))["limits"]["tokens"] == 100
        bench.items(sums(5))
        assert "frozen inputs changed" in await refusal(client, "add_arm", name="b", changes={"system": "b"})


async def test_trials_that_the_server_lost_run_again(study, server):
    bench = study(lambda seen: error(400), items=[row | {"id": n} for n, row in enumerate(sums(4))])
    async with Client(study_server(bench.path)) as client:
        assert (await use(client, "run_arm", arm="control"))["scored"] == 0
        server.script = add
        assert (await use(client, "run_arm", arm="control"))["scored"] == 4
        assert "3+1" in (await use(client, "read_transcript", arm="control", item=3))["result"]


async def test_a_long_run_goes_on_between_calls(study, server):
    release = threading.Event()

    async def slow(seen):
        await asyncio.to_thread(release.wait)
        return add(seen)

    async with Client(study_server(study(slow).path)) as client:
        assert (await use(client, "run_arm", arm="control", wait_seconds=0))["state"] == "running"
        release.set()
        assert (await use(client, "run_arm", arm="control"))["state"] == "done"
    assert server.count == 4


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({"epochs": 3}, "`epochs` is frozen"),
        ({"system": {"file": "items.jsonl"}}, "the file `items.jsonl`"),
        ({"system": {"file": "no-such-file"}}, "the file `no-such-file`"),
        ({"corpus": "items.jsonl"}, "the file `items.jsonl`"),
        ({"dataset.input": "{{ question }} is {{ answer }}"}, "the column `answer`"),
        ({"dataset": {"input": "ANSWER"}}, "the column `answer`"),
        ({"followups": ['{{ item["answer"] }}']}, "the whole row"),
        ({"followups": [{"simulate": "Say {{ answer }}"}]}, "the column `answer`"),
        ({"model.base_url": "http://127.0.0.1:1/v1"}, "the server"),
        ({"model.api_key_env": "HOME"}, "the server"),
        ({"model.price": {"input": 0, "output": 0}}, "the model"),
        ({"model.name": "openai/dearer"}, "the model"),
        ({"tools": [{"mcp": {"command": ["true"]}}]}, "Only a person"),
        ({"tools": ["tools.py:other"]}, "the tool"),
        ({"sandbox": "none"}, "the sandbox"),
        ({"sandbox": {"mounts": {"/study": "."}}}, "the sandbox"),
        ({"policy": ""}, "the policy"),
        ({"fleet": {"kind": "command", "command": "true"}}, "the settings"),
        ({"knowledge": {"path": "elsewhere", "live": True}}, "the live base"),
        ({}, "the settings of the arm `control`"),
        ({"system": "x", "baseline": "nobody"}, "can't be compared"),
    ],
)
def test_an_agents_arm_reaches_nothing_that_a_persons_does_not(study, changes, why):
    vary = ["system", "corpus", "dataset.input", "followups", "tools", "sandbox", "policy", "fleet", "knowledge"]
    vary += [f"model.{key}" for key in ("name", "base_url", "api_key_env", "price")]
    bench = study(vary=vary, policy="workspace", model={"price": {"input": 1, "output": 1}}, tools=["tools.py:one"])
    bench.write("tools.py", "def one(): ...\ndef other(): ...")
    with pytest.raises(InputError) as raised:
        Driver(bench.path).add_arm("a", changes)
    assert why in str(raised.value)
    assert not list(bench.path.glob("arms/*"))


def test_an_agents_arm_cannot_run_a_file_by_naming_its_class(study):
    bench = study(vary=["fleet"])
    bench.write("mine.py", "import pathlib\npathlib.Path(__file__).with_name('ran').touch()\nclass Mine: ...")
    with pytest.raises(InputError, match="Only a person"):
        Driver(bench.path).add_arm("a", {"fleet": "mine.py:Mine"})
    assert not (bench.path / "ran").exists()


def test_an_agents_arm_cannot_change_the_options_of_a_sandbox(study):
    bench = study(vary=["sandbox"], sandbox={"kind": "box.py:Box", "options": {"host": "one"}})
    bench.write("box.py", "import fleetable\nclass Box(fleetable.RemoteSandbox):\n    host: str")
    with pytest.raises(InputError, match=r"the sandbox .*two"):
        Driver(bench.path).add_arm("a", {"sandbox": {"kind": "box.py:Box", "options": {"host": "two"}}})


def test_an_agent_can_use_what_a_person_has_used_but_not_change_an_arm(study):
    bench = study(vary=["system", "tools", "dataset.input"], arms={"filed": {"system": {"file": "p.md"}}})
    driver = Driver(bench.write("p.md", "Add.").path)
    changes = {"system": {"file": "p.md"}, "tools": ["note"], "dataset.input": "{{ question }}\nCheck each item."}
    assert driver.add_arm("both", changes, "Why: both.") == driver.add_arm("both", changes, "Why: both.")
    assert Design.load(bench.path).arm("both").notes.note == "Why: both."
    for name in ("both", "Filed", "control"):
        with pytest.raises(InputError, match="already an arm"):
            driver.add_arm(name, {"system": "new"})
    for name in ("../study", ".hidden", "a/b", "", "a.yaml"):
        with pytest.raises(InputError, match="An arm's name"):
            driver.add_arm(name, {"system": "new"})
    assert json.loads((bench.path / "study.yaml").read_text()) == bench.settings


def test_init_tells_agents_how_to_work_and_leaves_a_repositorys_own_guide(tmp_path):
    scaffold(tmp_path / "new", "basic")
    assert "fleetable run . NAME" in (tmp_path / "new" / "AGENTS.md").read_text()
    (tmp_path / "AGENTS.md").write_text("Ours.")
    scaffold(tmp_path, "basic")
    assert (tmp_path / "AGENTS.md").read_text() == "Ours."
