"""One Chromium for a whole run. Each trial gets a context of its own, which reaches only the origins that it is given.

Playwright's request routing misses redirects and workers. So the limit is kept by Chromium's own network stack: all
traffic goes to a proxy that refuses it, and only the allowed origins bypass that proxy.
"""

import asyncio
import os
import re
import shutil
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from fleetable.core.errors import InputError, Stopped, describe
from fleetable.core.extras import require

if TYPE_CHECKING:
    from playwright.async_api import Browser, BrowserContext, CDPSession, Page, Playwright

PROGRAMS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
_PORTS = {"http": 80, "https": 443}
_HOST = re.compile(r"[a-z0-9_]([a-z0-9_.-]*[a-z0-9_])?|[0-9a-f:]+")
_VARIABLES = ("PATH", "HOME", "LANG", "TMPDIR", "TZ", "LD_LIBRARY_PATH")
"""Chromium gets these variables alone, and so no API key."""
_FLAGS = [
    # WebRTC would otherwise send UDP past the proxy. Chromium and its headless shell name this switch differently.
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
]
_NOT_ALLOWED = b"This site is not among the origins that the study allows."
_REFUSAL_HEAD = b"HTTP/1.1 403 Forbidden\r\nContent-Type: text/plain\r\nConnection: close\r\nContent-Length: %d\r\n\r\n"
_REFUSAL = _REFUSAL_HEAD % len(_NOT_ALLOWED) + _NOT_ALLOWED


def origin_of(url: str) -> str | None:
    """Return an address's `scheme://host:port`, or None if it is no plain web address."""
    try:
        parts = urlsplit(url)
        host, port = parts.hostname or "", parts.port
    except ValueError:
        return None
    if parts.scheme not in _PORTS or not _HOST.fullmatch(host):
        return None
    if ":" in host:
        host = f"[{host}]"
    return f"{parts.scheme}://{host}:{port or _PORTS[parts.scheme]}"


def find_chromium() -> str:
    for name in PROGRAMS:
        if path := shutil.which(name):
            return path
    raise InputError(f"The browser needs one of these on PATH: {', '.join(PROGRAMS)}. Install Chromium.")


class Chromium:
    def __init__(self, playwright: "Playwright", refusing_proxy: str) -> None:
        self._playwright = playwright
        self._proxy = refusing_proxy
        self._browser: Browser | None = None
        self._launching = asyncio.Lock()

    async def new_context(self, origins: Sequence[str], **options: Any) -> "BrowserContext":
        """`origins` are as `origin_of` gives them. Each also allows WebSockets to the same host and port."""
        sockets = [origin.replace("http", "ws", 1) for origin in origins]
        # Without the first rule, Chromium lets every loopback address bypass a proxy.
        bypass = ",".join(["<-loopback>", *origins, *sockets])
        browser = await self._running()
        return await browser.new_context(
            proxy={"server": self._proxy, "bypass": bypass}, accept_downloads=False, **options
        )

    async def _running(self) -> "Browser":
        """Launch it on first use, and again if it has crashed."""
        async with self._launching:
            if self._browser is None or not self._browser.is_connected():
                try:
                    self._browser = await self._playwright.chromium.launch(
                        executable_path=find_chromium(),
                        args=_FLAGS,
                        proxy={"server": self._proxy, "bypass": "<-loopback>"},  # for Chromium's own requests
                        env={name: os.environ[name] for name in _VARIABLES if name in os.environ},
                    )
                except Exception as error:
                    raise Stopped(
                        f"Chromium didn't start: {describe(error)}\nFix that, and the same command goes on."
                    ) from None
            return self._browser

    async def close(self) -> None:
        if self._browser:
            await self._browser.close()


class NewTabs:
    """Playwright tells of a new tab only once its page has begun to load, which can be long after the click."""

    def __init__(self, context: "BrowserContext", session: "CDPSession", context_id: str) -> None:
        self._context = context
        self._session = session
        self._context_id = context_id

    @classmethod
    async def of(cls, page: "Page") -> "NewTabs":
        context = page.context
        assert context.browser
        target = await (await context.new_cdp_session(page)).send("Target.getTargetInfo")
        return cls(context, await context.browser.new_browser_cdp_session(), target["targetInfo"]["browserContextId"])

    async def wait(self, seconds: float) -> None:
        """Wait until Playwright knows of every tab that Chromium has opened."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while await self._count() > len(self._context.pages):
                    await asyncio.sleep(0.05)

    async def close(self) -> None:
        await self._session.detach()

    async def _count(self) -> int:
        targets = (await self._session.send("Target.getTargets"))["targetInfos"]
        return sum(
            target["type"] == "page" and target.get("browserContextId") == self._context_id for target in targets
        )


@asynccontextmanager
async def open_chromium() -> AsyncIterator[Chromium]:
    proxy = await asyncio.start_server(_refuse, "127.0.0.1", 0)
    try:
        async with require("playwright.async_api", "browser").async_playwright() as playwright:
            chromium = Chromium(playwright, f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
            try:
                yield chromium
            finally:
                await chromium.close()
    finally:
        proxy.close()


async def _refuse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError, asyncio.IncompleteReadError, asyncio.LimitOverrunError):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(_REFUSAL)
    writer.close()
