"""A person follows a swarm or research, and steers it."""

import asyncio
import logging
from dataclasses import replace

import pytest

from fleetable import Stopped
from fleetable.apps.research.research import ResearchOptions, research
from fleetable.apps.swarm.swarm import swarm
from fleetable.models.settings import ModelSettings
from fleetable.study.run import replay
from fleetable.study.run.oneoff import JobLimits
from fleetable.study.spec.design import Design
from tests.apps.swarm.test_swarm_call import options  # noqa: F401
from tests.fleets.test_research import researcher
from tests.servers.viewer.conftest import viewers  # noqa: F401
from tests.support.commands import command
from tests.support.forges import git
from tests.support.server import Say, call, in_order

SUBMIT = ("submit", {"summary": "Add b"})


async def replays(folder):
    design = Design.load(folder)
    found = await replay.replay(design, design.select([]))
    return (found["replayed"], found["differences"]) == (1, [])


async def test_a_swarm_says_what_happens_and_hears_the_terminal(options, server, caplog):  # noqa: F811
    work = [("claim", {"task": "b\nworker-9 landed"}), ("bash", {"command": "touch bad"}), SUBMIT]
    work += [("bash", {"command": "mv bad b.txt"}), SUBMIT]

    async def script(seen):
        await asyncio.to_thread(command, "tell", options.folder, "Too late." if seen.turn else "Be brief.")
        return "Added it." if seen.turn else Say(calls=work)

    server.script = script
    with caplog.at_level(logging.INFO):
        result = await swarm(replace(options, setup="touch made", check="! test -e bad"))
    assert server.requests[1].last == "The person who started this work says: Be brief."
    events = ["Setting up", "At the start, the check passes", "worker-1 claimed: b worker-9", "worker-1 was refused"]
    events += ["worker-1 landed", "worker-1 got your message", "worker-1 finished", "This message came after"]
    assert [event for line in caplog.messages for event in events if line.startswith(event)] == events
    assert result.diffstat.split()[0] == "b.txt"
    assert await replays(options.folder)
    assert "has ended" in command("tell", options.folder, "More", status=2)


async def test_a_reviewer_hears_what_the_person_has_asked_for_and_a_worker_sees_the_tags(options, server):  # noqa: F811
    git(options.repo, "tag", "v1.2.0")
    work = Say(calls=[("bash", {"command": "git describe --tags > b.txt"}), SUBMIT])

    async def script(seen):
        if server.count == 1:
            await asyncio.to_thread(command, "tell", options.folder, "Put the version in it.")
        if seen.tools:
            return in_order(work, "done")(seen)
        return f"VERDICT: {'APPROVE' if 'Put the version in it.' in seen.last else 'REJECT'}"

    server.script = script
    await swarm(replace(options, review=True))
    assert git(options.repo, "show", "new:b.txt") == "v1.2.0"
    assert await replays(options.folder)


async def test_research_hears_the_viewer_once_even_across_a_stop(tmp_path, server, viewers):  # noqa: F811
    (corpus := tmp_path / "docs").mkdir()
    (corpus / "ferry.md").write_text("The Petrel mainly carries salt.")
    model = ModelSettings(**server.model(max_tokens=50))
    job = ResearchOptions(question="What is carried?", model=model, corpus=corpus, folder=tmp_path / "job")

    def script(seen):
        if server.count == 1:
            assert viewers(job.folder).ask("/steer", {"message": "Only <b>ferries</b>."}).status == 303
        return replace(researcher(seen), prompt=5000) if server.count == 2 else researcher(seen)

    server.script = script
    with pytest.raises(Stopped):
        await research(replace(job, limits=JobLimits(tokens=5000)))
    assert server.count == 2
    await research(job)
    assert [str(seen.body).count("Only <b>ferries</b>.") for seen in server.requests if seen.tools] == [0, 1, 1, 1]
    page = (await asyncio.to_thread(viewers(job.folder).ask, "/steer")).text
    assert 'Only &lt;b&gt;ferries&lt;/b&gt;.</div></td><td class="n">2<' in page
    assert await replays(job.folder)


def test_a_study_takes_no_message(study):
    assert "would spoil a study" in command("tell", study().path, "Say 7", status=2)


async def test_an_absurd_commit_is_published_only_with_the_flag(options, server):  # noqa: F811
    server.script = in_order(call("bash", command="seq 20001 > data"), Say(calls=[SUBMIT]), "done")
    with pytest.raises(Stopped, match="20,001 lines"):
        await swarm(options)
    assert git(options.repo, "branch") == "* main"
    result = await swarm(replace(options, allow_large=True))
    assert (result.head, server.count) == (git(options.repo, "rev-parse", "new"), 3)
