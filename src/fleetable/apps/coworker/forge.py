"""A forge keeps pull requests, and is reached through GitHub's REST API. Gitea and Forgejo differ in a few names, and in how to merge."""

import re
from typing import Any, NamedTuple

import aiohttp

from fleetable.apps.coworker.jobs import State
from fleetable.apps.coworker.settings import Repo
from fleetable.core.errors import Stopped, describe, shorten
from fleetable.core.secrets import Secrets

MAX_PAGES = 30
MAX_CACHED = 1000
MAX_BODY = 60_000
_OURS = "<!-- fleetable "
_STATES = {"REQUEST_CHANGES": "CHANGES_REQUESTED", "COMMENT": "COMMENTED"}
_PASSED = ("success", "neutral", "skipped", "warning")


class PullRequest(NamedTuple):
    number: int
    url: str
    state: State
    head: str
    base: str
    mergeable: bool | None


class Comment(NamedTuple):
    id: str
    who: str
    text: str


class Review(NamedTuple):
    id: int
    who: str
    state: str
    commit: str
    text: str


class Check(NamedTuple):
    name: str
    passed: bool | None
    """This is None while the check runs."""
    detail: str


def connect() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(60), cookie_jar=aiohttp.DummyCookieJar())


class Forge:
    def __init__(self, repo: Repo, http: aiohttp.ClientSession) -> None:
        self._repo = repo
        self._http = http
        self._token = repo.token()
        self._is_gitea = repo.forge.endswith("/api/v1")
        self._cache: dict[str, tuple[str, Any, bool]] = {}

    async def open_pull(self, branch: str, base: str, title: str, body: str) -> PullRequest:
        """Open a pull request, or find the one that was opened just before a crash."""
        for found in await self._list("pulls", state="open", head=f"{self._repo.slug.partition('/')[0]}:{branch}"):
            if found["head"]["ref"] == branch and found["head"]["repo"]["id"] == found["base"]["repo"]["id"]:
                return _pull(found)
        return _pull(await self._send("POST", "pulls", {"head": branch, "base": base, "title": title, "body": body}))

    async def pull(self, number: int) -> PullRequest:
        return _pull((await self._get(f"pulls/{number}", {}))[0])

    async def comment(self, number: int, key: str, text: str) -> None:
        """Post a comment, once for each key. The mark also tells our comments from people's, who may share the token's account."""
        mark = f"{_OURS}{key} -->"
        if not any(mark in (found["body"] or "") for found in await self._list(f"issues/{number}/comments")):
            await self._send("POST", f"issues/{number}/comments", {"body": f"{mark}\n{text}"})

    async def comments(self, number: int) -> list[Comment]:
        return [
            Comment(f"comment-{found['id']}", _login(found), found["body"])
            for found in await self._list(f"issues/{number}/comments")
            if found["body"] and not found["body"].startswith(_OURS)
        ]

    async def reviews(self, number: int) -> list[Review]:
        return [
            Review(
                found["id"],
                _login(found),
                "DISMISSED" if found.get("dismissed") else _STATES.get(found["state"]) or found["state"],
                found["commit_id"],
                found["body"] or "",
            )
            for found in await self._list(f"pulls/{number}/reviews")
            if found["state"] not in ("PENDING", "REQUEST_REVIEW")
        ]

    async def notes(self, number: int, review: Review) -> list[Comment]:
        """List a review's comments on lines. Gitea adds the replies to them, whoever wrote those and however much later."""
        return [
            Comment(
                f"note-{found['id']}",
                _login(found),
                f"In {found['path']}, at:\n{_diff_context(found)}\n{found['body']}",
            )
            for found in await self._list(f"pulls/{number}/reviews/{review.id}/comments")
        ]

    async def members(self) -> set[str]:
        """List those who can be assigned work. Both kinds of forge tell any token that, and not who else may push."""
        return {found["login"] for found in await self._list("assignees")}

    async def checks(self, commit: str) -> list[Check]:
        found = []
        for status in await self._list(f"commits/{commit}/status", "statuses"):
            state = status.get("state") or status["status"]
            detail = f"{status['description'] or ''} {status['target_url'] or ''}"
            found.append(Check(status["context"], None if state == "pending" else state in _PASSED, detail.strip()))
        if self._is_gitea:
            return found
        for run in await self._list(f"commits/{commit}/check-runs", "check_runs"):
            detail = "\n".join(filter(None, map(run["output"].get, ("title", "summary", "text"))))
            passed = run["conclusion"] in _PASSED if run["status"] == "completed" else None
            found.append(Check(run["name"], passed, detail or run["html_url"] or ""))
        return found

    async def merge(self, pull: PullRequest) -> None:
        """The forge refuses if the branch has moved past the commit that was judged."""
        path, method = f"pulls/{pull.number}/merge", self._repo.merge_method
        if self._is_gitea:
            await self._send("POST", path, {"Do": method, "head_commit_id": pull.head})
        else:
            await self._send("PUT", path, {"merge_method": method, "sha": pull.head})

    async def _list(self, path: str, key: str = "", **query: str) -> list[Any]:
        found = []
        for page in range(1, MAX_PAGES + 1):
            body, more = await self._get(path, query | {"page": page, "per_page": 100, "limit": 50}, len(found))
            found += (body[key] if key else body) or []
            if not more or not body:
                return found
        raise Stopped(f"{self._repo.slug}: `{path}` has more than {MAX_PAGES} pages.")

    async def _get(self, path: str, query: dict[str, Any], before: int = 0) -> tuple[Any, bool]:
        """Return the body, and whether there is another page. GitHub doesn't count a reply of 304 against its rate limit."""
        key = f"{path} {query}"
        tag, cached_body, cached_more = self._cache.get(key, ("", None, False))
        reply, body = await self._request("GET", path, {"If-None-Match": tag} if tag else {}, params=query)
        if reply.status == 304:
            return cached_body, cached_more
        total = int(reply.headers.get("X-Total-Count", 0))  # Gitea sends no link with some lists
        more = "next" in reply.links or (isinstance(body, list) and before + len(body) < total)
        if len(self._cache) >= MAX_CACHED:
            self._cache.clear()
        self._cache[key] = (reply.headers.get("ETag", ""), body, more)
        return body, more

    async def _send(self, method: str, path: str, body: dict[str, Any]) -> Any:
        return (await self._request(method, path, {}, json=body))[1]

    async def _request(
        self, method: str, path: str, headers: dict[str, str], **options: Any
    ) -> tuple[aiohttp.ClientResponse, Any]:
        url = f"{self._repo.forge}/repos/{self._repo.slug}/{path}"
        headers = headers | {"Authorization": f"Bearer {self._token}", "Accept": "application/vnd.github+json"}
        try:
            async with self._http.request(method, url, headers=headers, **options) as reply:
                if reply.status < 400:
                    return reply, await reply.json(content_type=None)
                problem = f"status {reply.status}, {await reply.text(errors='replace')}"
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            problem = describe(error)
        raise Stopped(shorten(Secrets(self._token).scrub(f"{method} {url} failed: {problem.strip()}"), 500))


def as_prose(text: str) -> str:
    """Defuse a model's text, so that it mentions nobody, and hides or loads nothing."""
    return re.sub(r"@(?=\w)|<(?=[!/\w])|!(?=\[)", "\\g<0>\N{ZERO WIDTH SPACE}", shorten(text, MAX_BODY // 2))


def _pull(found: dict[str, Any]) -> PullRequest:
    state = "merged" if found.get("merged") else found["state"]
    return PullRequest(
        found["number"], found["html_url"], state, found["head"]["sha"], found["base"]["ref"], found.get("mergeable")
    )


def _diff_context(note: dict[str, Any]) -> str:
    return "\n".join((note["diff_hunk"] or "").splitlines()[-4:])


def _login(found: dict[str, Any]) -> str:
    return (found["user"] or {}).get("login", "")
