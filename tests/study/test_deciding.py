"""Gates, early stopping, the holdout and breakdowns."""

import json
from xml.etree import ElementTree

import pytest

from fleetable import InputError, Study
from fleetable.report.gate import gate
from fleetable.study.analysis.evidence import Evidence
from fleetable.study.spec.design import Design
from tests.study.test_compare import ARM, scripted
from tests.support.studies import add, cli, sums


@pytest.mark.parametrize(
    ("arm", "count", "better", "passed"),
    [
        (lambda n: True, 100, "higher", True),
        (lambda n: True, 10, "higher", False),
        (lambda n: n >= 10, 100, "higher", False),
        (lambda n: n >= 10, 100, "lower", True),
        (lambda n: None if n < 5 else True, 100, "higher", False),
    ],
    ids=["same", "too few", "worse", "lower is better", "lost"],
)
def test_a_gate_passes_only_if_a_loss_is_ruled_out(study, arm, count, better, passed):
    bench = study(
        scripted(lambda n: True, arm),
        items=sums(count),
        arms=ARM,
        margin=0.05,
        scorers=[{"kind": "numeric", "better": better}],
    )
    assert gate(Evidence(Design.load(bench.run().path)), "x")["passed"] == passed


def test_the_gate_command_fails_an_arm_that_has_not_run_and_writes_its_reports(study):
    bench = study(items=sums(100), arms={"a|b": {"system": "x"}}).run("control")
    assert "margin" in cli("gate", bench.path, "a|b", status=2).stderr
    flags = ["--margin", 0.05, "--junit", bench.path / "g.xml", "--markdown", bench.path / "g.md"]
    assert "100 trials have no score" in cli("gate", bench.path, "a|b", *flags, status=1).stdout
    assert ElementTree.parse(bench.path / "g.xml").find("*/testcase/failure") is not None
    cli("gate", bench.run().path, "a|b", *flags)
    assert ElementTree.parse(bench.path / "g.xml").find("*/testcase/failure") is None
    assert r"| a\|b | control |" in (bench.path / "g.md").read_text()


def test_a_sequential_run_drops_a_decided_arm_goes_on_with_the_other_and_stays_stopped(study, server):
    def script(seen):
        return add(seen) if seen.system == "good" or int(add(seen)) % 2 else "0"

    bench = study(
        script,
        items=sums(400),
        arms={"good": {"system": "good"}, "same": {"system": "same"}},
        limits={"concurrency": 8},
    )
    found = bench.run(sequential=True).compare()
    good, same = found["arms"]["good"], found["arms"]["same"]
    assert (good["vs_control"]["verdict"], good["vs_control"]["method"], good["trials"] < 80) == (
        "better",
        "sequential",
        True,
    )
    assert 0 < good["vs_control"]["low"] < 0.5 < good["vs_control"]["high"]
    assert (same["trials"], same["vs_control"]["verdict"], found["warnings"]) == (400, "inconclusive", [])
    calls = server.count
    bench.run(sequential=True)
    assert server.count == calls


def test_a_sequential_run_stops_at_equivalence_and_needs_bounded_scores(study, server):
    bench = study(items=sums(1000), arms=ARM, margin=0.1).run(sequential=True)
    assert (bench.compare()["arms"]["x"]["vs_control"]["verdict"], server.count < 400) == ("equivalent", True)
    assert gate(Evidence(Design.load(bench.path)), "x")["passed"]
    with pytest.raises(InputError, match="`range`"):
        study(arms=ARM, scorers=["s.py:f"]).write("s.py", "def f(trial): return 1").run(sequential=True)


def test_the_holdout_runs_only_on_request_shows_totals_and_counts_looks(study, server):
    rows = [row | {"topic": n // 4} for n, row in enumerate(sums(80))]
    bench = study(items=rows, dataset={"holdout": 0.3, "cluster": "topic"}).run()
    open_items = {trial["item"] for trial in bench.trials()}
    assert (server.count, len(open_items) % 4) == (len(open_items), 0)
    first = json.loads(cli("run", bench.path, "--holdout", "--json").stdout)
    assert (first["items"], first["holdout"], server.count) == (80 - len(open_items), {"shown": True, "looks": 1}, 80)
    assert "look 2 at the holdout" in cli("compare", bench.path, "--holdout").stdout
    assert {json.loads(line)["item"] for line in cli("export", bench.path, "--all").stdout.splitlines()} == open_items
    cli("show", bench.path, "control", max({row["id"] for row in rows} - open_items), status=2)


def test_subgroups_and_repeated_tries(study, server):
    rows = [row | {"size": ["Small", "small ", "big"][min(2, n // 10)]} for n, row in enumerate(sums(40))]
    bench = study(scripted(lambda n: False, lambda n: n < 20), items=rows, arms=ARM, epochs=2).run()
    found = Study(bench.path).compare(by="SIZE")
    assert {name: arms["x"]["vs_control"]["verdict"] for name, arms in found["by"]["groups"].items()} == {
        "Small": "better",
        "big": "inconclusive",
    }
    assert "pass^2" in cli("compare", bench.path, "--by", "size").stdout
    flaky = study(lambda seen: add(seen) if server.count % 2 else "0", epochs=2, limits={"concurrency": 1}).run()
    assert {name: entry["mean"] for name, entry in flaky.compare()["arms"]["control"]["repeats"].items()} == {
        "pass@2": 1,
        "pass^2": 0,
    }


def test_skewed_scores_are_flagged(study):
    bench = study(items=sums(30), scorers=["s.py:f"]).write("s.py", "def f(trial): return 2 ** trial.target").run()
    assert "skewed" in "".join(bench.compare()["warnings"])
