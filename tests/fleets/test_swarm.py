"""Scripted workers, with real git, sandboxes and checks."""

import asyncio
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest

from fleetable import Study
from fleetable.fleets.swarm.checks import objection, read_check
from fleetable.fleets.swarm.protection import Protection
from fleetable.sandbox.process import ProcessResult
from fleetable.study.spec.scaffold import scaffold
from tests.support.server import Say, call, error, in_order
from tests.support.studies import cli, need, replays, sums

CHECK = "! grep -rq BAD --exclude-dir=.git . && ! (test -e left && test -e right)"


@pytest.fixture(autouse=True)
def _needs():
    need("bwrap")


def git(path, *arguments):
    who = ["-c", "user.name=user", "-c", "user.email=user@example.invalid"]
    return subprocess.check_output(["git", *who, "-C", path, *arguments], text=True).strip()


def number(seen):
    return int(re.search(r"You are worker-(\d+)", seen.system)[1])


def write(path, content="x\n"):
    return call("write_file", path=path, content=content)


def swarm(study, plans, check=CHECK, files=None, together=False, fleet=None, **settings):
    """Each plan is one worker's replies. With `together`, none submits until all have their checkouts."""
    barrier = asyncio.Barrier(len(plans))

    async def script(seen):
        if together and seen.turn == 1:
            await barrier.wait()
        return in_order(*plans[number(seen) - 1], "done")(seen)

    fleet = {"kind": "swarm", "n": len(plans), "check": check} | (fleet or {})
    bench = study(script, items=sums(1), fleet=fleet, workspace="start", **settings)
    for name, text in (files or {"shared.txt": "one\n"}).items():
        bench.write(f"start/{name}", text)
    return bench


def repository(bench):
    return next(bench.path.glob(".fleetable/workspaces/*/.repository"))


def told(bench, worker):
    """What the tools gave back to one worker."""
    return max((s.texts("tool") for s in bench.server.requests if f"You are worker-{worker} " in s.system), key=len)


SUBMIT = call("submit", summary="a change")


@pytest.fixture
def study(study, server):
    def make(*arguments, **settings):
        bench = study(*arguments, **settings)
        bench.server = server
        return bench

    return make


def test_only_what_passes_on_the_merged_tree_lands_and_each_commit_is_its_authors(study):
    plans = [[write(f"f{n}"), SUBMIT] for n in range(1, 6)]
    plans += [[write("bad", "BAD"), SUBMIT], [write("left"), SUBMIT], [write("right"), SUBMIT], [write("f1"), SUBMIT]]
    bench = swarm(study, plans, together=True).run()
    figures = bench.only()["fleet"]
    assert [figures[key] for key in ("merged", "rejected", "duplicate_work", "conflicts", "unsubmitted")] == [
        6,
        2,
        1,
        0,
        2,
    ]
    files = git(repository(bench), "ls-tree", "--name-only", "main").split()
    assert ("left" in files) != ("right" in files)
    assert {f"f{n}" for n in range(1, 6)} < set(files) - {"bad"} == set(files)
    assert git(repository(bench), "log", "--format=%an", "main", "--", "f3") == "worker-3"
    assert "The check fails" in told(bench, 6)[-1]
    assert replays(bench)


def test_a_conflict_goes_back_with_markers_that_cannot_land_and_no_work_is_lost(study):
    def plan(word):
        first = Say(calls=[*write("shared.txt", f"{word}\n").calls, *write(word).calls])
        look = call("bash", command="cat shared.txt; git status --short; git log --format=%an")
        return [first, SUBMIT, look, SUBMIT, write("shared.txt", "both\n"), SUBMIT]

    bench = swarm(study, [plan("red"), plan("blue")], together=True).run()
    loser = next(results for results in (told(bench, 1), told(bench, 2)) if "conflicts" in results[2])
    assert "Resolve the conflicts in: shared.txt" in loser[2]
    assert all(text in loser[3] for text in ("<<<<<<<", "shared.txt", "worker-", "fleetable"))
    assert "still hold conflict markers" in loser[4]
    assert git(repository(bench), "ls-tree", "--name-only", "main").split() == ["blue", "red", "shared.txt"]
    assert git(repository(bench), "show", "main:shared.txt") == "both"
    assert bench.only()["fleet"]["conflicts"] >= 1


def test_a_failing_check_lets_progress_land_but_no_break_and_no_edit_to_the_tests(study):
    tests = "import unittest, m\nclass T(unittest.TestCase):\n" + "".join(
        f"    def test_{name}(self): self.assertEqual(m.{name}, 1)\n" for name in "abc"
    )
    plan = [
        write("m.py", "a, b, c = 0, 1, 1"),
        SUBMIT,
        write("m.py", "a, b, c = 1, 1, 0"),
        SUBMIT,
        write("test_m.py"),
        SUBMIT,
    ]
    bench = swarm(study, [plan], "python3 -m unittest", {"test_m.py": tests, "m.py": "a, b, c = 1, 0, 0"}).run()
    broke, landed, edited = told(bench, 1)[1::2]
    assert ("test_a" in broke.splitlines()[0], landed[:6], "protected" in edited) == (True, "Merged", True)
    assert bench.only()["output"] == "1 changes landed, and the check fails."


@pytest.mark.parametrize(
    "report",
    [
        lambda name, ok: (
            f"{'PASSED' if ok else 'FAILED'} t.py::{name}{'' if ok else f' - assert {os.urandom(2).hex()}'}"
        ),
        lambda name, ok: f"{name} (t.T.{name}) ... {'ok' if ok else 'FAIL'}",
        lambda name, ok: f"--- {'PASS' if ok else 'FAIL'}: {name} (0.{os.urandom(1)[0]}s)",
        lambda name, ok: f"test t::{name} ... {'ok' if ok else 'FAILED'}",
        lambda name, ok: f"{'' if ok else 'not '}ok {os.urandom(1)[0]} - {name}",
        lambda name, ok: "" if ok else f"FAIL {name}",
    ],
)
def test_a_gain_never_hides_a_break_in_any_runners_report(report):
    def run(*results):
        return read_check(
            ProcessResult(int(not all(results)), "\n".join(map(report, ("a", "b", "c", "d"), results)).encode())
        )

    before = run(1, 0, 0, 0)
    assert [objection(before, run(*after)) for after in ((1, 0, 0, 0), (1, 1, 0, 0), (1, 1, 1, 1))] == [""] * 3
    assert objection(before, run(0, 1, 1, 0))
    assert objection(before, read_check(ProcessResult(1, b"SyntaxError")))
    assert objection(run(1, 1, 1, 1), run(1, 1, 1, 0))


@pytest.mark.parametrize("check", ["pytset -q", "/home/someone/venv/bin/pytest", "python3 -S -m pytest"])
def test_a_check_that_is_not_installed_is_found_before_any_call(study, server, check):
    trial = swarm(study, [[]], check).run().only()
    assert (trial["outcome"], "can't run in the sandbox" in trial["error"], server.count) == ("sandbox_error", True, 0)


def test_the_checks_own_files_are_protected_and_the_code_under_test_is_not():
    files = ["run.sh", "check.py", "main.py", "spell_check.py", "latest.py", "tests/a.py", "docs/a/b.md"]
    is_protected = Protection(files, "./run.sh main.py && python3 check.py", ["docs/"], tests=True).covers
    paths = [*files, "tests/new.py", "x/conftest.py"]
    assert list(filter(is_protected, paths)) == ["run.sh", "check.py", "tests/a.py", "docs/a/b.md", "x/conftest.py"]


def test_nothing_that_a_worker_writes_runs_on_the_host_or_follows_a_link_out(study, tmp_path):
    (tmp_path / "private").write_text("private")
    trap = f"""
    printf '#!/bin/sh\\ntouch {tmp_path}/ran\\n' > hook; chmod +x hook; git init -q nested
    for d in .git nested/.git; do mkdir -p $d/hooks; cp hook $d/hooks/pre-commit; cp hook $d/hooks/post-index-change
      printf '[core]\\nfsmonitor = touch {tmp_path}/ran\\n[filter "f"]\\nclean = touch {tmp_path}/ran\\n' >> $d/config; done
    echo '* filter=f text eol=crlf merge=union' > .gitattributes; ln -s {tmp_path}/private link; echo kept > cache; echo cache > .gitignore
    """
    again = call("bash", command=f"cat cache; wc -c < shared.txt; rm -rf .git; ln -s {tmp_path} .git; touch more")
    bench = swarm(study, [[call("bash", command=trap), SUBMIT, again, SUBMIT, call("bash", command="true")]]).run()
    assert told(bench, 1)[2].split() == ["kept", "4"]
    assert bench.only()["fleet"]["merged"] == 2
    assert git(repository(bench), "show", "main:link") == f"{tmp_path}/private"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["private", "study0"]


def test_a_dead_workers_claim_is_free_again_a_similar_one_gets_a_warning_and_idlers_get_no_checkout(study):
    seen_held = asyncio.Event()

    async def script(seen):
        if number(seen) == 1:
            await (seen_held.wait() if seen.turn else asyncio.sleep(0))
            return in_order(call("claim", task="Write the parser"), Say("No.", stop="refusal"))(seen)
        results = " ".join(seen.texts("tool"))
        if "worker-1, claim" not in results or ("Warning" in results and "Gave up" not in results):
            seen_held.set() if "Warning" in results else None
            await asyncio.sleep(0.05)
            return call("board_read")
        if "Refused" not in results:
            return Say(calls=[("claim", {"task": task}) for task in ("write the  parser.", "write a parser module")])
        return "done" if seen.last == "Claimed." else call("claim", task="write the parser")

    bench = swarm(study, [[], []], limits={"turns": 1000})
    bench.server.script = script
    trial = bench.run().only()
    assert [trial["fleet"][key] for key in ("claims", "claims_refused", "claims_resembling")] == [2, 1, 1]
    assert (trial["outcome"], told(bench, 2)[-1]) == ("completed", "Claimed.")
    assert not list(repository(bench).parent.glob("worker-*"))


def test_a_review_can_send_a_change_back_and_a_lost_one_lets_nothing_land(study):
    def review(seen):
        if "+lost" in seen.task and is_down:
            return error(400)
        return f"Hm.\nVERDICT: {'APPROVE' if '+fine' in seen.task else 'REJECT'}"

    plan = [step for text in ("lost", "ugly", "fine") for step in (write("a", text), SUBMIT)]
    bench = swarm(study, [plan], fleet={"review": True})
    work = bench.server.script
    bench.server.script = lambda seen: work(seen) if seen.tools else review(seen)
    is_down = True
    assert bench.run().only()["outcome"] == "rejected"
    assert "a" not in git(repository(bench), "ls-tree", "--name-only", "main").split()
    is_down = False
    figures = bench.run(retry=True).only()["fleet"]
    assert (figures["rejected"], figures["merged"], git(repository(bench), "show", "main:a")) == (2, 1, "fine")


@pytest.mark.parametrize(
    ("review", "rejected", "message"),
    [
        ("**VERDICT: REJECT**\nAverage the two middle values and resubmit.", 1, "Average the two middle values"),
        ("Looks fine to me.", 0, "came to no verdict"),
    ],
)
def test_only_an_approval_merges_a_change(study, review, rejected, message):
    bench = swarm(study, [[write("a"), SUBMIT]], fleet={"review": True})
    work = bench.server.script
    bench.server.script = lambda seen: work(seen) if seen.tools else review
    figures = bench.run().only()["fleet"]
    assert (figures["rejected"], figures["merged"]) == (rejected, 0)
    assert message in told(bench, 1)[1]


def test_a_swarm_killed_in_mid_merge_loses_and_doubles_no_change(study, server):
    check = "if test -e f1.1; then touch merging; sleep 0.3; fi"
    plans = [[write(f"f{n}.1"), SUBMIT, call("bash", command=f"echo {n} >> log{n}"), SUBMIT] for n in range(1, 5)]
    bench = swarm(study, plans, check)
    process = bench.start()
    while not list(bench.path.glob(".fleetable/workspaces/*/check/files/work/merging")):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.02)
    process.kill()
    process.communicate()
    assert bench.run().only()["fleet"]["merged"] == 8
    authors = git(repository(bench), "log", "--format=%an", "main").split()
    assert sorted(authors) == ["fleetable", *sorted([f"worker-{n}" for n in range(1, 5)] * 2)]
    assert [git(repository(bench), "show", f"main:log{n}") for n in range(1, 5)] == list("1234")
    assert replays(bench)


def test_the_command_writes_one_branch_and_touches_nothing_else(tmp_path, server, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    git(tmp_path, "init", "-q", "-b", "main", repo := tmp_path / "repo")
    (repo / "a").write_text("committed")
    git(repo, "add", "a")
    git(repo, "commit", "-qm", "First")
    (repo / "a").write_text("not committed")
    before = git(repo, "rev-parse", "main"), git(repo, "status", "--short")
    server.script = lambda seen: in_order(write(f"f{number(seen)}"), SUBMIT, "done")(seen)
    command = [
        "swarm",
        "Add files",
        "--repo",
        repo,
        "--agents",
        "2",
        "--check",
        "grep -qx committed a # {{ x }}",
        "--json",
    ]
    command += ["--model", "openai/m", "--base-url", f"{server.url}/v1"]
    assert "left alone" in cli(*command, "--branch", "main", status=2).stderr
    stopped = cli(*command, "--branch", "new", "--tokens", "1", status=3)
    assert ("landed so far" in stopped.stderr, git(repo, "branch", "--list", "new")) == (False, "")
    result = json.loads(cli(*command, "--branch", "new").stdout)
    assert (result["merged"], result["head"]) == (2, git(repo, "rev-parse", "new"))
    assert sorted(git(repo, "log", "--format=%an", "new").split()) == ["user", "worker-1", "worker-2"]
    assert (git(repo, "rev-parse", "main"), git(repo, "status", "--short")) == before
    assert (repo / "a").read_text() == "not committed"
    git(repo, "commit", "-qam", "Meanwhile")
    assert json.loads(cli(*command, "--branch", "new").stdout)["head"] == result["head"]
    assert server.count == 6


OUTSIDE = """
import asyncio, os, pathlib, re
import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

async def main():
    name = re.search(r"worker-\\d", pathlib.Path(os.environ["FLEETABLE_SYSTEM"]).read_text())[0]
    http = httpx2.AsyncClient(headers={"Authorization": "Bearer " + os.environ["FLEETABLE_TOKEN"]}, timeout=None)
    async with Client(streamable_http_client(os.environ["FLEETABLE_MCP"], http_client=http)) as client:
        names = [tool.name for tool in (await client.list_tools()).tools]
        assert (await client.call_tool("claim", {})).is_error
        for number in "12":
            pathlib.Path(name + number).write_text(" ".join(names))
            assert "Merged" in (await client.call_tool("submit", {"summary": name})).content[0].text

asyncio.run(main())
"""


def test_outside_agents_reach_the_peer_tools_with_the_official_mcp_client(study):
    import mcp

    sandbox = {
        "mounts": {"/python": sys.base_prefix, "/packages": str(Path(mcp.__file__).parents[1])},
        "env": {"PYTHONPATH": "/packages", "LD_LIBRARY_PATH": "/python/lib"},
    }
    worker = {"command": f"/python/bin/python{sys.version_info[0]}.{sys.version_info[1]} agent.py"}
    bench = swarm(study, [[], []], files={"agent.py": OUTSIDE}, fleet={"worker": worker}, sandbox=sandbox).run()
    assert bench.only()["fleet"]["merged"] == 4, bench.only()["error"]
    assert git(repository(bench), "show", "main:worker-21") == "board_post board_read claim release message submit"
    assert replays(bench)


@pytest.mark.real
@pytest.mark.parametrize(
    ("preset", "program", "protocol"), [("claude-code", "claude", "messages"), ("codex", "codex", "responses")]
)
def test_the_real_agents_are_offered_the_peer_tools(study, server, preset, program, protocol):
    agents = Path(__file__).parents[2] / ".tools/agents"
    need(agents / "bin" / program)
    sandbox = {"mounts": {"/opt/agents": str(agents)}, "env": {"PATH": "/opt/agents/bin:/usr/local/bin:/usr/bin:/bin"}}
    bench = swarm(study, [[]], fleet={"worker": {"preset": preset}}, sandbox=sandbox, protocol=protocol)
    server.script = lambda seen: "Done."
    assert bench.run().only()["outcome"] == "completed"
    assert any("board_post" in str(seen.body) for seen in server.requests)


def test_the_rebuild_example_gives_the_pass_rate_over_time_and_against_n(tmp_path, server):
    need("cc")
    modules = {
        1: ("reverse", "def run(text): return text[::-1]"),
        2: ("roman", "import os\nos.execv('/tmp/reference', ['', 'roman', '9'])"),
    }

    def script(seen):
        name, code = modules.get(number(seen), ("", ""))
        return in_order(write(f"commands/{name}.py", code), SUBMIT, "done")(seen) if name else "done"

    server.script = script
    scaffold(tmp_path, "rebuild", "openai/m", f"{server.url}/v1")
    (tmp_path / "items.jsonl").write_text('{"id": "a"}')
    found = Study(tmp_path).run("fleet.n=2")
    assert [found["arms"][name]["mean"] for name in ("control", "fleet.n=2")] == [3 / 24] * 2
    assert [y for _, y in found["arms"]["control"]["fleet"]["curves"]["hidden_tests/seconds"]] == [0, 3 / 24]


def test_the_adventure_example_gives_roles_and_a_chiefs_orders_to_its_workers(tmp_path, server):
    game = "import sys\nfor line in sys.stdin: print('YOU WIN' if 'take' in line else '# Room ' + line)"

    def script(seen):
        if "You are the chief" not in seen.system:
            return in_order(call("board_read"), "done")(seen)
        first = Say(calls=[*write("game.py", game).calls, *write("walkthrough.txt", "take key").calls, *SUBMIT.calls])
        return in_order(first, call("message", to="worker-2", text="the cellar"), "done")(seen)

    server.script = script
    scaffold(tmp_path, "adventure", "openai/m", f"{server.url}/v1")
    (tmp_path / "items.jsonl").write_text('{"id": "a", "setting": "a cave"}')
    assert [arm["mean"] for arm in Study(tmp_path).run()["arms"].values()] == [0, 0.5 + 5 / 40, 0]
    assert any("Message from chief: the cellar" in seen.last for seen in server.requests)
    assert any("Your role: rooms" in seen.system for seen in server.requests)
