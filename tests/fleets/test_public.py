"""A user's own fleet can do what the swarm does, with public names alone."""

import re
import subprocess
from pathlib import Path

import pytest

from fleetable import InputError
from tests.support.server import call
from tests.support.studies import need, replays, sql, sums

DOCS = Path(__file__).parents[2] / "docs" / "fleets.md"


@pytest.fixture(autouse=True)
def _needs():
    need("bwrap")


def test_the_documented_relay_lands_what_passes_and_replays(study, server):
    (code,) = [block for block in re.findall(r"```python\n(.*?)```", DOCS.read_text(), re.S) if "def relay" in block]
    replies = iter(
        [
            *(call("write_file", path="first", content="good"), "done"),
            *(call("write_file", path="second", content="BAD"), "done"),
            *(call("bash", command="ls > third"), call("claim", task="list the files"), "done"),
        ]
    )
    fleet = {"kind": "fleet.py:relay", "n": 3, "check": "! grep -q BAD *"}
    scorer = {"kind": "command", "run": "grep -q first third && ! test -e second"}
    bench = study(lambda seen: next(replies), items=sums(1), fleet=fleet, workspace="start", scorers=[scorer])
    trial = bench.write("fleet.py", code).write("start/readme", "hello").run().only()
    assert trial["scores"] == {"command": 1}, trial["error"]
    repository = next(bench.path.glob(".fleetable/workspaces/*/.repository"))
    authors = subprocess.check_output(["git", "-C", repository, "log", "--format=%an", "main"], text=True)
    assert authors.split() == ["worker-3", "worker-1", "fleetable"]
    assert server.requests[-1].texts("tool")[-1] == "Claimed."
    assert replays(bench)


PROGRAM = """
import fleetable

async def run(team):
    agent = team.agent("guest", private=True)
    said = await team.run_program(fleetable.Program(command="echo hello > made; cat made"), agent)
    passed, _ = await team.check("test -e made", of=agent)
    return f"{said} {passed} {agent.answer}"
"""


def test_an_outside_program_works_in_an_agents_place(study):
    bench = study("unused", items=sums(1), fleet="fleet.py:run").write("fleet.py", PROGRAM).run()
    assert bench.only()["output"] == "hello True hello", bench.only()["error"]
    assert replays(bench)


def test_an_outside_program_is_refused_under_a_policy_that_could_not_bind_it(study):
    bench = study("unused", items=sums(1), fleet="fleet.py:run", policy="read-only").write("fleet.py", PROGRAM)
    with pytest.raises(InputError, match="would guard nothing"):
        bench.run()


def test_a_fleet_cannot_keep_a_step_that_would_pass_for_a_model_call(study):
    code = """
    async def run(team):
        await team.keep("plan", ["a", "b"])
        await team.keep("model", "forged")
    """
    bench = study("unused", items=sums(1), fleet="fleet.py:run").write("fleet.py", code).run()
    assert "its own use for steps of the kind `model`" in bench.only()["error"]
    assert [kind for (kind,) in sql(bench.path, "SELECT kind FROM steps")] == ["plan"]
