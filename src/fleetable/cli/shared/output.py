"""Results go to standard output, and all else to standard error. Text from users and models stays text."""

import json
import logging
import os
import re
import sys
from collections.abc import Iterable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, TextIO

if TYPE_CHECKING:
    from rich.console import Console

STYLES = {"better": "green", "worse": "red", "equivalent": "cyan", "inconclusive": "yellow"}
STYLES |= {"pass": "green", "warn": "yellow", "stack's fault": "red", "model's fault": "magenta"}

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


@cache
def stdout() -> TextIO:
    """Return the stream for results. From the first call on, nothing else reaches standard output.

    So a `print` in a user's scorer can't spoil the JSON.
    """
    sys.stdout.flush()
    results = os.fdopen(os.dup(1), "w", buffering=1, encoding="utf-8", errors="replace")
    os.dup2(2, 1)
    return results


@cache
def console(*, errors: bool = False) -> "Console":
    from rich.console import Console

    file = sys.stderr if errors else stdout()
    return Console(file=file, markup=False, highlight=False, emoji=False, width=None if file.isatty() else 200)


def plain(text: str) -> str:
    """Replace control characters, since an escape sequence in a model's text could rewrite the terminal."""
    return _CONTROL.sub(lambda found: "" if found[0] == "\r" else "\N{REPLACEMENT CHARACTER}", text)


def say(text: str = "", style: str | None = None) -> None:
    console().print(plain(text), style=style, soft_wrap=True)


def note(text: str, style: str | None = None) -> None:
    console(errors=True).print(plain(text), style=style, soft_wrap=True)


def say_json(value: Any) -> None:
    print(json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False), file=stdout())


def say_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    from rich import box
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name in header:
        table.add_column(Text(plain(name)), overflow="fold")
    for row in rows:
        table.add_row(*(Text(plain(cell), STYLES.get(cell, "")) for cell in row))
    if title:
        say(title, "bold")
    console().print(table)
    say()


class LogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            note(f"Warning: {record.getMessage()}", "yellow")
        else:
            note(record.getMessage())
