"""Requests to one repository's part of a forge's REST API: pages, conditional requests and rate limits."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

import aiohttp

from fleetable.apps.coworker.settings import Repo
from fleetable.core.errors import Stopped, describe, shorten
from fleetable.core.secrets import Secrets

MAX_PAGES = 30
MAX_CACHED = 1000
LOG_TAIL_BYTES = 200_000
LONGEST_WAIT = 30
"""A request waits this many seconds for a rate limit to pass. With a longer one it fails, and a later look goes on."""
_ATTEMPTS = 3
_UNSTATED_WAIT = 60


class Forbidden(Stopped):
    """The token has no right to what was asked for."""


class ForgeApi:
    def __init__(self, repo: Repo, http: aiohttp.ClientSession) -> None:
        self._repo = repo
        self._http = http
        self._token = repo.token()
        self._cache: dict[str, tuple[str, Any, bool]] = {}
        self._limited_until = 0.0

    async def list(self, path: str, key: str = "", **query: str) -> list[Any]:
        found = []
        for page in range(1, MAX_PAGES + 1):
            body, more = await self._page(path, query | {"page": page, "per_page": 100, "limit": 50}, len(found))
            found += (body[key] if key else body) or []
            if not more or not body:
                return found
        raise Stopped(f"{self._repo.slug}: `{path}` has more than {MAX_PAGES} pages.")

    async def get(self, path: str) -> Any:
        return (await self._page(path, {}))[0]

    async def send(self, method: str, path: str, body: dict[str, Any]) -> Any:
        return (await self._request(method, path, {}, _json, json=body))[1]

    async def end_of_log(self, path: str) -> str:
        """GitHub redirects to a file store, to which aiohttp doesn't pass the token on."""
        return Secrets(self._token).scrub((await self._request("GET", path, {}, _tail))[1])

    async def _page(self, path: str, query: dict[str, Any], before: int = 0) -> tuple[Any, bool]:
        """Return the body, and whether there is another page. GitHub doesn't count a reply of 304 against its rate limit."""
        key = f"{path} {query}"
        tag, cached_body, cached_more = self._cache.get(key, ("", None, False))
        reply, body = await self._request("GET", path, {"If-None-Match": tag} if tag else {}, _json, params=query)
        if reply.status == 304:
            return cached_body, cached_more
        total = int(reply.headers.get("X-Total-Count", 0))  # Gitea sends no link with some lists
        more = "next" in reply.links or (isinstance(body, list) and before + len(body) < total)
        if len(self._cache) >= MAX_CACHED:
            self._cache.clear()
        self._cache[key] = (reply.headers.get("ETag", ""), body, more)
        return body, more

    async def _request(
        self,
        method: str,
        path: str,
        headers: dict[str, str],
        read: Callable[[aiohttp.ClientResponse], Awaitable[Any]],
        **options: Any,
    ) -> tuple[aiohttp.ClientResponse, Any]:
        url = f"{self._repo.forge}/repos/{self._repo.slug}/{path}"
        headers = headers | {"Authorization": f"Bearer {self._token}", "Accept": "application/vnd.github+json"}
        failure, problem = Stopped, ""
        for _ in range(_ATTEMPTS):
            await self._wait_out_the_limit()
            try:
                async with self._http.request(method, url, headers=headers, **options) as reply:
                    if reply.status < 400:
                        return reply, await read(reply)
                    problem = f"status {reply.status}, {await reply.text(errors='replace')}"
                    wait = _wait_asked_for(reply, problem)
            except (aiohttp.ClientError, TimeoutError, ValueError) as error:
                problem = describe(error)
                break
            if wait is None:
                failure = Forbidden if reply.status == 403 else Stopped
                break
            self._limited_until = time.time() + wait
        raise failure(shorten(Secrets(self._token).scrub(f"{method} {url} failed: {problem.strip()}"), 500))

    async def _wait_out_the_limit(self) -> None:
        """GitHub may ban a client that keeps asking while it is limited."""
        wait = self._limited_until - time.time()
        if wait > LONGEST_WAIT:
            until = time.strftime("%H:%M:%S UTC", time.gmtime(self._limited_until))
            raise Stopped(f"{self._repo.forge} has a rate limit on this token until {until}.")
        if wait > 0:
            await asyncio.sleep(wait)


def _wait_asked_for(reply: aiohttp.ClientResponse, problem: str) -> float | None:
    """The seconds until a rate limit ends, by GitHub's rules. It is None for any other failure."""
    if reply.status not in (403, 429):
        return None
    if reply.headers.get("Retry-After", "").isdigit():
        return int(reply.headers["Retry-After"])
    if reply.headers.get("X-RateLimit-Remaining") == "0" and reply.headers.get("X-RateLimit-Reset", "").isdigit():
        return int(reply.headers["X-RateLimit-Reset"]) - time.time()
    return _UNSTATED_WAIT if reply.status == 429 or "rate limit" in problem.lower() else None


async def _json(reply: aiohttp.ClientResponse) -> Any:
    return await reply.json(content_type=None)


async def _tail(reply: aiohttp.ClientResponse) -> str:
    tail = b""
    async for chunk in reply.content.iter_any():
        tail = (tail + chunk)[-LOG_TAIL_BYTES:]
    return tail.decode("utf-8-sig", errors="replace")
