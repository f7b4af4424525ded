"""`research`, called from Python."""

from dataclasses import replace

import pytest

from fleetable import InputError, Stopped
from fleetable.apps.research.research import ResearchOptions, research
from fleetable.models.settings import ModelSettings
from fleetable.study.run.oneoff import JobLimits
from tests.fleets.test_research import researcher
from tests.support.commands import command


@pytest.fixture
def options(tmp_path, server, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    (corpus := tmp_path / "docs").mkdir()
    (corpus / "ferry.md").write_text("The Petrel mainly carries salt.")
    server.script = researcher
    return ResearchOptions(question="What is carried?", model=ModelSettings(**server.model()), corpus=corpus)


async def test_a_stopped_call_goes_on_under_a_higher_cap_and_repeats_nothing(options, server):
    with pytest.raises(Stopped, match=r"Raise `limits\.tokens`"):
        await research(replace(options, limits=JobLimits(tokens=1)))
    result = await research(options)
    assert (result.finished, "salt.[^s1]" in result.report) == (True, True)
    assert (result.folder / "report.md").read_text() == result.report + "\n"
    calls = server.count
    assert ((await research(options)).report, server.count) == (result.report, calls)


async def test_workers_of_the_same_vendor_use_the_leads_server(options, server):
    await research(replace(options, worker_model="openai/small"))
    assert {
        seen.body["model"] for seen in server.requests if "search" in seen.tools and "delegate" not in seen.tools
    } == {"small"}


async def test_an_error_names_the_option_in_python_and_the_flag_on_the_command_line(options):
    with pytest.raises(InputError, match=r"^Name a source: `corpus`, `mcp`"):
        await research(replace(options, corpus=None))
    line = ["research", "Why?", "--model", "openai/m"]
    assert command(*line, status=2).startswith("Name a source: --corpus, --mcp")
    said = command(*line, "--corpus", options.corpus, "--worker-model", "small", status=2)
    assert said.startswith("--worker-model: should be VENDOR/MODEL")
