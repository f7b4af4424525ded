"""`swarm`, called from Python."""

import asyncio
from dataclasses import replace

import pytest

from fleetable import InputError
from fleetable.apps.swarm.swarm import SwarmOptions, swarm
from fleetable.models.settings import ModelSettings
from tests.support.forges import commit, git
from tests.support.server import call, in_order
from tests.support.studies import need

WORK = in_order(call("write_file", path="b.txt", content="new\n"), call("submit", summary="Add b"), "done")


@pytest.fixture
def options(tmp_path, server):
    need("bwrap")
    repo = commit(tmp_path / "app", {"a.txt": "old\n"})
    model = ModelSettings(**server.model())
    return SwarmOptions(
        goal="Add b", check="true", model=model, repo=repo, agents=1, branch="new", folder=tmp_path / "job"
    )


async def test_a_cancelled_swarm_publishes_what_has_landed_and_the_same_call_finishes(options, server):
    loop = asyncio.get_running_loop()

    async def cancel_once_landed(seen):
        if seen.turn == 2:
            loop.call_soon_threadsafe(first.cancel)
            await asyncio.sleep(1)
        return WORK(seen)

    server.script = cancel_once_landed
    first = asyncio.create_task(swarm(options))
    with pytest.raises(asyncio.CancelledError):
        await first
    assert git(options.repo, "show", "new:b.txt") == "new"
    server.script = WORK
    result = await swarm(options)
    assert (result.check_passes, result.figures["merged"]) == (True, 1)
    assert result.head == git(options.repo, "rev-parse", "new")


async def test_a_branch_that_exists_is_left_alone(options):
    with pytest.raises(InputError, match=r"left alone\. Name a new one with `branch`"):
        await swarm(replace(options, branch="main"))
