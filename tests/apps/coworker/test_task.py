"""`fleetable task`, on real repositories and in the real sandbox."""

import asyncio
import json
import os
import signal
import subprocess

import pytest

from fleetable.apps.coworker import task
from fleetable.apps.coworker.settings import CoworkerSettings
from fleetable.core.errors import InputError, Stopped
from fleetable.core.folder import Folder
from fleetable.models.settings import ModelSettings
from tests.support.commands import command
from tests.support.forges import commit, git
from tests.support.server import call, in_order
from tests.support.studies import FLEETABLE, cli, need

WRITE = call("write_file", path="a.txt", content="new\n")


@pytest.fixture
def repo(tmp_path):
    need("bwrap")
    return commit(tmp_path / "app", {"a.txt": "old\n", ".gitignore": "*.log\n"})


@pytest.fixture
def work(tmp_path, repo, server):
    async def run(script, *, repos=None, reply=None, checks=(), **settings):
        server.script = script
        repos = repos or [{"url": str(repo), "checks": list(checks)}]
        chosen = CoworkerSettings.model_validate({"model": server.model(max_tokens=9), "repos": repos, **settings})
        job = await task.run_job(Folder(tmp_path, tmp_path / "job/.fleetable"), chosen, "Renew a.txt", reply=reply)
        return task.task_result(job, tmp_path / "job").as_json()

    return run


def test_a_killed_task_goes_on_to_a_branch_and_leaves_the_working_tree_alone(repo, server, tmp_path):
    (repo / "a.txt").write_text("unsaved work\n")
    (repo / "sub").mkdir()
    env = os.environ | {"XDG_STATE_HOME": str(tmp_path / "state")}
    line = ["task", "Renew a.txt", "--repo", repo / "sub", "--check", "grep new a.txt", "--json"]
    line += ["--model", "openai/m", "--base-url", f"{server.url}/v1", "--price", "1,1"]

    def script(seen):
        if server.count == 2:
            first.kill()
        return [call("bash", command="echo new > a.txt; echo x > junk.log"), "Renew the file\n\nIt was old."][seen.turn]

    server.script = script
    with subprocess.Popen([*FLEETABLE, *map(str, line)], env=env, stderr=subprocess.DEVNULL) as first:
        assert first.wait() == -signal.SIGKILL
    found = json.loads(cli(*line, env=env).stdout)
    assert [seen.turn for seen in server.requests] == [0, 1, 1]
    assert (
        git(repo, "log", "--format=%an: %s", "--name-only", f"main..{found['branch']}")
        == "fleetable: Renew the file\n\na.txt"
    )
    assert (git(repo, "branch", "--show-current"), (repo / "a.txt").read_text()) == ("main", "unsaved work\n")
    report = json.loads(cli("task", "--report", "--json", env=env).stdout)
    assert (report["opened"], report["merged"], report["pull_requests"][0]["usd"]) == (1, 0, found["usd"])
    assert "[call] bash" in cli("task", "--show", found["job"], env=env).stdout


async def test_a_failed_check_goes_back_to_the_agent(work, repo, server):
    found = await work(
        in_order(call("bash", command="echo nwe > a.txt"), "Done.", WRITE, "Done."), checks=["grep new a.txt"]
    )
    assert "`grep new a.txt` failed" in server.requests[2].last
    assert git(repo, "log", "--format=%s", f"main..{found['branch']}") == "Renew a.txt"
    assert git(repo, "show", f"{found['branch']}:a.txt") == "new"


async def test_work_that_keeps_failing_is_not_pushed_but_a_reply_goes_on_from_it(work, repo):
    found = await work(in_order(WRITE, "Done."), checks=["test -e b.txt"])
    assert ("still fail" in found["problem"], found["branch"], git(repo, "branch")) == (True, None, "* main")
    script = in_order(call("bash", command="cp a.txt b.txt"), "Done.")
    found = await work(script, checks=["test -e b.txt"], reply="Add b.txt")
    assert (found["problem"], git(repo, "show", f"{found['branch']}:b.txt")) == (None, "new")


async def test_files_that_git_cannot_store_go_back_to_the_agent(work, server):
    pipe, mend = (call("bash", command=f"rm a.txt; {make} a.txt") for make in ("mkfifo", "touch"))
    assert (await work(in_order(pipe, "Done.", mend, "Done.")))["branch"]
    assert "can't be committed" in server.requests[2].last


async def test_nothing_that_the_agent_writes_runs_outside_the_sandbox(work, repo, tmp_path):
    mark = tmp_path / "ran"
    plant = f"""mkdir -p .git/hooks sub/.git; printf '#!/bin/sh\\ntouch {mark}' > hook; chmod +x hook
        for name in pre-push post-commit reference-transaction; do cp hook .git/hooks/$name; done
        printf '[core]\\nfsmonitor=touch {mark}\\n[filter "x"]\\nclean=touch {mark}' | tee .git/config > sub/.git/config
        echo '* filter=x' > .gitattributes; ln -s {tmp_path} outside"""
    found = await work(in_order(call("bash", command=plant), "Done."))
    assert git(repo, "diff", "--name-only", "main", found["branch"]).split() == [".gitattributes", "hook", "outside"]
    assert not mark.exists()


async def test_only_a_person_changes_the_forges_workflows(work, repo, server):
    found = await work(in_order(call("write_file", path=".github/workflows/ci.yml", content="x"), "Done."))
    assert ("Only a person may change" in found["problem"], git(repo, "branch")) == (True, "* main")


async def test_it_builds_on_what_people_push_and_notices_a_squashed_merge(work, repo, server):
    branch = (await work(in_order(WRITE, "Done.")))["branch"]

    def script(seen):
        if server.count == 3:  # while the agent works
            git(repo, "switch", "-q", branch)
            git(commit(repo, {"theirs.txt": "t"}), "switch", "-q", "main")
        return "Done." if seen.turn else call("write_file", path="b.txt", content="b")

    found = await work(script, reply="Add b.txt")
    assert git(repo, "log", "--format=%an", f"main..{branch}").split() == ["fleetable", "Ana", "fleetable"]
    assert (found["rounds"], found["pull_request"]["state"]) == (3, "pushed")
    git(repo, "merge", "-q", "--squash", branch)
    commit(repo, {})
    assert (await work(script))["pull_request"]["state"] == "merged"
    later = await work(in_order(call("write_file", path="c.txt", content="c"), "Done."), reply="Add c.txt")
    assert git(repo, "diff", "--name-only", "main", later["branch"]) == "c.txt"
    assert later["branch"] != branch


async def test_each_changed_repository_gets_a_branch_and_a_question_gets_none(work, repo, tmp_path):
    other = commit(tmp_path / "lib", {"l.txt": "l"})
    repos = [{"url": str(repo), "checks": "false"}, {"url": "lib", "checks": "test -e m.txt"}]
    assert (await work(in_order(call("bash", command="ls"), "Two."), repos=repos))["branch"] is None
    found = await work(in_order(call("write_file", path="lib/m.txt", content="m"), "Done."), repos=repos, reply="Add")
    assert (git(other, "diff", "--name-only", "main", found["branch"]), git(repo, "branch")) == ("m.txt", "* main")


async def test_a_spent_budget_stops_it_and_a_higher_one_goes_on(work, server):
    with pytest.raises(Stopped, match=r"budget is spent.*Raise `limits.tokens`"):
        await work(in_order(WRITE, "Done."), limits={"tokens": 100})
    assert (await work(in_order(WRITE, "Done."), limits={"tokens": 100_000}))["branch"]
    assert server.count == 2


async def test_the_report_finds_what_was_merged_since_and_a_task_belongs_to_its_repository(work, repo, tmp_path):
    other = commit(tmp_path / "other" / "app", {"a.txt": "older"})
    first, second = [await work(in_order(WRITE, "Done."), repos=[str(path)]) for path in (repo, other)]
    assert git(other, "show", f"{second['branch']}:a.txt") == "new"
    git(repo, "merge", "-q", first["branch"])
    found = (await asyncio.to_thread(command, "task", "--report", "--json", "--dir", tmp_path / "job")).json
    assert {pull["job"]: pull["state"] for pull in found["pull_requests"]} == {
        first["job"]: "merged",
        second["job"]: "pushed",
    }


async def test_a_base_that_is_not_there_is_bad_input(work, repo):
    with pytest.raises(InputError, match="no commit on `trunk`"):
        await work(in_order("Done."), repos=[{"url": str(repo), "base": "trunk"}])


async def test_a_task_runs_from_python_and_a_second_call_repeats_nothing(repo, server, tmp_path):
    server.script = in_order(WRITE, "Done.")
    model = ModelSettings.model_validate(server.model())
    options = task.TaskOptions(
        task="Renew a.txt", repo=str(repo), model=model, checks=["grep new a.txt"], folder=tmp_path / "job"
    )
    result = await task.run_task(options)
    assert (result.answer, result.problem, result.pull_request["state"]) == ("Done.", None, "pushed")
    assert git(repo, "show", f"{result.branch}:a.txt") == "new"
    assert ((await task.run_task(options)).branch, server.count) == (result.branch, 2)


async def test_bad_options_are_named_as_python_spells_them(repo, tmp_path):
    (config := tmp_path / "c.yaml").write_text("model: openai/m")
    for options, why in [
        ({"repo": str(tmp_path)}, "not a git repository with a commit. Name one with `repo`"),
        ({"remote": "origin"}, "the remote `origin`"),
        ({}, "Name a model with `model`"),
        ({"config": config, "merge": True}, "`merge` needs a pull request"),
    ]:
        with pytest.raises(InputError, match=why):
            await task.run_task(task.TaskOptions(**{"task": "Renew a.txt", "repo": str(repo)} | options))


def test_the_command_names_a_flag_as_a_flag_and_a_key_of_the_file_as_a_key(repo, tmp_path):
    (config := tmp_path / "c.yaml").write_text("model: openai/m\nlimits: {usd: -1}")
    line = ["task", "Renew a.txt", "--repo", repo]
    assert "Name a model with --model" in command(*line, status=2)
    assert "--merge needs a pull request" in command(*line, "--config", config, "--merge", status=2)
    assert "c.yaml:2: `limits.usd`: should be" in command(*line, "--config", config, status=2)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--repo", "https://ana:s3cret@forge.example/a/b"], "--repo: must not hold credentials"),
        (["--token-env", "glpat-s3cret"], "--token-env: should be the name of an environment variable"),
        (["--api", "forge.example"], "--api: should be a URL"),
        (["--base=-x"], "--base: should match"),
    ],
)
def test_a_bad_flag_is_named_and_a_secret_is_not_repeated(repo, flags, message):
    said = command("task", "Fix it", "--model", "openai/m", "--repo", repo, *flags, status=2)
    assert said.startswith(message)
    assert "s3cret" not in said
