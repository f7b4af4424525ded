"""Every relative link in the README and the docs leads somewhere, as a git host reads the pages."""

import re
from collections import Counter
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from scripts.manual.markdown import anchor

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


@cache
def parsed(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text("utf-8"))


def links(page):
    for block in parsed(page):
        for token in [block, *(block.children or ())]:
            if token.type in ("link_open", "image"):
                yield token.attrs.get("href", token.attrs.get("src"))
            elif token.type in ("html_block", "html_inline"):
                yield from re.findall(r'(?:href|src)="([^"]*)"', token.content)


@cache
def anchors(page):
    found, seen = set(), Counter()
    for opening, heading in zip(parsed(page), parsed(page)[1:], strict=False):
        if opening.type == "heading_open":
            name = anchor("".join(token.content for token in heading.children))
            found.add(f"{name}-{seen[name]}" if seen[name] else name)
            seen[name] += 1
    return found


def broken(page):
    for link in links(page):
        address = urlsplit(link)
        if address.scheme or address.netloc:
            continue
        target = (page.parent / unquote(address.path)).resolve() if address.path else page
        if address.path.startswith("/") or not target.exists() or lacks(target, unquote(address.fragment)):
            yield link


def lacks(target, fragment):
    return fragment and target.suffix == ".md" and fragment not in anchors(target)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_links_and_anchors_of_a_page_exist(page):
    assert list(broken(page)) == []


def test_a_missing_file_heading_or_image_is_found(tmp_path):
    (tmp_path / "b.md").write_text("# An agent's `run`\n\n## Limits\n\n## Limits\n\n```\n# Not a heading\n```\n")
    (page := tmp_path / "a.md").write_text(
        "# Top\n\n[a](#top) [b](b.md#an-agents-run) [c](b.md#limits-1) [d](https://example.org/x.md) `[e](code.md)`\n\n"
        "| Page |\n|---|\n| [f](c.md) |\n\n[g](b.md#not-a-heading) [h](#bottom) ![i](plot.png) [j][k]\n\n[k]: b.md#limits-2\n"
    )
    assert list(broken(page)) == ["c.md", "b.md#not-a-heading", "#bottom", "plot.png", "b.md#limits-2"]
