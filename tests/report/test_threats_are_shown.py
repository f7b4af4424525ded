"""Every reader of a verdict gets its threats."""

import pytest

from fleetable.apps.driver.driver import Driver
from fleetable.servers.viewer.snapshot import Layout, Snapshot
from fleetable.study.spec.design import Design
from tests.study.analysis.test_evidence import age
from tests.study.test_compare import ARM
from tests.support.commands import command


@pytest.fixture
def stale(study):
    bench = study().run()
    age(bench, 30)
    return bench.arm("x", ARM["x"]).run()


def test_the_tools_of_the_mcp_server_and_of_slack_give_threats(stale):
    arm = Driver(stale.path).compare()["arms"]["x"]
    assert (arm["vs_control"]["threats"][0]["code"], "Threat (stale)" in arm["summary"]) == ("stale", True)


def test_the_viewer_gives_threats(stale):
    snapshot = Snapshot(Layout(Design.load(stale.path)))
    assert "Threat (stale)" in snapshot.comparison.arms["x"].summary
    assert snapshot.tables[0].rows[1][-1] == "inconclusive (threat: stale)"


def test_the_gates_files_give_threats(stale):
    files = [stale.path / "gate.xml", stale.path / "gate.md"]
    command("gate", stale.path, "x", "--margin", 0.9, "--junit", files[0], "--markdown", files[1], status=1)
    assert all("Threat (stale)" in file.read_text() for file in files)
