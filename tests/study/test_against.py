"""`gate --against`, on real git repositories."""

import shlex
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from ruamel.yaml import YAML

from tests.judge.test_pairwise import quality
from tests.study.analysis.test_evidence import age
from tests.support.commands import command
from tests.support.server import Say, call, error
from tests.support.studies import Bench, add, need, sums

CARELESS = "Be quick."
FLEET = """
    from helper import SYSTEM

    async def run(team):
        return await team.agent("main", system=SYSTEM).ask(team.task)

    def score(trial):
        return trial.output == str(trial.target)
"""


def model(seen):
    """A careless prompt gets every other sum wrong."""
    return "0" if CARELESS in seen.system and int(add(seen)) % 2 else add(seen)


class Repo(Bench):
    """A study in a subfolder of a repository."""

    def git(self, *arguments):
        who = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
        return subprocess.run(["git", *who, *arguments], cwd=self.path.parent, check=True, capture_output=True).stdout

    def commit(self):
        self.git("add", "--all")
        self.git("commit", "--message", "Change", "--allow-empty")
        return self

    def gate(self, *flags, status=0):
        said = command("gate", self.path, "--against", "main", "--json", *flags, status=status)
        return said if status > 1 else said.json


@pytest.fixture
def repo(tmp_path, server):
    server.script = model
    settings = server.model("chat", price={"input": 1, "output": 2})
    found = Repo(tmp_path / "repo/evals", settings, sums(24), system={"file": "../prompt.md"}, margin=0.2)
    found.write("../prompt.md", "Add.").git("init", "--initial-branch=main")
    return found.commit()


def test_an_edit_to_a_shared_prompt_fails_and_the_files_say_why(repo, server, tmp_path):
    repo.git("switch", "--create", "change")
    repo.write("../prompt.md", CARELESS).commit()
    files = ["--markdown", tmp_path / "gate.md", "--junit", tmp_path / "gate.xml"]
    found = repo.gate(*files, status=1)
    assert (found["diff"], found["worse"], found["better"], found["threats"], server.count) == (-0.5, 12, 0, [], 48)
    assert found["spent"]["usd"] == pytest.approx(sum(side["usd"] for side in found["sides"].values()))
    assert {item["item"] for item in found["worse_items"]} == {f"q{n}" for n in range(0, 24, 2)}
    text = (tmp_path / "gate.md").read_text()
    assert text.startswith("FAIL: a loss of 20.0 points or more in numeric is not ruled out for control against main.")
    assert "| q4 | 4+1 | 5 | 5 | 0 | 1 → 0 |" in text
    assert "- Changed: ../prompt.md" in text
    assert "q4 | 4+1" in ElementTree.parse(tmp_path / "gate.xml").find("*/testcase/failure").text
    assert repo.git("status", "--porcelain") == b""  # no lock was written

    assert repo.gate(status=1)["spent"] == {"tokens": 0, "usd": 0}
    assert repo.write("../prompt.md", "Add with care.").gate()["diff"] == 0
    assert server.count == 72  # the baseline was never paid for twice


def test_the_documented_recipe_fails_a_regression_in_a_shallow_clone_of_the_merge(repo, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/pull-requests.md").read_text()
    checkout, *steps = YAML().load(page.split("gate.yml\n")[1].split("```")[0])["jobs"]["gate"]["steps"]
    (line,) = [step["run"] for step in steps if step.get("run", "").startswith("fleetable")]
    repo.git("switch", "--create", "change")
    repo.write("../prompt.md", CARELESS).commit().git("switch", "--detach", "main")
    repo.git("merge", "--no-ff", "--no-edit", "change")
    repo.git("clone", "--depth", str(checkout["with"]["fetch-depth"]), repo.path.parent.as_uri(), tmp_path / "ci")
    monkeypatch.chdir(tmp_path / "ci")
    command(*shlex.split(line.replace("$GITHUB_STEP_SUMMARY", "summary.md"))[1:], status=1)
    assert "12 items got worse" in Path("summary.md").read_text()


def test_a_run_on_the_main_branch_serves_as_the_baseline_and_its_history_stays_its_own(repo, server):
    repo.arm("x", {"system": "Other."}).run().commit()
    repo.write("../prompt.md", "Add with care.").gate()  # the lock is now out of date
    assert server.count == 72
    repo.freeze()
    assert repo.run().compare().arms_tried == 1
    assert server.count == 72


def test_a_change_that_the_agents_cannot_see_passes_on_few_items_and_says_what_was_not_tested(repo):
    repo.write("../README.md", "a").commit().write("../README.md", "b")
    found = repo.gate("--margin", 0.01)
    assert (found["unchanged"], "README.md" in found["notes"][0]) == (True, True)


def test_a_stale_baseline_runs_again_once(repo, server):
    repo.gate()
    age(repo, 3)
    assert repo.write("../prompt.md", "One.").gate("--allow", "stale")["threats"][0]["code"] == "stale"
    assert server.count == 48
    found = repo.write("../prompt.md", "Two.").gate()
    assert (found["threats"], "ran afresh" in found["notes"][0], found["changes"].keys()) == (
        [],
        True,
        {"files.../prompt.md"},
    )
    assert server.count == 96
    repo.write("../prompt.md", "Three.").gate()
    assert server.count == 120


def test_a_baseline_from_another_model_behind_the_same_name_runs_again(repo, server):
    repo.gate()
    server.script = lambda seen: Say("0" if int(add(seen)) % 2 else add(seen), model="weaker")
    found = repo.write("../prompt.md", "Add with care.").gate()
    assert (found["diff"], found["threats"], "stack_changed" in found["notes"][0]) == (0, [], True)


def test_new_items_and_scorers_apply_to_both_sides_and_a_change_cannot_loosen_the_margin(repo, server):
    repo.gate()
    repo.items(sums(30)[2:]).set(scorers=[{"kind": "exact", "name": "numeric"}], margin=0.9)
    found = repo.write("../prompt.md", CARELESS).gate(status=1)
    assert (found["pairs"], found["diff"], found["margin"], server.count) == (28, -0.5, 0.2, 24 + 6 + 28)
    assert "6 added, 2 removed" in found["notes"][0]
    assert "scorers have changed" in found["notes"][1]


def test_each_side_runs_its_own_code_and_both_get_todays_scorer_from_the_same_file(repo):
    repo.write("code.py", FLEET.replace("trial.output == str(trial.target)", "0.25")).write(
        "helper.py", "SYSTEM = 'Add.'"
    )
    repo.set(fleet="code.py:run", scorers=["code.py:score"]).commit()
    found = repo.write("code.py", FLEET).write("helper.py", f"SYSTEM = {CARELESS!r}").gate(status=1)
    assert [side["mean"] for side in found["sides"].values()] == [1, 0.5]


def test_the_baselines_tools_find_files_that_git_ignores(repo, server):
    tool = '''
        from pathlib import Path

        def look() -> str:
            """Look."""
            return (Path(__file__).parent / "data/note.txt").read_text()
    '''
    server.script = lambda seen: call("look") if not seen.turn else add(seen) if seen.last == "here" else "0"
    repo.write("../.gitignore", "data/\n").write("data/note.txt", "here").write("tools.py", tool)
    repo.set(tools=["tools.py:look"]).commit()
    assert repo.write("../prompt.md", "Look first.").gate()["sides"]["main"]["mean"] == 1


def test_each_side_starts_from_its_own_workspace_and_todays_hidden_tests_score_both(repo, server):
    need("bwrap")
    server.script = lambda seen: "Done." if seen.turn else call("bash", command="cp start.txt out.txt")
    repo.items(sums(2)).write("old/start.txt", "good").write("old/cache/built", "").write("../.gitignore", "cache/")
    for id in ("q0", "q1"):
        repo.write(f"hidden/{id}/check.sh", "false")
    scorer = {"kind": "command", "files": "hidden/{{ id }}", "run": "sh check.sh"}
    repo.set(tools=["bash"], workspace="old", scorers=[scorer]).commit().gate()
    (repo.path / "old/start.txt").unlink()
    repo.write("new/start.txt", "bad").set(workspace="new")
    for id in ("q0", "q1"):
        repo.write(f"hidden/{id}/check.sh", "grep good start.txt && grep good out.txt")
    found = repo.gate(status=1)
    assert ([side["mean"] for side in found["sides"].values()], server.count) == ([1, 0], 8)
    assert "Files of single items have changed (2)" in found["notes"][0]


def test_a_pairwise_judge_sets_todays_answers_against_the_commits(repo, server, servers):
    server.script = lambda seen: "a" if CARELESS in seen.system else "b"
    judge = {"kind": "judge", "rubric": {"file": "rubric.md"}, "model": servers(quality).model(), "pairwise": True}
    repo.items(sums(6)).write("rubric.md", "Better?").set(scorers=[judge]).write("../prompt.md", CARELESS)
    found = repo.gate(status=1)
    assert ([side["mean"] for side in found["sides"].values()], found["missing"]) == ([0.5, 0], 0)


def test_code_that_is_imported_as_an_installed_package_is_refused_before_any_call(repo, server, monkeypatch):
    monkeypatch.syspath_prepend(repo.path.parent / "src")
    repo.write("../src/installed_agent.py", "SYSTEM = 'Add.'").write(
        "code.py", FLEET.replace("helper", "installed_agent")
    )
    repo.set(fleet="code.py:run").commit().write("../src/installed_agent.py", f"SYSTEM = {CARELESS!r}")
    try:
        assert "src/installed_agent.py, which changed" in repo.gate(status=2)
        assert server.count == 0
        assert repo.gate("--allow", "unseen_change")["threats"][0]["code"] == "unseen_change"
    finally:
        del sys.modules["installed_agent"]


def test_a_file_that_the_code_opens_must_be_listed_and_is_then_compared(repo):
    code = FLEET.replace("from helper import SYSTEM", "from pathlib import Path")
    repo.write("code.py", code.replace("SYSTEM", "(Path(__file__).parent / '../prompt.md').read_text()"))
    repo.set(fleet="code.py:run", system="").commit().write("../prompt.md", CARELESS)
    assert "prompt.md, which changed" in repo.gate(status=2)
    assert repo.set(files=["../prompt.md"]).gate(status=1)["diff"] == -0.5


def test_with_shared_steps_a_change_that_never_acted_fails(repo, server):
    repo.set(pairing="shared").commit().set(limits={"turns": 5})
    assert (repo.gate(status=1)["blocked_by"], server.count) == (["not_exercised"], 24)


def test_a_side_that_shared_replies_which_are_out_of_date_runs_afresh_with_the_baseline(repo, server):
    repo.set(pairing="shared").commit().gate()
    server.script = lambda seen: Say(add(seen), model="newer")
    found = repo.set(followups=["Sure?"]).gate()
    assert (found["threats"], len(found["notes"]), server.count) == ([], 2, 4 * 24)


def test_lost_trials_fail_the_gate_and_the_same_command_runs_them_again(repo, server):
    server.script = lambda seen: error(400) if "care" in seen.system and int(add(seen)) % 4 == 0 else add(seen)
    assert "missing" in repo.write("../prompt.md", "Add with care.").gate(status=1)["blocked_by"]
    server.script = add
    assert (repo.gate()["missing"], server.count) == (0, 54)


def test_what_cannot_be_compared_is_refused_with_the_reason(repo, server, tmp_path):
    assert "git has no commit `--help`" in command("gate", repo.path, "--against=--help", status=2)
    assert "Name either" in command("gate", repo.path, status=2)
    repo.set(dataset=repo.settings["dataset"] | {"examples": {"n": 1}})
    assert "`dataset.examples` has changed" in repo.gate(status=2)
    repo.set(dataset={"path": "items.jsonl", "input": "sum", "target": "answer"}).items([{"sum": "1+1", "answer": 2}])
    assert "can't be the baseline" in (said := repo.gate(status=2))
    assert "no column `question`" in said
    new = Repo(repo.path.with_name("new"), repo.settings["model"], margin=0.1)
    assert "doesn't have this study" in new.gate(status=2)
    assert "no git repository" in Repo(tmp_path / "elsewhere", repo.settings["model"]).gate(status=2)
    assert server.count == 0
