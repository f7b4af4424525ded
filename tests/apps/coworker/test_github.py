"""Where GitHub differs from Gitea, on a local server that follows its REST reference."""

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from fleetable.apps.coworker.forge import Forge, as_prose
from fleetable.apps.coworker.settings import Repo
from fleetable.core.errors import Stopped

SIDE = {"ref": "main", "sha": "abc", "repo": {"id": 1}}
RUN = {"id": 1, "status": "completed", "html_url": "u", "output": {"title": None, "summary": None, "text": None}}
PAGES = {
    "pulls/7": [{"number": 7, "html_url": "u", "state": "open", "head": SIDE, "base": SIDE, "mergeable": None}],
    "pulls/7/reviews": [
        [{"id": 1, "user": {"login": "ana"}, "state": "CHANGES_REQUESTED", "commit_id": "abc", "body": "No."}],
        [{"id": 2, "user": None, "state": "APPROVED", "commit_id": "abc", "body": None}, {"state": "PENDING"}],
    ],
    "commits/abc/status": [
        {"statuses": [{"context": "a", "state": "error", "description": "Oh.", "target_url": None}]}
    ],
    "commits/abc/check-runs": [
        {"check_runs": [RUN | {"name": "b", "conclusion": "skipped"}, RUN | {"name": "c", "conclusion": "timed_out"}]},
        {"check_runs": [RUN | {"name": "d", "status": "queued", "conclusion": None}]},
    ],
}


async def test_pages_check_runs_conditional_requests_and_the_merge(monkeypatch):
    monkeypatch.setenv("FLEETABLE_FORGE_TOKEN", "a-long-token")
    statuses, merges = [], []

    async def get(request):
        pages, page = PAGES[request.match_info["path"]], int(request.query.get("page", 1))
        statuses.append(304 if request.headers.get("If-None-Match") == f'"{page}"' else 200)
        link = {"Link": f'<{request.url.update_query(page=page + 1)}>; rel="next"'} if page < len(pages) else {}
        whole = web.json_response(pages[page - 1], headers={"ETag": f'"{page}"'} | link)
        return whole if statuses[-1] == 200 else web.Response(status=304)

    async def merge(request):
        merges.append(await request.json())
        return web.json_response(
            {"message": f"Head branch was modified. {request.headers['Authorization']}"}, status=409
        )

    app = web.Application()
    app.add_routes([web.get("/repos/o/r/{path:.*}", get), web.put("/repos/o/r/pulls/7/merge", merge)])
    async with TestServer(app, host="127.0.0.1") as server, aiohttp.ClientSession() as http:
        forge = Forge(Repo(url=str(server.make_url("/o/r.git")), api=str(server.make_url("/"))), http)
        reviews = await forge.reviews(7)
        assert [(review.who, review.state) for review in reviews] == [("ana", "CHANGES_REQUESTED"), ("", "APPROVED")]
        assert (await forge.reviews(7), statuses) == (reviews, [200, 200, 304, 304])
        checks = {check.name: check.passed for check in await forge.checks.of("abc")}
        assert checks == {"a": False, "b": True, "c": False, "d": None}
        with pytest.raises(Stopped, match=r"409.*modified\. Bearer \[key\]"):
            await forge.merge(await forge.pull(7))
    assert merges == [{"merge_method": "squash", "sha": "abc"}]


@pytest.mark.parametrize("url", ["https://github.com/o/r", "git@github.com:o/r.git", "ssh://git@github.com/o/r.git/"])
def test_github_is_known_by_its_address_and_its_token_goes_nowhere_else(url, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "secret")
    assert (Repo(url=url).forge, Repo(url=url).slug, Repo(url=url).token()) == (
        "https://api.github.com",
        "o/r",
        "secret",
    )
    assert Repo(url=url.replace("github.com", "github.com.example")).token() == ""


def test_a_models_text_mentions_hides_and_loads_nothing():
    shown = as_prose(text := "@team <!-- hidden --> <img src=x> ![](x) a < b")
    assert shown.replace("\u200b", "") == text
    assert not any(markup in shown for markup in ("@t", "<!", "<i", "!["))
