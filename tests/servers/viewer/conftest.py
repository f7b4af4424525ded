"""A real viewer on a thread, and Debian's Chromium to look at it."""

import asyncio
import html
import http.client
import os
import re
import shutil
import threading
import time
from concurrent.futures import Future
from typing import NamedTuple
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

from fleetable.servers.viewer.server import serve
from tests.support.studies import need

TOKEN = "the-token"
QUIET = [
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
PATIENCE_MS = 60_000
DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 390, "height": 800}

expect.set_options(timeout=PATIENCE_MS)


class Answer(NamedTuple):
    status: int
    headers: dict
    text: str

    @property
    def words(self):
        """What a person reads on the page."""
        text = self.text.partition("</header>")[2].partition("<dialog")[0] or self.text
        return " ".join(html.unescape(re.sub(r"</?mark>|(<[^>]*>)", lambda tag: " " * bool(tag[1]), text)).split())

    def field(self, name):
        return html.unescape(re.search(rf'name="{name}"[^>]* value="([^"]*)"', self.text)[1])

    def link(self, words):
        """The address of the first link whose text holds these words."""
        links = re.findall(r'<a [^>]*href="([^"]*)"[^>]*>(.*?)</a>', self.text, re.DOTALL)
        return next(html.unescape(address) for address, text in links if words in Answer(0, {}, text).words)


class Viewer:
    def __init__(self, path, port=0, token=TOKEN):
        ready, self._loop = Future(), asyncio.new_event_loop()
        self._task = self._loop.create_task(serve(path, port, token, ready.set_result))
        self._task.add_done_callback(lambda task: ready.done() or ready.set_exception(task.exception()))
        self._thread = threading.Thread(target=self._loop.run_until_complete, args=(asyncio.wait([self._task]),))
        self._thread.start()
        self.url = ready.result()
        self.host = self.url.removeprefix("http://")

    def ask(self, path, form=None, headers=None, token=TOKEN):
        sent = {"Authorization": f"Bearer {token}"} if token else {}
        sent |= {"Content-Type": "application/x-www-form-urlencoded"} | (headers or {})
        connection = http.client.HTTPConnection(self.host)
        connection.request("GET" if form is None else "POST", path, form and urlencode(form), sent)
        with connection.getresponse() as response:
            answer = Answer(response.status, dict(response.headers), response.read().decode())
        connection.close()
        return answer

    def until(self, path, words):
        """A page lags for a moment behind what has just happened."""
        deadline = time.monotonic() + PATIENCE_MS / 1000
        while words not in (answer := self.ask(path)).words:
            assert time.monotonic() < deadline, answer.words
            time.sleep(0.1)
        return answer

    def close(self):
        if self._loop.is_closed():
            return
        self._loop.call_soon_threadsafe(self._task.cancel)
        self._thread.join()
        self._loop.close()


@pytest.fixture
def viewers():
    started = []

    def start(path, **options):
        started.append(Viewer(path, **options))
        return started[-1]

    yield start
    for viewer in started:
        viewer.close()


@pytest.fixture(scope="package")
def browser():
    """For this package at most: while Playwright is up, no async test can run on this thread."""
    need("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)


def is_a_problem(message):
    """Chromium also logs each form that is refused."""
    return message.type == "error" and not re.search("status of 40[019]|ERR_CONNECTION_REFUSED", message.text)


@pytest.fixture
def look(browser, viewers):
    """Opens a study's viewer. No page may log an error, break its content policy, or ask anyone else for anything."""
    problems, context = [], browser.new_context(viewport=DESKTOP)
    context.set_default_timeout(PATIENCE_MS)

    def open_page(path, at="/"):
        viewer, page = viewers(path), context.new_page()
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: is_a_problem(message) and problems.append(message.text))
        page.on("dialog", lambda dialog: problems.append(dialog.message))
        page.on("request", lambda request: request.url.startswith(viewer.url) or problems.append(request.url))
        page.goto(f"{viewer.url}{at}{'&' if '?' in at else '?'}token={TOKEN}")
        page.viewer = viewer
        return page

    yield open_page
    context.close()
    assert not problems


@pytest.fixture
def shoot():
    """With FLEETABLE_SCREENSHOTS set to a folder, the tests leave a picture of each page there, in both themes and two sizes."""

    def take(page, name):
        if folder := os.environ.get("FLEETABLE_SCREENSHOTS"):
            size = page.viewport_size
            for device, viewport in (("phone", PHONE), ("desktop", DESKTOP)):
                page.set_viewport_size(viewport)
                for theme in ("dark", "light"):
                    page.emulate_media(color_scheme=theme)
                    page.screenshot(path=f"{folder}/{name}-{device}-{theme}.png", full_page=True)
            page.set_viewport_size(size)

    return take
