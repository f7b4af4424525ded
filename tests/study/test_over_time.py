"""Versions of a study, several studies, and trends along a sweep."""

import numpy as np
import pytest
from scipy import stats

from fleetable import Study
from fleetable.report.comparison import comparison_of
from fleetable.report.forest import forest
from fleetable.report.methods import paragraph
from fleetable.report.tables import tables
from fleetable.study.analysis.evidence import Evidence
from fleetable.study.spec.design import Design
from tests.study.analysis.test_evidence import age
from tests.support.commands import command
from tests.support.forges import git
from tests.support.server import error
from tests.support.studies import add, sums


def right_below(seen):
    """The system prompt is a number, below which the model gets sums right."""
    return add(seen) if int(add(seen)) <= int(seen.system) else "0"


@pytest.fixture
def three_versions(study):
    tool = 'def look() -> str:\n    """Look."""\n    return ""'
    bench = study(right_below, items=sums(20), system="4", tools=["old.py:look"], arms={"same": {"system": "9"}})
    bench.write("old.py", tool).run()
    age(bench, 30)
    (bench.path / "old.py").unlink()
    for system in ("14", "20"):
        bench.set(system=system, tools=[]).freeze()
        bench.run()
    return bench


def test_any_two_versions_are_paired_with_their_threats(three_versions, server):
    path, calls = three_versions.path, server.count
    listed = command("versions", path, "--json").json
    assert [(one["number"], one["arms"], one["current"]) for one in listed] == [
        (number, ["control", "same"], number == 3) for number in (1, 2, 3)
    ]

    found = command("compare", path, "--against", 1, "--version", listed[1]["version"][:8], "--json").json
    assert list(found["arms"]) == ["control@1", "control@2", "same@1", "same@2"]
    contrast = found["arms"]["control@2"]["vs_control"]
    assert (contrast["diff"], contrast["verdict"], contrast["p_adjusted"]) == (0.5, "better", 2 * contrast["p"])
    threat = contrast["threats"][0]
    assert (threat["code"], "gate --against" in threat["remedy"]) == ("stale", True)

    found = Study(path).compare(against=2)
    assert found["arms"]["control"]["vs_control"]["diff"] == pytest.approx(0.3)
    assert found["arms"]["same"]["vs_control"]["threats"][0]["code"] == "same_trials"
    assert "no version `7`" in command("compare", path, "--against", 7, status=2)
    assert server.count == calls


def test_a_version_goes_by_its_commit_and_earlier_trials_get_todays_scores(three_versions, server):
    bench, calls = three_versions, server.count
    git(bench.path, "init")
    git(bench.path, "add", "study.lock")
    git(bench.path, "-c", "commit.gpgsign=false", "commit", "-m", "Freeze")
    bench.set(scorers=["exact"]).freeze()
    flags = [bench.path, "--against", 1, "--version", "HEAD", "--json"]
    found = command("compare", *flags).json
    assert found["arms"]["control@3"]["vs_control"]["diff"] is None
    assert "`fleetable rescore` with the same versions" in found["warnings"][0]
    assert command("rescore", *flags).json["arms"]["control@3"]["vs_control"]["diff"] == 0.8
    assert server.count == calls


def test_several_studies_make_one_table_and_one_plot(study, tmp_path):
    first = study(right_below, items=sums(20), system="4", arms={"more": {"system": "16"}}, margin=0.1).run()
    second = study(items=sums(20), system="20").run()
    age(second, 30)
    second.arm("less", {"system": "19"}).run()
    text = command("compare", first.path, second.path, "--format", "markdown", "--plot", tmp_path / "forest.svg")
    assert r"| study0 | numeric | more | 20 | 80.0% | +60.0 \[" in text
    assert "| inconclusive (threat: stale) |" in text
    assert "study1: less against control is inconclusive" in text
    assert (tmp_path / "forest.svg").read_text().startswith("<?xml")
    assert "Threat to less in study1 (stale)" in command("compare", first.path, second.path, "--format", "latex")

    (axes,) = forest({"a": first.compare(), "b": second.compare()}).axes
    assert [label.get_text() for label in axes.get_yticklabels()] == ["a", "more (n = 20)", "b", "less (n = 20)"]
    points = [tuple(line.get_xydata()[0]) for line in axes.lines if len(line.get_xdata()) == 1]
    assert points == [(0.6, 1), (-0.05, 3)]
    assert axes.texts[-1].get_text().endswith("inconclusive (threat: stale)")


def sweep(study, key, control, levels, script):
    arms = {f"{key}={level}": {f"model.{key}": level} for level in levels}
    return study(script, model={key: control}, items=sums(20), vary=[f"model.{key}"], arms=arms).run()


def test_a_trend_is_the_mean_of_each_items_slope_and_levels_are_in_order(study):
    def script(seen):
        return add(seen) if int(add(seen)) > 10 * seen.body["temperature"] else "0"

    levels = [0.05, 0.25, 0.5, 1.5]
    bench = sweep(study, "temperature", 0.5, [1.5, 0.25, 0.05], script)
    found = bench.compare()
    slopes = [stats.linregress(range(4), [n > 10 * level for level in np.array(levels)]).slope for n in range(1, 21)]
    oracle, (trend,) = stats.ttest_1samp(slopes, 0), found.trends
    assert [trend.diff, trend.p, trend.low, trend.high] == pytest.approx(
        [np.mean(slopes), oracle.pvalue, *oracle.confidence_interval()]
    )
    assert trend.verdict == "worse"
    assert list(found.arms) == ["control", "temperature=0.05", "temperature=0.25", "temperature=1.5"]
    by_level = next(table for table in tables(found) if table.title == "numeric by model.temperature")
    assert [row[0] for row in by_level.rows] == list(map(str, levels))
    by = command("compare", bench.path, "--by", "model.temperature", "--json").json["by"]
    assert list(by["groups"]) == list(map(str, levels))


def test_efforts_have_an_order_and_a_trend_carries_the_threats_of_its_arms(study):
    def script(seen):
        effort = seen.body["reasoning_effort"]
        if effort == "high" and int(add(seen)) % 2:
            return error(400)
        return "0" if effort == "low" else add(seen)

    found = sweep(study, "reasoning", "medium", ["high", "low"], script).compare()
    assert [level for level, _ in found.sweeps["model.reasoning"][""]] == ["low", "medium", "high"]
    (trend,) = found.trends
    assert (trend.diff, trend.verdict, trend.threats[0].code) == (0.5, "inconclusive", "unequal_loss")


def test_the_methods_paragraph_states_the_design_the_losses_and_the_threats(study):
    def script(seen):
        return error(400) if seen.task == "3+1" and seen.system else add(seen)

    rows = [row | {"topic": number % 10} for number, row in enumerate(sums(20))]
    bench = study(
        script, model={"temperature": 0.7}, items=rows, dataset={"cluster": "topic"}, epochs=2, margin=0.05
    ).run()
    age(bench, 30)
    evidence = Evidence(Design.load(bench.arm("x", {"system": "Add."}).run().path))
    text = paragraph(evidence, comparison_of(evidence))
    for part in (
        "We compared 1 arm (x) with a control on the same 20 items from items.jsonl, in 10 clusters.",
        "only in these settings: system.",
        "run 2 times",
        "(temperature 0.7)",
        "cluster-robust (CR2)",
        "a margin of 5.0 points",
        "Of 80 trials, 2 had no score",
        "A caveat applies to x: it ran 30 days apart from control",
    ):
        assert part in text
    assert "Holm" not in text
