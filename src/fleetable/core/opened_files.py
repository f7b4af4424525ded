"""Notices which files in a study's folder the study's own code reads."""

import inspect
import os
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

from fleetable.core.hashing import digest_path

_NOT_DATA = {".fleetable", ".git", ".venv", "__pycache__", "site-packages"}


class OpenedFiles:
    """The files that one study's code has opened."""

    def __init__(self, root: Path) -> None:
        self._root = self._watched = root.resolve()
        self._seen: set[tuple[str, bool]] = set()
        self.files: list[tuple[str, str | None]] = []
        """Each name with its digest when it was first read, or with None when it was written, as a log is."""

    def watch_all_of(self, folder: Path) -> None:
        """Watch a folder that holds the study's. Names still start from the study's."""
        self._watched = folder

    def note(self, opened: str, *, writes: bool) -> None:
        path = Path(os.path.abspath(opened))
        path = path.parent.resolve() / path.name
        if not path.is_relative_to(self._watched) or path.suffix == ".py":
            return
        relative = Path(os.path.relpath(path, self._root))
        name = relative.as_posix()
        if (name, writes) in self._seen or not _NOT_DATA.isdisjoint(relative.parts):
            return
        self._seen.add((name, writes))  # before the digest, which opens the file again
        if writes:
            self.files.append((name, None))
        elif path.is_file():
            self.files.append((name, digest_path(path)))


@cache
def watch_opens(owner_of: Callable[[FrameType], OpenedFiles | None]) -> None:
    """Report each `open` to the owner of the nearest frame that has one. Python can't remove the hook again."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" and event != "sqlite3.connect":
            return
        frames = traceback.walk_stack(inspect.currentframe())
        owner = next(filter(None, (owner_of(frame) for frame, _ in frames)), None)
        if owner and not isinstance(arguments[0], int):
            with suppress(OSError, TypeError, ValueError):  # an error here would be raised by the user's `open`
                writes = event == "open" and bool(arguments[2] & (os.O_WRONLY | os.O_RDWR))
                owner.note(os.fsdecode(arguments[0]), writes=writes)

    sys.addaudithook(hook)
