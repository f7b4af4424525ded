"""The official MCP client forks a trial."""

import asyncio

from mcp import Client

from fleetable.servers.mcp.server import study_server
from tests.servers.mcp.test_driving import refusal, use
from tests.support.studies import sums


async def test_a_fork_says_its_cost_and_outlives_the_call_that_began_it(study, server):
    bench = await asyncio.to_thread(study(lambda seen: "1" if seen.last == "Check." else "0", items=sums(1)).run)
    asked = {"arm": "control", "item": "q0", "turn": 1, "message": "Check.", "n": 5}
    async with Client(study_server(bench.path)) as client:
        assert (await use(client, "fork", **asked, dry_run=True))["calls"] == 10
        assert server.count == 1
        assert (await use(client, "fork", **asked, wait_seconds=0))["state"] == "running"
        found = await use(client, "fork", **asked, wait_seconds=200)
        assert (found["state"], found["effect"]["verdict"], server.count) == ("done", "better", 11)
        assert "main had turns 1 to 1" in await refusal(client, "fork", **asked | {"turn": 2})
