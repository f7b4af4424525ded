"""A real viewer on a thread, and Debian's Chromium to look at it."""

import asyncio
import http.client
import os
import shutil
import threading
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

expect.set_options(timeout=PATIENCE_MS)


class Answer(NamedTuple):
    status: int
    headers: dict
    text: str


class Viewer:
    def __init__(self, path):
        ready, self._loop = Future(), asyncio.new_event_loop()
        self._task = self._loop.create_task(serve(path, 0, TOKEN, ready.set_result))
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

    def close(self):
        self._loop.call_soon_threadsafe(self._task.cancel)
        self._thread.join()
        self._loop.close()


@pytest.fixture
def viewers():
    started = []

    def start(path):
        started.append(Viewer(path))
        return started[-1]

    yield start
    for viewer in started:
        viewer.close()


@pytest.fixture(scope="module")
def browser():
    """For a module at most: while Playwright is up, no async test can run on this thread."""
    need("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)


@pytest.fixture
def look(browser, viewers):
    """Opens a study's viewer. No page may log an error, break its content policy, or ask anyone else for anything."""
    problems, context = [], browser.new_context(viewport={"width": 1280, "height": 800})
    context.set_default_timeout(PATIENCE_MS)

    def open_page(path, at="/"):
        viewer, page = viewers(path), context.new_page()
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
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
    """With FLEETABLE_SCREENSHOTS set to a folder, the tests leave a picture of each page there, in both themes."""

    def take(page, name):
        if folder := os.environ.get("FLEETABLE_SCREENSHOTS"):
            for theme in ("dark", "light"):
                page.emulate_media(color_scheme=theme)
                page.screenshot(path=f"{folder}/{name}-{theme}.png", full_page=True)

    return take
