"""The site has every page, can be searched, and asks no other host for anything."""

import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from scripts.manual.site import ROOT, adapted, build, navigation
from tests.support.studies import need

ZENSICAL = ROOT / ".tools/docs/bin/zensical"


def test_no_page_is_left_out_of_the_navigation():
    listed = [page for pages in navigation((ROOT / "README.md").read_text()).values() for page in pages]
    pages = [page.relative_to(ROOT).as_posix() for page in ROOT.glob("docs/**/*.md")]
    assert set(listed) == set(pages), "Link each page from a table under the README's heading Docs."


def test_the_navigation_follows_the_tables_of_pages():
    readme = (
        "| A | |\n|---|---|\n| [Not here](docs/x.md) | |\n\n## Docs\n\n"
        "| Start | |\n|---|---|\n| [One](docs/a.md) | See [a part](docs/c.md#d) |\n\n"
        "| Topic | Pages |\n|---|---|\n| Agents | [Two](docs/b.md), [three](docs/c.md) |\n"
    )
    assert navigation(readme) == {"Start": {"docs/a.md": "One"}, "Agents": {"docs/b.md": "Two", "docs/c.md": "Three"}}


def test_a_link_to_a_file_that_is_not_on_the_site_becomes_its_text():
    kept = "[a](studies.md#scorers) [b](#top) [c](../README.md) [d](https://example.org)\n```\n[e](../f) \\|\n```\n"
    text = kept + "| [`examples/`](../examples) | `int \\| None` |"
    assert adapted(text, Path("docs/data.md")) == kept + "| `examples/` | `int | None` |"


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@pytest.mark.real
def test_the_site_finds_a_setting_and_asks_no_other_host(tmp_path):
    from playwright.sync_api import sync_playwright

    need("chromium")
    if not ZENSICAL.exists():
        pytest.skip("`make docs` installs Zensical.")
    build(ZENSICAL, tmp_path / "site")
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=tmp_path / "site"))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    origin, elsewhere = f"http://127.0.0.1:{server.server_port}/", []

    def keep_to_the_site(route):
        if route.request.url.startswith(origin):
            route.continue_()
        else:
            elsewhere.append(route.request.url)
            route.abort()

    with server, sync_playwright() as playwright:
        context = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_context()
        context.route("**/*", keep_to_the_site)
        page = context.new_page()
        page.goto(origin)
        page.locator(".md-search__button").click()
        page.get_by_role("combobox").fill("arbiter_model")
        page.locator("a[href*='settings/'][href*='#fleet-forum']").first.click()
        assert "arbiter_model" in page.locator("#fleet-forum ~ div table").first.inner_text()
        server.shutdown()
    assert elsewhere == []
