"""A web browser as an environment. Agents read a page's accessibility tree, and act on its elements by their refs."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from fleetable.agent.environments.chromium import NewTabs, find_chromium, open_chromium, origin_of
from fleetable.agent.environments.environment import Environment
from fleetable.agent.tools.function import tool
from fleetable.agent.tools.tool import ToolError, page_of
from fleetable.core.errors import InputError
from fleetable.core.extras import require_installed
from fleetable.core.images import Image
from fleetable.core.items import Row
from fleetable.core.outcomes import Unavailable
from fleetable.core.templates import Template, render

if TYPE_CHECKING:
    from playwright.async_api import BrowserContext, Dialog, Locator, Page, Request, Response

Observation = str | list[str | Image]

ACTION_SECONDS = 10
"""An element that can't be acted on within this time is the agent's mistake."""
LOAD_SECONDS = 60
"""A page that takes longer than this is the site's fault."""
_SITE_IS_DOWN = re.compile(r"ERR_(CONNECTION|NAME|ADDRESS|INTERNET|NETWORK|EMPTY_RESPONSE|TIMED_OUT)")
_BUSY = (429, 502, 503, 504)


def _as_origin(text: str) -> str:
    origin = origin_of(text)
    if origin is None or urlsplit(text).path.strip("/"):
        raise ValueError(f"`{text}` should be an origin, such as https://example.com or http://127.0.0.1:8080.")
    return origin


async def _click(element: "Locator") -> None:
    """A click also waits for the page that it opens, so whether it can be made is tried first."""
    await element.click(trial=True)
    await element.click(timeout=LOAD_SECONDS * 1000)


@dataclass
class Browser(Environment):
    """A web browser, in which each trial has its own cookies, storage and tabs.

    A subclass may use `page` and `context`, which are Playwright's.
    """

    origins: list[Annotated[str, AfterValidator(_as_origin)]] = field(default_factory=list)
    """The browser reaches these and nothing else."""
    url: Template = ""
    """The browser opens this page first."""
    storage_state: Template = ""
    """The browser starts signed in, with this file of cookies and storage as Playwright saves it. The file is not frozen."""
    screenshots: bool = False
    """With `true`, a screenshot comes with every view of the page."""
    width: Annotated[int, Field(ge=100, le=4000)] = 1280
    """The window is this many pixels wide."""
    height: Annotated[int, Field(ge=100, le=4000)] = 720
    """The window is this many pixels high."""
    pause: Annotated[float, Field(ge=0, le=60)] = 0.2
    """A page's scripts get this many seconds after each action."""
    characters: Annotated[int, Field(ge=500)] = 15_000
    """An accessibility tree that has more characters than this is shown in parts. Keep it under `limits.tool_output`."""
    can_replay: bool = False
    """With `true`, a resume may repeat the actions. A site keeps what was done to it, so turn it on only for one that
    doesn't."""

    if TYPE_CHECKING:
        context: BrowserContext = field(init=False)
        page: Page = field(init=False)

    @classmethod
    def check_installed(cls) -> None:
        require_installed("playwright", "browser")
        find_chromium()

    async def start(self, item: Row) -> str | None:
        url = render(self.url, item)
        if url and origin_of(url) not in self.origins:
            raise InputError(f"`environment.url`: {url} is not within `origins`. Add its origin there.")
        self._dialogs: list[str] = []
        self._outage = ""
        signed_in = render(self.storage_state, item)
        chromium = await self.per_run(open_chromium)
        self.context = await chromium.new_context(
            self.origins,
            viewport={"width": self.width, "height": self.height},
            storage_state=self.fleetable_runtime.folder.path(signed_in) if signed_in else None,
        )
        self.context.set_default_timeout(ACTION_SECONDS * 1000)
        self.context.set_default_navigation_timeout(LOAD_SECONDS * 1000)
        self.context.on("page", self._follow)
        self.context.on("dialog", self._accept)
        self.context.on("requestfailed", self._notice_failure)
        self.context.on("response", self._notice_busy)
        self.page = await self.context.new_page()
        self._new_tabs = await NewTabs.of(self.page)
        if url:
            async with self._assigning_blame():
                await self.page.goto(url)
        return None

    async def state(self) -> Any:
        async with self._assigning_blame():
            return {"url": self.page.url, "tree": await self._tree()}

    async def close(self) -> None:
        if not hasattr(self, "context") or not self._is_connected():
            return
        await self.context.close()
        if hasattr(self, "_new_tabs"):
            await self._new_tabs.close()

    async def after_action(self) -> None:
        """A subclass may look at the page here, and call `end_episode`."""

    @tool(read_only=True)
    async def observe(self, part: int = 1) -> Observation:
        """Show the page's accessibility tree. A long one comes in parts."""
        async with self._assigning_blame():
            return await self._view(part)

    @tool(read_only=True)
    async def screenshot(self) -> Image:
        """Show the visible part of the page as an image."""
        async with self._assigning_blame():
            return await self._screenshot()

    @tool
    async def goto(self, url: str) -> Observation:
        """Open an address."""
        if origin_of(url) not in self.origins:
            raise ToolError(f"The browser reaches only: {', '.join(self.origins) or 'the page that is open'}.")
        return await self._act(self.page.goto(url))

    @tool
    async def click(self, ref: str) -> Observation:
        """Click the element with this ref."""
        return await self._act_on(ref, _click)

    @tool
    async def click_text(self, text: str) -> Observation:
        """Click the first element with exactly this text, if it has no ref."""
        return await self._act(_click(self.page.get_by_text(text, exact=True).filter(visible=True).first))

    @tool
    async def click_at(self, x: float, y: float) -> Observation:
        """Click a point, in the pixels of a screenshot."""
        return await self._act(self.page.mouse.click(x, y))

    @tool
    async def fill(self, ref: str, text: str) -> Observation:
        """Replace the text in a field."""
        return await self._act_on(ref, lambda element: element.fill(text))

    @tool
    async def select(self, ref: str, options: list[str]) -> Observation:
        """Choose options in a list, by their labels."""
        return await self._act_on(ref, lambda element: element.select_option(label=options))

    @tool
    async def hover(self, ref: str) -> Observation:
        """Move the pointer over an element."""
        return await self._act_on(ref, lambda element: element.hover())

    @tool
    async def drag(self, ref: str, onto: str) -> Observation:
        """Drag an element onto another, both by their refs."""

        async def drag(element: "Locator") -> None:
            await element.drag_to(await self._element(onto))

        return await self._act_on(ref, drag)

    @tool
    async def press(self, key: str) -> Observation:
        """Press a key, such as Enter or Control+a."""
        return await self._act(self.page.keyboard.press(key))

    @tool
    async def scroll(self, direction: Literal["up", "down"]) -> Observation:
        """Scroll by one screen."""
        return await self._act(self.page.mouse.wheel(0, self.height if direction == "down" else -self.height))

    @tool
    async def back(self) -> Observation:
        """Go back one page."""
        return await self._act(self.page.go_back())

    @tool
    async def switch_tab(self, number: int) -> Observation:
        """Go to another open tab. They count from 1."""
        if not 1 <= number <= len(self.context.pages):
            raise ToolError(f"The tabs are 1 to {len(self.context.pages)}.")
        self.page = self.context.pages[number - 1]
        return await self._act(self.page.bring_to_front())

    async def _act_on(self, ref: str, action: Callable[["Locator"], Awaitable[Any]]) -> Observation:
        async with self._assigning_blame():
            element = await self._element(ref)
        return await self._act(action(element))

    async def _act(self, action: Awaitable[Any]) -> Observation:
        async with self._assigning_blame():
            await action
            await asyncio.sleep(self.pause)
            await self._new_tabs.wait(LOAD_SECONDS)
            await self._ensure_a_page()
            await self.page.wait_for_load_state()
            await self.after_action()
            return "The episode is over." if self.episode_ended else await self._view(1)

    async def _element(self, ref: str) -> "Locator":
        if re.fullmatch(r"(f\d+)?e\d+", ref):  # Anything else would be read as a selector.
            element = self.page.locator(f"aria-ref={ref}")
            if await element.count():
                return element
        raise ToolError("No element has this ref. Take one from the latest view of the page.")

    async def _view(self, part: int) -> Observation:
        tree = page_of(await self._tree(), part, self.characters)
        lines = [f"A dialog was accepted: {message}" for message in self._dialogs]
        self._dialogs = []
        tabs = self.context.pages
        if len(tabs) > 1:
            lines.append(f"Tab {tabs.index(self.page) + 1} of {len(tabs)}")
        text = "\n".join([*lines, f"URL: {self.page.url}", tree])
        return [text, await self._screenshot()] if self.screenshots else text

    async def _tree(self) -> str:
        await self._ensure_a_page()
        return await self.page.aria_snapshot(mode="ai", timeout=LOAD_SECONDS * 1000)

    async def _screenshot(self) -> Image:
        return Image.of(await self.page.screenshot(timeout=LOAD_SECONDS * 1000))

    async def _ensure_a_page(self) -> None:
        """A page may close its own tab."""
        if self.page.is_closed():
            self.page = self.context.pages[-1] if self.context.pages else await self.context.new_page()

    @asynccontextmanager
    async def _assigning_blame(self) -> AsyncIterator[None]:
        """Give the agent Playwright's errors, unless the browser has crashed or an allowed site is down."""
        from playwright.async_api import Error

        problem = None
        try:
            yield
        except Error as error:
            problem = error.message.partition("\n")[0]
            if not self._is_connected() or "crashed" in problem:
                raise Unavailable(f"Chromium crashed: {problem}") from None
            if f"Timeout {LOAD_SECONDS * 1000}ms" in problem:
                raise Unavailable(f"a page took more than {LOAD_SECONDS} s to load") from None
        if self._outage:  # It stays set, or a second try at `observe` would show the site's error page as a result.
            raise Unavailable(self._outage)
        if problem:
            raise ToolError(problem)

    def _is_connected(self) -> bool:
        return self.context.browser is not None and self.context.browser.is_connected()

    def _follow(self, page: "Page") -> None:
        self.page = page

    async def _accept(self, dialog: "Dialog") -> None:
        from playwright.async_api import Error

        self._dialogs.append(dialog.message)
        with suppress(Error):  # Its page has gone.
            await dialog.accept()

    def _notice_failure(self, request: "Request") -> None:
        if self._opens_an_allowed_page(request) and _SITE_IS_DOWN.search(request.failure or ""):
            self._outage = f"{origin_of(request.url)} can't be reached: {request.failure}"

    def _notice_busy(self, response: "Response") -> None:
        if response.status in _BUSY and self._opens_an_allowed_page(response.request):
            self._outage = f"{origin_of(response.url)} answered with status {response.status}"

    def _opens_an_allowed_page(self, request: "Request") -> bool:
        return request.is_navigation_request() and origin_of(request.url) in self.origins
