"""A swarm on a project that needs a set-up, and whose workers get in each other's way."""

import asyncio
import logging

import pytest

from fleetable.core.events import announcing
from fleetable.sandbox import bubblewrap
from tests.fleets.test_swarm import SUBMIT, _needs, git, number, repository, study, swarm, told, write  # noqa: F401
from tests.support.server import Say, call
from tests.support.studies import replays

SETUP = """
! grep -q broken requirements.txt || { echo No such package; exit 1; }
mkdir deps; (cd deps; touch $(seq 120)); cp requirements.txt deps/installed; date +%N > stamp; echo dirty >> lock
"""
FILES = {"requirements.txt": "old\n", "lock": "clean\n"}


def bash(command):
    return call("bash", command=command)


def turn(*calls):
    return Say(calls=[one for said in calls for one in said.calls])


@pytest.mark.parametrize("way", ["layers", "copies", "none"])
def test_set_up_runs_once_for_each_state_of_the_dependencies_and_is_never_committed(study, way, monkeypatch, caplog):  # noqa: F811
    if way == "copies":
        monkeypatch.setattr(bubblewrap, "_has_overlays", lambda: False)
    look = bash("cat stamp lock; rm deps/1; git status --short")
    change = [
        write("requirements.txt", "broken"),
        SUBMIT,
        write("requirements.txt", "new\n"),
        bash("cat deps/installed"),
    ]
    plans = [[look, *change, SUBMIT], [look]]
    sandbox = {"setup": SETUP, "kind": "none" if way == "none" else "auto"}
    check = "cmp requirements.txt deps/installed && test -e deps/1"
    bench = swarm(study, plans, check, FILES, together=True, sandbox=sandbox)
    with caplog.at_level(logging.INFO), announcing():
        bench.run()
    seen, _, refused, _, installed, merged = told(bench, 1)
    assert seen.split()[1:] == ["clean"]
    assert way == "none" or seen == told(bench, 2)[0]
    assert ("No such package" in refused, installed.endswith("]\nnew\n"), merged[:6]) == (True, True, "Merged")
    assert git(repository(bench), "diff", "--name-only", "main^", "main") == "requirements.txt"
    assert caplog.text.count("Set-up took") == 2
    assert replays(bench)


@pytest.mark.parametrize("kind", ["auto", "none"])
def test_a_change_of_dependencies_lands_with_its_lock_file_and_is_set_up_once(study, kind, caplog):  # noqa: F811
    files = {"pyproject.toml": "old\n", "uv.lock": "old\n"}
    sandbox = {"setup": "cp pyproject.toml uv.lock; cp uv.lock installed", "kind": kind}
    plan = [turn(write("pyproject.toml", "new\n"), SUBMIT, bash("cat installed; git status --short"))]
    bench = swarm(study, [plan], "cmp pyproject.toml uv.lock", files, sandbox=sandbox)
    with caplog.at_level(logging.INFO), announcing():
        bench.run()
    assert git(repository(bench), "diff", "--name-only", "main^", "main").split() == ["pyproject.toml", "uv.lock"]
    assert (told(bench, 1)[-1], caplog.text.count("Set-up took")) == ("new\n", 2)


def test_the_tests_inside_a_rust_file_are_protected_and_its_code_is_not(study):  # noqa: F811
    source = "fn f() {}\n\n#[cfg(test)]\nmod tests {\n    #[test]\n    fn a() {\n        assert!(f());\n    }\n}\n"
    weakened = source.replace("assert!(f())", "f()")
    extended = source.replace("fn f() {}", "fn f() { g() }").replace("    }\n", "    }\n    #[test]\n    fn b() {}\n")
    plan = [turn(write("src/lib.rs", weakened), SUBMIT, write("src/lib.rs", extended), SUBMIT)]
    _, refused, _, merged = told(swarm(study, [plan], "true", {"src/lib.rs": source}).run(), 1)
    assert ("`assert!(f());` was changed" in refused, merged[:6]) == (True, "Merged")


def test_go_is_asked_to_name_its_tests_so_that_a_failing_package_hides_no_break(study):  # noqa: F811
    go = """echo 'ok  other 0.1s'; echo '--- FAIL: TestA (0.0s)'
    if test -e broken; then echo '--- FAIL: TestB (0.0s)'
    elif test "$GOFLAGS" = ' -v'; then echo '--- PASS: TestB (0.0s)'; fi; false"""
    bench = swarm(study, [[turn(write("broken"), SUBMIT)]], go).run()
    assert "It breaks tests that passed (TestB)" in told(bench, 1)[1]


def test_a_claim_shows_the_earlier_claims_and_a_release_does_not_call_the_work_free(study):  # noqa: F811
    tasks = ["percent helper", "add percent", "Implement percent() with tests and README"]
    done = [asyncio.Event() for _ in tasks]

    async def script(seen):
        own = number(seen) - 1
        if seen.turn == 0:
            await (done[own - 1].wait() if own else asyncio.sleep(0))
            return call("claim", task=tasks[own])
        if (own, seen.turn) == (2, 1):
            return call("release", task=tasks[2], reason="worker-1 has it")
        if seen.turn == 1 or own == 2:
            done[own].set()
            await done[2].wait()
        return call("board_read") if (own, seen.turn) == (0, 1) else "done"

    bench = swarm(study, [[]] * 3)
    bench.server.script = script
    bench.run()
    assert "worker-1: percent helper" in told(bench, 2)[0]
    assert "worker-1: percent helper" in told(bench, 3)[0]
    assert "worker-2: add percent" in told(bench, 3)[0]
    assert "worker-3, release: Released (worker-1 has it)" in told(bench, 1)[1]


def test_calls_keep_their_order_a_test_may_be_added_and_git_undoes_a_refused_edit(study):  # noqa: F811
    tests = "import unittest\nclass T(unittest.TestCase):\n    def test_a(self): self.assertTrue(1)\n"
    add = bash("echo '    def test_b(self): self.assertTrue(2)' >> test_m.py")
    weaken = bash("sed -i 's/True(1)/True(True)/' test_m.py")
    landing = call("submit", summary="All tests pass.\n\nTest b\n\nIt had no test.")
    plan = [turn(add, landing, weaken), turn(SUBMIT, bash("git checkout -q test_m.py; git status --short"), SUBMIT)]
    files = {"test_m.py": tests, "AGENTS.md": "Use tabs."}
    bench = swarm(study, [plan], "python3 -m unittest", files, fleet={"protect": "docs"}, limits={"turns": 7}).run()
    _, merged, _, refused, status, nothing = told(bench, 1)
    assert (merged[:6], "`test_a` was changed" in refused, status) == ("Merged", True, "[no output]")
    assert nothing.startswith("You have changed nothing")
    message = git(repository(bench), "log", "-1", "--format=%B", "main")
    assert message.startswith("Test b\n\nIt had no test.\n\nGoal: ")
    assert message.endswith("Checked-with: python3 -m unittest")
    system = bench.server.requests[0].system
    assert [text for text in ("7 turns", "may not change: docs", "Use tabs.", "(1 passed)") if text not in system] == []


def test_while_the_check_fails_and_names_no_test_only_what_mends_it_lands(study):  # noqa: F811
    bench = swarm(study, [[turn(write("a"), SUBMIT, write("b"), SUBMIT)]], "test -e b").run()
    assert ("names no test" in told(bench, 1)[1], told(bench, 1)[3][:6]) == (True, "Merged")
