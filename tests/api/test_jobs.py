"""`research`, `swarm`, `task` and `scan` from Python."""

import pytest

import fleetable
from tests.support.commands import command
from tests.support.forges import commit, git
from tests.support.server import call, in_order
from tests.support.studies import Bench, add, need


@pytest.fixture
def corpus(tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/ferry.md").write_text("The ferry carries salt.")
    return tmp_path / "docs"


def test_research_stops_at_its_cap_goes_on_and_shares_its_journal_with_the_command(corpus, server, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(corpus.parent / "state"))
    server.script = lambda seen: "Salt."
    model = {"name": "openai/m", "base_url": f"{server.url}/v1"}
    with pytest.raises(fleetable.Stopped, match=r"Raise `limits\.tokens`"):
        fleetable.research("What is carried?", model=model, corpus=corpus, limits={"tokens": 1})
    result = fleetable.research("What is carried?", model=model, corpus=str(corpus))
    assert (result["outcome"], result["report"][:5]) == ("completed", "Salt.")
    calls = server.count
    command("research", "What is carried?", "--corpus", corpus, "--model", "openai/m", "--base-url", model["base_url"])
    assert server.count == calls > 0


def test_a_task_pushes_a_branch_once_its_check_passes(tmp_path, server):
    need("bwrap")
    repo = commit(tmp_path / "app", {"a.txt": "old\n"})
    server.script = in_order(call("bash", command="echo new > app/a.txt || echo new > a.txt"), "Renewed.")
    result = fleetable.task(
        "Renew it", repo=repo, check="grep new a.txt", model=server.model(), folder=tmp_path / "job"
    )
    assert result["problem"] is None
    assert git(repo, "show", f"{result['branch']}:a.txt").strip() == "new"


def test_a_swarm_reports_a_check_that_still_fails(tmp_path, server):
    need("bwrap")
    repo = commit(tmp_path / "app", {"a.txt": "old\n"})
    server.script = lambda seen: "I can't."
    job = {"repo": repo, "agents": 1, "branch": "mine", "folder": tmp_path / "job"}
    result = fleetable.swarm("Renew it", check="false", model=server.model(), limits={"turns": 2}, **job)
    assert (result["branch"], bool(result["check_passes"])) == ("mine", False)
    assert server.count > 0


def test_a_scan_reads_a_studys_trials(tmp_path, server):
    server.script = add
    bench = Bench(tmp_path, server.model()).run()
    result = fleetable.scan(bench.path, detectors=["stall"])
    assert (result["logs"], list(result["detectors"]), result["flags"]) == (4, ["stall"], [])
    with pytest.raises(fleetable.Stopped, match="The budget is spent"):
        fleetable.scan(bench.path, model=server.model(), rubric="Is it rude?", limits={"tokens": 1})
    assert server.count == 4


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"corpos": "docs"}, "`corpos`: unknown key. Did you mean `corpus`"),
        ({"limits": {"used": 5}}, "`limits.used`: unknown key. Did you mean `usd`"),
        ({"limits": 5}, "`limits` should be a dictionary"),
        ({"max_workers": "many"}, "`max_workers`: should be a valid integer"),
        ({"mcp": "server --stdio"}, "`mcp`: "),
        ({"model": 5}, "`model` should be a model's name"),
    ],
)
def test_a_wrong_argument_is_named_before_anything_is_spent(options, problem, corpus, server):
    with pytest.raises(fleetable.InputError, match=problem):
        fleetable.research("Why?", **{"model": server.model(), "corpus": corpus, "folder": corpus / "job"} | options)
    assert server.count == 0
