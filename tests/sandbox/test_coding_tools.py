"""The shell and file tools of prompt version 2, in the real sandbox."""

import re

import pytest

from fleetable.core import prompts
from fleetable.study.spec import design
from tests.support.server import Say, call, in_order
from tests.support.studies import need, replays, sums

TOOLS = ["bash", "read_file", "edit_file", "grep", "glob"]
FILES = {
    "a.py": "one\ntwo\nthree 3\nfour\n",
    "src/deep/b.py": "Two\n",
    "src/c.js": "two\n",
    "node_modules/x/d.js": "two\n",
}


@pytest.fixture
def results(study):
    def run(*turns, **settings):
        need("bwrap")
        bench = study(in_order(*turns, "1"), tools=TOOLS, items=sums(1), workspace="start", **settings)
        for name, text in FILES.items():
            bench.write(f"start/{name}", text)
        found = bench.run().results()
        assert replays(bench)
        return found

    return run


def test_an_agent_reads_searches_and_edits_as_a_coding_agent_does(results):
    edits = [{"old": "one", "new": "1"}, {"old": "two", "new": "2"}]
    expected = [
        ("read_file", {"path": "a.py", "start_line": 2, "end_line": 3}, "2\ttwo\n3\tthree 3"),
        ("read_file", {"path": "a.py", "start_line": 9}, "[the file ends before line 9]"),
        ("grep", {"pattern": "two"}, "a.py:2:two\nsrc/c.js:1:two"),
        ("grep", {"pattern": "two", "glob": "*.py", "ignore_case": True}, "a.py:2:two\nsrc/deep/b.py:1:Two"),
        ("grep", {"pattern": r"e \d", "path": "a.py", "around": 1}, "a.py:2-two\na.py:3:three 3\na.py:4-four"),
        ("grep", {"pattern": "two", "path": "node_modules"}, "node_modules/x/d.js:1:two"),
        ("grep", {"pattern": "--five"}, "No line matches."),
        ("glob", {"pattern": "**/*.{py,js}"}, "a.py\nsrc/c.js\nsrc/deep/b.py"),
        ("glob", {"pattern": "*.js", "path": "src"}, "src/c.js"),
        (
            "edit_file",
            {"path": "a.py", "edits": [*edits, {"old": "five", "new": "5"}]},
            "`old` of edit 3 occurs 0 times in a.py, and must occur once. Nothing was changed.",
        ),
        ("edit_file", {"path": "a.py", "edits": edits} | edits[0], "Edited a.py."),
        ("edit_file", {"path": "a.py", "old": "e", "new": "E", "replace_all": True}, "Edited a.py."),
        ("bash", {"command": r"printf '\033[32m'; cat a.py"}, "1\n2\nthrEE 3\nfour\n"),
        ("bash", {"command": "sleep 9", "timeout": 0.2}, "[timed out after 0.2 s; `timeout` can be up to 120]"),
    ]
    faulty = [
        ("grep", {"pattern": "("}),
        ("grep", {"pattern": "a", "path": "gone"}),
        ("glob", {"pattern": "*", "path": "gone"}),
    ]
    *found, bad_pattern, no_file, no_folder = results(
        Say(calls=[*((name, given) for name, given, _ in expected), *faulty])
    )
    assert found == [result for _, _, result in expected]
    assert (bad_pattern.startswith("grep:"), "No such file" in no_file, "No such file" in no_folder) == (True,) * 3


def test_long_output_is_kept_in_a_file_and_bash_states_its_limit(results, server):
    look = call("bash", command="sed -n 10000p /tmp/output-*.txt")
    long, middle = results(call("bash", command="seq 20000"), look, sandbox={"seconds": 45})
    assert re.fullmatch(r"1\n.*left out.*\n20000\n\[all of the output is in /tmp/output-\w+\.txt\]", long, re.DOTALL)
    assert middle == "10000\n"
    assert "more than 45 s" in str(server.requests[0].body["tools"])


def test_a_background_server_outlives_its_command_and_can_be_stopped(results):
    fetch = "exec 3<>/dev/tcp/localhost/8000 && head -1 <&3"
    server = "import socket\ns = socket.create_server(('127.0.0.1', 8000))\nprint('up', flush=True)\n"
    server += "while True: s.accept()[0].sendall(b'hello\\n')"
    started, answered, timed_out, edited, again, stopped, _, after = results(
        call("bash", command=f'python3 -c "{server}"', background=True),
        call("bash", command=f"until grep -q up /tmp/background-*; do sleep 0.05; done; {fetch}"),
        call("bash", command="echo begun; sleep 9", timeout=0.5),
        call("edit_file", path="a.py", old="one", new="it's"),
        call("bash", command=f"head -1 a.py; {fetch}"),
        call("bash", command=f"kill $(grep -l 'create_[s]erver' /proc/*/cmdline | cut -d/ -f3); sleep 0.2; {fetch}"),
        call("bash", command="kill -9 -1"),
        call("bash", command="echo still here"),
    )
    assert re.fullmatch(r"Started as process \d+\. Its output goes to /tmp/background-\w+\.log\.", started)
    assert (answered, edited, again, after) == ("hello\n", "Edited a.py.", "it's\nhello\n", "still here\n")
    assert timed_out.startswith("begun\n[timed out after 0.5 s")
    assert "refused" in stopped


def test_a_study_frozen_by_the_release_keeps_its_tools(results, monkeypatch):
    for module in (prompts, design):
        monkeypatch.setattr(module, "LATEST", 1)
    read, refused = results(call("read_file", path="src/c.js"), call("bash", command="true", timeout=1))
    assert (read, refused.startswith("Bad arguments")) == ("two\n", True)
