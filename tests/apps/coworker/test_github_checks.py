"""GitHub's checks, logs and rate limits, on local servers whose replies have the fields of its OpenAPI description."""

import time
from contextlib import asynccontextmanager
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from fleetable.apps.coworker import forge_api
from fleetable.apps.coworker.follow import follow
from fleetable.apps.coworker.forge import Forge
from fleetable.apps.coworker.settings import Repo
from fleetable.core.errors import Stopped

SIDE = {"ref": "main", "sha": "abc", "repo": {"id": 1}}
PULL = {"number": 7, "html_url": "u", "state": "open", "head": SIDE, "base": SIDE, "mergeable": True}
LOG = (
    "2026-01-05T10:00:00.1234567Z setting up\n" * 20_000
    + "2026-01-05T10:00:01.1234567Z \x1b[31mAssertionError: 365 != 366\x1b[0m\r\n"
    + "2026-01-05T10:00:02.1234567Z ##[error]Process completed with exit code 1.\n"
    + "2026-01-05T10:00:03.1234567Z Post job cleanup.\n"
)


def run(id, name, conclusion, annotations=0):
    output = {"title": None, "summary": None, "text": None, "annotations_count": annotations}
    fields = {"status": "completed" if conclusion else "in_progress", "conclusion": conclusion, "output": output}
    return {
        "id": id,
        "name": name,
        "html_url": "https://github.com/o/r/runs/1",
        "app": {"slug": "github-actions"},
    } | fields


def refusal(status, message, **headers):
    return lambda: web.json_response({"message": message}, status=status, headers=headers)


@asynccontextmanager
async def github(replies):
    """A reply is JSON, a function that makes a response, or a tuple of those to give in turn."""
    asked, store_headers = [], []
    replies = {"pulls/7": PULL, "commits/abc/status": {"statuses": []}} | replies

    async def log(request):
        store_headers.append(request.headers)
        return web.Response(text=LOG)

    async def get(request):
        asked.append(path := request.match_info["path"])
        if path.endswith("/logs") and path not in replies:
            raise web.HTTPFound(store.make_url("/log"))
        reply = replies.get(path, [])
        if isinstance(reply, tuple):
            reply = reply[min(asked.count(path), len(reply)) - 1]
        return reply() if callable(reply) else web.json_response(reply)

    api, files = web.Application(), web.Application()
    api.router.add_get("/repos/o/r/{path:.*}", get)
    files.router.add_get("/log", log)
    async with (
        TestServer(api, host="127.0.0.1") as server,
        TestServer(files, host="127.0.0.1") as store,
        aiohttp.ClientSession() as http,
    ):
        yield Forge(Repo(url=str(server.make_url("/o/r.git")), api=str(server.make_url("/"))), http), asked
    assert not any("Authorization" in headers for headers in store_headers)


@pytest.fixture(autouse=True)
def token(monkeypatch):
    monkeypatch.setenv("FLEETABLE_FORGE_TOKEN", "a-long-token")


async def look(forge, times=1):
    """Follow an open pull request. Give what it then waits for, and the messages that would each start a round."""
    said = {}
    job = SimpleNamespace(state="idle", problem="", said=said, in_order=lambda: list(said.values()))
    change = SimpleNamespace(repo="r", number=7, state="open", waiting="", draft="", is_live=True, pushed_at=0)
    change.branch = change.url = "b"
    coworker = SimpleNamespace(
        remotes={"r": SimpleNamespace(forge=forge, repo=SimpleNamespace(required=[]))},
        settings=SimpleNamespace(poll_seconds=1),
        save=lambda job: None,
        hear=lambda job, message: said.update({message.id: message}),
    )
    for _ in range(times):
        await follow(coworker, job, change)
    return change.waiting, [message.text for message in said.values()]


async def test_a_check_that_was_cancelled_or_needs_approval_starts_no_round_and_allows_no_merge():
    runs = [run(1, "test", "cancelled"), run(2, "deploy", "action_required"), run(3, "lint", "cancelled")]
    async with github({"commits/abc/check-runs": {"check_runs": [*runs, run(4, "lint", "success")]}}) as (forge, _):
        assert await look(forge) == ("for a person to approve or rerun deploy, test", [])


async def test_the_agent_reads_a_failed_checks_annotations_and_log_which_are_fetched_once():
    note = {"path": "leap.py", "start_line": 4, "annotation_level": "failure", "title": None, "message": "No 366."}
    replies = {"commits/abc/check-runs": {"check_runs": [run(9, "test", "failure", 1)]}}
    async with github(replies | {"check-runs/9/annotations": [note]}) as (forge, asked):
        waiting, (text,) = await look(forge, times=2)
    assert (waiting, asked.count("actions/jobs/9/logs")) == ("for a fix of test", 1)
    assert text.startswith("The check test failed: leap.py:4: No 366.\n")
    assert text.endswith("setting up\nAssertionError: 365 != 366\n##[error]Process completed with exit code 1.")
    assert len(text) < 7000
    assert "https://" not in text


async def test_a_log_that_has_expired_still_lets_the_agent_hear_of_the_failure():
    replies = {"commits/abc/check-runs": {"check_runs": [run(9, "test", "failure")]}}
    async with github(replies | {"actions/jobs/9/logs": refusal(410, "Gone")}) as (forge, _):
        assert (await look(forge))[1] == ["The check test failed: Its log can't be read."]


async def test_a_fine_grained_token_reads_the_jobs_of_actions_in_place_of_check_runs():
    runs = [run(1, "CI", "failure"), run(2, "Deploy", "action_required"), run(3, "Docs", None)]
    replies = {
        "commits/abc/check-runs": refusal(403, "Resource not accessible by personal access token"),
        "actions/runs": {"workflow_runs": runs},
        "actions/runs/1/jobs": {"jobs": [run(11, "test", "failure"), run(12, "lint", "success")]},
        "actions/runs/2/jobs": {"jobs": []},
        "actions/runs/3/jobs": {"jobs": [run(31, "build", "success")]},
    }
    async with github(replies) as (forge, asked):
        checks = {check.name: check.passed for check in await forge.checks.of("abc")}
        assert checks == {"test": False, "lint": True, "Deploy": None, "build": True, "Docs": None}
        assert "365 != 366" in (await look(forge))[1][0]
    assert asked.count("commits/abc/check-runs") == 1


async def test_a_short_rate_limit_is_waited_out(monkeypatch):
    waits = []

    async def sleep(seconds):
        waits.append(seconds)

    monkeypatch.setattr(forge_api, "asyncio", SimpleNamespace(sleep=sleep))
    async with github({"pulls/7": (refusal(403, "Slow down.", **{"Retry-After": "20"}), PULL)}) as (forge, _):
        assert (await forge.pull(7)).number == 7
    assert waits == [pytest.approx(20, abs=5)]


@pytest.mark.parametrize(
    "limited",
    [
        refusal(429, "Slow down.", **{"Retry-After": "600"}),
        refusal(403, "Spent.", **{"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": str(int(time.time()) + 86_400)}),
        refusal(403, "You have exceeded a secondary rate limit."),
    ],
)
async def test_nothing_is_asked_until_a_long_rate_limit_ends(limited):
    async with github({"commits/abc/check-runs": limited}) as (forge, asked):
        for _ in range(2):
            with pytest.raises(Stopped, match="has a rate limit on this token until"):
                await forge.checks.of("abc")
    assert asked == ["commits/abc/status", "commits/abc/check-runs"]
