"""A small copy of a swarm's run on a public Node project. Its replies are model-written, and its files are our own."""

import asyncio

from tests.support.forges import commit, git
from tests.support.server import Say, in_order
from tests.support.studies import cli, need

FILES = {
    "package.json": '{"name": "sizes", "scripts": {"test": "node test.js"}}',
    ".npmrc": "offline=true\nupdate-notifier=false\n",
    "index.js": "exports.units = {\n  pb: 2 ** 50,\n};\n",
    "test.js": 'const { units } = require("./");\nconst { equal } = require("assert");\nequal(units.pb, 2 ** 50);\n',
    "History.md": "1.0.0\n",
    "Readme.md": "Units: PB.\n",
}
DOCUMENT = ("submit", {"summary": "Document that units ignore case\n\nThe list had only upper-case units."})


def edit(path, old, new):
    return "edit_file", {"path": path, "old": old, "new": new}


FIRST = [
    [
        ("claim", {"task": "Exabyte support"}),
        edit("index.js", "50,\n", "50,\n  eb: 2 ** 60,\n"),
        edit("test.js", "50);\n", "50);\nequal(units.eb, 2 ** 60);\n"),
        edit("History.md", "1.0.0", "* Add exabytes\n1.0.0"),
    ],
    [("submit", {"summary": "All tests pass.\n\n**Add exabyte support**\n\nLarge sizes had no unit."})],
]
SECOND = [
    [
        ("claim", {"task": "Document that units ignore case"}),
        edit("Readme.md", "PB.", "PB, in any case. Results are always in upper case."),
        edit("History.md", "1.0.0", "* Document case\n1.0.0"),
    ],
    [DOCUMENT],
    [edit("Readme.md", " Results are always in upper case.", ""), DOCUMENT],
    [("bash", {"command": "sed -i '/^<<<<<<< /d;/^=======$/d;/^>>>>>>> /d' History.md"}), DOCUMENT],
]


def test_one_command_gives_a_branch_through_a_rejection_and_a_conflict_and_its_log_tells_the_story(tmp_path, server):
    need("bwrap")
    need("npm")
    repo = commit(tmp_path / "sizes", FILES)
    both_have_edited, first_has_landed = asyncio.Barrier(2), asyncio.Event()

    async def script(seen):
        if not seen.tools:
            return "Nothing backs that.\n\n**VERDICT: REJECT**" if "always" in seen.task else "VERDICT: APPROVE"
        is_first = "You are worker-1 " in seen.system
        if seen.turn == 1:
            await both_have_edited.wait()
        if seen.turn == 2 and is_first:
            first_has_landed.set()
        elif seen.turn == 2:
            await first_has_landed.wait()
        return in_order(*(Say(calls=calls) for calls in (FIRST if is_first else SECOND)), "Nothing is left.")(seen)

    server.script = script
    flags = ["--repo", repo, "--agents", 2, "--review", "--branch", "new", "--dir", tmp_path / "job"]
    model = ["--model", "openai/m", "--base-url", f"{server.url}/v1"]
    done = cli("swarm", "Add exabytes", "--check", "npm test", *flags, *model)
    assert git(repo, "log", "--format=%s", "main..new") == "Document that units ignore case\nAdd exabyte support"
    assert git(repo, "diff", "--name-only", "main", "new").split() == ["History.md", "Readme.md", "index.js", "test.js"]
    assert git(repo, "show", "new:History.md") == "* Add exabytes\n* Document case\n1.0.0"
    assert git(repo, "show", "new:Readme.md") == "Units: PB, in any case."
    assert "4 files changed" in done.stdout
    told = ["Setting up Node", "worker-1 claimed", "was refused: A peer's", "was refused: It conflicts", "calls, "]
    assert [text for text in told if text not in done.stderr] == []
    assert "Add exabyte support (History.md, index.js, test.js)" in done.stderr
