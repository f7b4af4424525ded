"""The web: a search provider, and pages from public addresses."""

import html
import os
import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

import aiohttp
import msgspec
from pydantic import AfterValidator, IPvAnyNetwork, model_validator

from fleetable.agent.tools.context import ToolContext, ToolSettings
from fleetable.agent.tools.fetch_guard import FetchGuard
from fleetable.agent.tools.function import method_tool, with_traits
from fleetable.agent.tools.source import ToolSource
from fleetable.agent.tools.tool import Tool, ToolError, Traits, page_of
from fleetable.core.errors import InputError, Stopped, describe, shorten
from fleetable.core.extras import require
from fleetable.core.folder import Folder
from fleetable.core.network import ProxyRefused, open_session
from fleetable.core.outcomes import Unavailable
from fleetable.core.secrets import without_credentials
from fleetable.core.settings import Settings, at_key
from fleetable.core.threads import call
from fleetable.knowledge.documents import html_text, pdf_text

BRAVE = "https://api.search.brave.com/res/v1/web"
HITS = 8
MAX_BYTES = 10_000_000
SECONDS = 30
_READS = Traits(read_only=True, repeatable=True, seconds=180)


class WebSettings(Settings):
    search: Literal["searxng", "brave"] | None = None
    """This provider answers `web_search`. Without one, the agent can only fetch pages."""
    url: Annotated[str, AfterValidator(without_credentials)] = ""
    """The search provider is reached at this address. SearXNG needs one."""
    api_key_env: str = "BRAVE_API_KEY"
    """The key for Brave Search is read from this environment variable."""
    allow: list[IPvAnyNetwork] = []
    """Pages may also come from these private addresses or networks, such as `10.0.0.0/8`."""

    @model_validator(mode="after")
    def _has_a_server(self) -> Self:
        if self.search == "searxng" and not self.url:
            raise at_key("url", "is required: the address of your SearXNG server.")
        return self


class Web(ToolSource):
    """The agent gets `fetch`, and with a search provider `web_search` too. It needs the extra `documents`."""

    web: WebSettings
    """This says how the web is searched, and what may be fetched."""

    def check(self, folder: Folder, settings: ToolSettings) -> Sequence[Tool]:
        require("markdownify", "documents")
        methods = [self.web_search, self.fetch] if self.web.search else [self.fetch]
        return [method_tool(method) for method in methods]

    async def open(self, context: ToolContext) -> Sequence[Tool]:
        return self.check(context.folder, context.settings)

    @with_traits(_READS)
    async def web_search(self, context: ToolContext, query: str) -> str:
        """Search the web."""
        query = " ".join(query.split()[:50])[:400]  # These are Brave's limits.
        if not query:
            raise ToolError("The query is empty.")
        try:
            hits = await self._search(context.runtime.http, query)
        except (aiohttp.ClientError, TimeoutError, ValueError, LookupError, TypeError, AttributeError) as error:
            _stop_if_the_proxy_refuses_us(error)
            problem = f"HTTP {error.status}" if isinstance(error, aiohttp.ClientResponseError) else describe(error)
            raise Unavailable(f"the search provider failed: {problem}", outcome="retries_exhausted") from None
        return (
            "\n\n".join(f"id: {_one_line(url)}\n{_one_line(text)}" for url, text in hits[:HITS]) or "No page matches."
        )

    @with_traits(_READS)
    async def fetch(self, context: ToolContext, url: str, page: int = 1) -> str:
        """Read a web page or a PDF."""
        if not re.match(r"https?://\S+$", url):
            raise ToolError("That is no http or https address.")
        guard = FetchGuard(self.web.allow)
        try:
            async with (
                open_session(
                    seconds=SECONDS, middlewares=[guard.middleware], socket_factory=guard.socket, cookies=True
                ) as http,
                http.get(url, raise_for_status=True, headers={"User-Agent": "fleetable"}) as response,
            ):
                text = await call(_text, await _body(response), response.content_type, response.charset, url)
        except (aiohttp.ClientError, TimeoutError, InputError, LookupError) as error:
            _stop_if_the_proxy_refuses_us(error)
            raise ToolError(f"The page can't be read: {describe(error)}") from None
        return f"id: {url}\n{page_of(text, page, context.settings.limits.tool_output - len(url))}"

    async def _search(self, http: aiohttp.ClientSession, query: str) -> list[tuple[str, str]]:
        brave, variable = self.web.search == "brave", self.web.api_key_env
        key = os.environ.get(variable, "").strip()
        if brave and not key:
            raise Stopped(f"Brave Search needs a key. Set {variable}, then run the same command.")
        async with http.get(
            f"{(self.web.url or BRAVE).rstrip('/').removesuffix('/search')}/search",
            params={"q": query} | ({"count": HITS} if brave else {"format": "json"}),
            headers={"Accept": "application/json"} | ({"X-Subscription-Token": key} if brave else {}),
            allow_redirects=False,
            timeout=aiohttp.ClientTimeout(SECONDS),
        ) as response:
            body = await _body(response)
            if response.status in (401, 402, 403) or (response.status == 422 and b"TOKEN_INVALID" in body):
                remedy = (
                    f"Check the key in {variable}" if brave else "Add `json` to `search.formats` in its settings.yml"
                )
                raise Stopped(
                    f"The search provider refused (HTTP {response.status}). {remedy}, and the same command goes on."
                )
            response.raise_for_status()
        found = msgspec.json.decode(body)
        hits = (found.get("web") or {}).get("results", []) if brave else found["results"]  # Brave omits `web` if empty
        if not hits and found.get("unresponsive_engines"):
            raise ValueError("its engines did not answer")
        return [(hit["url"], _snippet(hit, "description" if brave else "content")) for hit in hits]


def _stop_if_the_proxy_refuses_us(error: Exception) -> None:
    """A proxy that blocks one page says 403. A 407 is about our own credentials, and every page would get it."""
    if isinstance(error, ProxyRefused) and error.status == 407:
        raise Stopped(
            f"The web can't be reached: {error}. Correct HTTPS_PROXY, and the same command goes on."
        ) from None


async def _body(response: aiohttp.ClientResponse) -> bytes:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > MAX_BYTES:
            raise ToolError(f"The page is larger than the limit of {MAX_BYTES:,} bytes.")
    return bytes(body)


def _text(body: bytes, kind: str, charset: str | None, url: str) -> str:
    if kind == "application/pdf":
        return pdf_text(body, url)
    if not re.search("^text/|json|xml", kind):
        raise ToolError(f"The page is {kind}, not text.")
    text = body.decode(charset or "utf-8", errors="replace")
    return html_text(text).strip() if "html" in kind else text


def _snippet(hit: dict[str, Any], key: str) -> str:
    return html.unescape(re.sub("</?strong>", "", f"{hit.get('title', '')}. {hit.get(key) or ''}"))


def _one_line(text: str) -> str:
    return shorten(" ".join(text.split()), 600)
