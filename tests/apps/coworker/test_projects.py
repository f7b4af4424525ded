"""`task` on projects with dependencies. The replies of the first two tests are model-written."""

import json
import logging
from dataclasses import replace

import pytest

from fleetable import Stopped
from fleetable.apps.coworker.task import TaskOptions, run_task
from fleetable.models.settings import ModelSettings
from tests.support.commands import command
from tests.support.forges import commit, git
from tests.support.podman import IMAGE
from tests.support.server import Say, call, in_order
from tests.support.studies import need

WRITE = call("write_file", path="a.txt", content="new\n")


@pytest.fixture
def options(tmp_path, server, monkeypatch):
    need("bwrap")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    server.script = in_order(WRITE, "Done.")
    repo = commit(tmp_path / "app", {"a.txt": "old\n"})
    return TaskOptions(task="Renew a.txt", repo=str(repo), model=ModelSettings(**server.model()))


def changed(options, result):
    return git(options.repo, "diff", "--name-only", "main", result.branch).split()


async def test_a_node_project_needs_no_configuration(options, server, tmp_path, caplog):
    need("npm")
    manifest = {"name": "@acme/lists", "devDependencies": {"same": "file:vendor/same"}}
    files = {
        "package.json": json.dumps(manifest),
        ".npmrc": "offline=true\nupdate-notifier=false\n",
        "vendor/same/package.json": '{"name": "same", "version": "1.0.0"}',
        "vendor/same/index.js": 'module.exports = require("assert").strictEqual;\n',
        "list.js": 'exports.join = (items) => items.join(" and ");\n',
        "test.js": 'const same = require("same");\nsame(require("./list").join([1, 2]), "1 and 2");\n',
        "AGENTS.md": "Every change needs a test.",
    }
    git(tmp_path, "clone", "-q", "--bare", commit(tmp_path / "lists", files), "remote.git")
    edits = [{"old": "(items) =>", "new": '(items, word = "and") =>'}, {"old": '" and "', "new": "` ${word} `"}]
    add_test = """echo 'same(require("./list").join([1, 2], "or"), "1 or 2");' >> test.js"""
    server.script = in_order(
        call("grep", pattern="join"),
        Say(
            calls=[
                ("edit_file", {"path": "list.js", "edits": edits}),
                ("bash", {"command": f"{add_test}; node test.js && git status --short && git log --format=%s"}),
            ]
        ),
        "All tests pass.\n\nLet join() take its conjunction\n\nIt could not list alternatives. I ran test.js.",
    )
    options = replace(options, task="Let callers say 'or'", repo=str(tmp_path / "remote.git"), checks=["node test.js"])
    with caplog.at_level(logging.INFO):
        result = await run_task(options)
    assert changed(options, result) == ["list.js", "test.js"]
    assert "2 files changed" in result.diffstat
    assert server.requests[2].last == " M list.js\n M test.js\nBy a person\n"
    message = git(options.repo, "log", "-1", "--format=%B", result.branch)
    assert message.startswith("Let join() take its conjunction\n\nIt could not list alternatives. I ran test.js.\n\n")
    assert "Checked-with: node test.js" in message
    told = (
        "the repository lists,",
        "Every change needs a test.",
        "100 turns",
        ".github/workflows",
        "`node test.js` passes",
    )
    assert [text for text in told if text not in server.requests[0].system] == []
    assert "Setting up Node from package.json" in caplog.text


async def test_a_new_dependency_is_locked_and_checked_and_the_version_comes_from_tags(
    options, server, tmp_path, caplog
):
    need("npm")
    files = {
        "package.json": '{"name": "app"}',
        "package-lock.json": json.dumps(
            {"name": "app", "lockfileVersion": 3, "requires": True, "packages": {"": {"name": "app"}}}, indent=2
        )
        + "\n",
        ".npmrc": "offline=true\nupdate-notifier=false\n",
        "vendor/pad/package.json": '{"name": "pad", "version": "1.0.0"}',
        "vendor/pad/index.js": "",
    }
    git(commit(tmp_path / "app", files), "tag", "-a", "-m", "Release", "v1.2.0")
    add = call("edit_file", path="package.json", old='"app"', new='"app", "dependencies": {"pad": "file:vendor/pad"}')
    answer = "Depend on pad, as the reports for operators will need it\n\nIt gives `Padded<T>`, as @ana asked."
    server.script = in_order(call("bash", command="git describe"), add, answer)
    with caplog.at_level(logging.INFO):
        result = await run_task(replace(options, checks=["node -e 'require(`pad`)'"]))
    assert server.requests[1].last == "v1.2.0\n"
    assert changed(options, result) == ["package-lock.json", "package.json"]
    assert "node_modules/pad" in git(options.repo, "show", f"{result.branch}:package-lock.json")
    assert result.branch.rpartition("-")[0] == "fleetable/depend-on-pad-as-the-reports-for"
    assert "`Padded<T>`, as @\N{ZERO WIDTH SPACE}ana" in git(options.repo, "log", "-1", result.branch)
    assert (caplog.text.count("Set-up took"), "Its output ends:" in caplog.text) == (2, True)


async def test_a_check_cannot_pass_on_a_file_that_the_commit_lacks(options, server, tmp_path, caplog):
    commit(tmp_path / "app", {".gitignore": "lib/\n"})
    write, move = (call("bash", command=line) for line in ("mkdir lib; touch lib/b.txt c.txt", "mv lib src"))
    server.script = in_order(write, "Done.", move, "Done.")
    with caplog.at_level(logging.INFO):
        result = await run_task(replace(options, checks=["ls */b.txt"]))
    assert server.requests[2].last.endswith("It ran without what git ignores, as the branch will: lib/")
    assert changed(options, result) == ["c.txt", "src/b.txt"]
    assert "Not pushed: `ls */b.txt` failed" in caplog.text


async def test_a_virtual_environment_is_on_the_path_is_made_once_and_is_never_committed(options, server, caplog):
    setup = "python3 -m venv --without-pip env && ln -s /bin/true env/bin/runner"
    options = replace(options, setup=setup, checks=["runner && python -V"])
    with caplog.at_level(logging.INFO):
        assert changed(options, await run_task(options)) == ["a.txt"]
        server.script = in_order(call("bash", command="runner && touch b.txt"), "Done.")
        assert changed(options, await run_task(replace(options, reply="Add b.txt"))) == ["a.txt", "b.txt"]
    assert caplog.text.count("Set-up took") == 1


async def test_a_dev_containers_image_and_commands_are_used(options, tmp_path, podman, monkeypatch):
    for name, value in podman.items():
        monkeypatch.setenv(name, value)
    container = {"image": IMAGE, "postCreateCommand": "touch /installed made"}
    commit(tmp_path / "app", {".devcontainer.json": json.dumps(container)})
    (config := tmp_path / "c.yaml").write_text("sandbox: podman")
    options = replace(options, config=config, checks=["test -e /installed && test -e made"])
    assert changed(options, await run_task(options)) == ["a.txt"]


async def test_a_script_of_the_users_takes_the_place_of_a_dev_container(options, tmp_path, caplog):
    commit(tmp_path / "app", {".devcontainer.json": "unreadable"})
    with caplog.at_level(logging.INFO):
        assert changed(options, await run_task(replace(options, setup="true"))) == ["a.txt"]
    assert "dev container" not in caplog.text


@pytest.mark.parametrize(
    ("flags", "problem", "remedy"),
    [
        (["--check", "pytset -q"], "can't run in the sandbox", "--image"),
        (["--check", "echo pytest: error: unrecognized arguments: --cov; exit 4"], "can't run in", "plug-in"),
        (["--check", "echo Could not resolve host: index.example; exit 1"], "can't run in", "--network"),
        (["--setup", "echo No such package; false"], "No such package", "--image"),
    ],
)
def test_what_cannot_run_stops_the_task_before_any_call_with_a_remedy(options, server, flags, problem, remedy):
    model = ["--model", "openai/m", "--base-url", f"{server.url}/v1"]
    said = command("task", "Renew a.txt", "--repo", options.repo, *model, *flags, status=3)
    assert (problem in said, "--setup" in said, remedy in said, server.count) == (True, True, True, 0)


async def test_a_call_that_was_written_as_text_gets_a_remedy(options, server, caplog):
    server.script = in_order('{"name": "edit_file", "arguments": {"path": "a.txt", "old": "old", "new": "new"}}')
    with caplog.at_level(logging.INFO):
        assert (await run_task(options)).branch is None
    assert "Try `model.tool_mode` with `constrained`" in caplog.text


async def test_a_reply_finds_the_draft_after_the_config_was_edited(options, server, tmp_path):
    (config := tmp_path / "c.yaml").write_text("limits: {turns: 1}")
    first = await run_task(replace(options, config=config))
    assert "didn't finish" in first.problem
    config.write_text("limits: {turns: 5}")
    server.script = in_order("It was already done.")
    second = await run_task(replace(options, config=config, reply="Go on"))
    assert (second.job, changed(options, second)) == (first.job, ["a.txt"])


@pytest.mark.parametrize(("answer", "files"), [({"allow_large": True}, 202), ({"reply": "Remove those"}, 1)])
async def test_an_absurd_change_waits_for_a_flag_or_a_reply(options, server, answer, files):
    flood, tidy = (call("bash", command=line) for line in ("echo new > a.txt; touch $(seq -f f%g 201)", "rm f*"))
    server.script = in_order(flood, "Done.", tidy, "Done.")
    with pytest.raises(Stopped, match=r"(?s)202 files.*a\.txt.*add `allow_large`"):
        await run_task(options)
    assert git(options.repo, "branch") == "* main"
    assert len(changed(options, await run_task(replace(options, **answer)))) == files
    assert server.count == (4 if files == 1 else 2)
