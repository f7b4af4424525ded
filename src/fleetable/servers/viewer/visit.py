"""A page is given a `Visit`, and returns a `Page`, a `Redirect` or plain `Content`."""

import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar
from urllib.parse import urlencode

from sqlalchemy import Connection

from fleetable.apps.funnel.history import is_funnel
from fleetable.core.errors import InputError, shorten, suggest
from fleetable.servers.viewer.background_forks import BackgroundForks
from fleetable.servers.viewer.live import LiveStudy
from fleetable.servers.viewer.snapshot import Snapshot
from fleetable.study.spec.reading import reading

T = TypeVar("T")
MAX_NAME = 100


class NotFound(InputError):
    """The address names something that the study doesn't have."""


class Page(NamedTuple):
    template: str
    values: dict[str, Any]


class Redirect(NamedTuple):
    to: str


class Content(NamedTuple):
    body: bytes
    kind: str


@dataclass
class ListPage(Generic[T]):
    """A long list is shown one such page at a time."""

    rows: Sequence[T]
    start: int
    total: int
    number: int
    last: int


def link(path: str, values: Mapping[str, Any] | None = None, /, **more: Any) -> str:
    query = {key: value for key, value in {**(values or {}), **more}.items() if value not in (None, "")}
    return f"{path}?{urlencode(query)}" if query else path


class ViewerState:
    """The folder that is viewed holds a study, a funnel or both."""

    def __init__(self, path: Path) -> None:
        self.root = (path.parent if path.is_file() else path).resolve()
        self.has_funnel = is_funnel(self.root)
        has_study = any(self.root.glob("study.y*ml"))
        self.live = None if self.has_funnel and not has_study else LiveStudy(self.root if is_funnel(path) else path)
        self.forks = BackgroundForks()

    @property
    def funnel(self) -> Path:
        if not self.has_funnel:
            raise NotFound("This folder holds no funnel.")
        return self.root


@dataclass
class Visit:
    viewer: ViewerState
    path: str
    given: Mapping[str, str]
    """This holds the query, a form's fields and the parts of the path."""
    query: Mapping[str, str]
    cleanup: ExitStack
    refusal: str = ""
    """Why a form was refused. Its page is then drawn again, with what was typed."""

    @property
    def study(self) -> LiveStudy:
        if not self.viewer.live:
            raise NotFound("This folder holds a funnel, and no study.")
        return self.viewer.live

    @cached_property
    def snapshot(self) -> Snapshot:
        return self.study.latest()

    @property
    def seen(self) -> int | None:
        """A form names the version of what it answers. A program that sends none replaces whatever stands."""
        return self.integer("seen", 0, 0, 2**31) if self.text("seen") else None

    @cached_property
    def connection(self) -> Connection:
        """This connection to the study's journal is closed when the visit ends."""
        return self.cleanup.enter_context(reading(self.snapshot.design))

    def here(self, **changes: Any) -> str:
        """Return this page's address with some values changed, and back at its first page."""
        return link(self.path, {**self.query, "page": None}, **changes)

    def text(self, key: str) -> str:
        return self.given.get(key, "").strip()

    def typed(self, key: str, default: str = "") -> str:
        """Return what a refused form held in a field."""
        return self.given.get(key, default) if self.refusal else default

    def name(self, key: str) -> str:
        """Read a person's name, which will be stored."""
        name = " ".join(self.text(key).split())
        if not 0 < len(name) <= MAX_NAME:
            raise InputError(f"Give your name, in up to {MAX_NAME} characters.")
        return name

    def choice(self, key: str, options: Collection[str], default: str = "") -> str:
        value = self.given.get(key) or default
        if value != default and value not in options:
            raise NotFound(
                f"There is no {key} `{shorten(value, 100)}` here. {suggest(value[:100], list(options)[:1000])}"
            )
        return value

    def number(self, key: str) -> float | None:
        text = self.text(key)
        if not text:
            return None
        try:
            if math.isfinite(value := float(text.replace(",", "."))):
                return value
        except ValueError:
            pass
        raise InputError(f"`{key}` should be a number, not `{shorten(text, 100)}`.")

    def integer(self, key: str, default: int, low: int, high: int) -> int:
        value = self.number(key)
        return max(low, min(high, default if value is None else int(value)))

    def paged(self, rows: Sequence[T], size: int, holding: int = 0) -> ListPage[T]:
        """Return the page that was asked for, or else the one with the row at `holding`."""
        last = max(1, math.ceil(len(rows) / size))
        number = self.integer("page", holding // size + 1, 1, last)
        start = (number - 1) * size
        return ListPage(rows[start : start + size], start, len(rows), number, last)

    def next_to_do(self, queue: list[str], done: Collection[str]) -> str:
        """Return the first of a queue that is not done, going round from the one that was just answered."""
        after = self.given.get("after")
        start = queue.index(after) + 1 if after in queue else 0
        done = set(done)
        return next((entry for entry in (*queue[start:], *queue[:start]) if entry not in done), "")
