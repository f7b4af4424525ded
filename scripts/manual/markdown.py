"""Markdown that reads the same on a git host and on the site."""

import re
from collections.abc import Iterable, Sequence

GENERATED = "<!-- `make reference` writes this page from the code. Edit the docstrings and help texts there. -->"


def page(title: str, *blocks: str) -> str:
    return "\n\n".join([f"# {title}", GENERATED, *filter(None, blocks)]) + "\n"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]]) if len(lines) > 1 else ""


def prose(text: str) -> str:
    """Outside code, keep a docstring's characters from being read as markup."""
    parts = re.split(r"(`[^`]*`)", text)
    parts[::2] = (re.sub(r"([*\[])", r"\\\1", part).replace("<", "&lt;") for part in parts[::2])
    return "".join(parts)


def anchor(heading: str) -> str:
    """The fragment that GitHub gives a heading."""
    return re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")


def link(heading: str, text: str = "") -> str:
    return f"[{text or heading}](#{anchor(heading)})"
