"""One side of a folder that is kept alike on two machines, by passing on what changed."""

import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fleetable.sandbox.files import readable, remove, walk

MAX_BYTES = 500_000_000
"""The most that may travel at once."""


class Change(NamedTuple):
    path: str
    mode: int = 0
    """The file's type and permissions, or 0 if it was removed."""
    mtime_ns: int = 0
    content: bytes = b""


class Mirror:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._known: dict[str, tuple[int, ...]] = {}

    def changes(self) -> list[Change]:
        """What changed since the last call or `apply`. Removals come first, and each folder before its contents."""
        now = dict(walk(self.root)) if self.root.exists() else {}
        new = {path: info for path, info in now.items() if self._known.get(path) != _signature(info)}
        if sum(info.st_size for info in new.values()) > MAX_BYTES:
            raise OSError(f"more than {MAX_BYTES:,} bytes in {self.root} would have to travel")
        found = [Change(path) for path in sorted(self._known.keys() - now.keys(), reverse=True)]
        for path, info in new.items():
            with suppress(FileNotFoundError):  # git's drafts come and go
                found.append(Change(path, info.st_mode, info.st_mtime_ns, _content(self.root / path, info)))
        self._known = {path: _signature(info) for path, info in now.items()}
        return found

    def apply(self, changes: list[Change]) -> None:
        """Make the other side's changes here. They come from where an agent works, so none may leave the folder."""
        self.root.mkdir(parents=True, exist_ok=True)
        root = self.root.resolve()
        for change in changes:
            path = root / change.path
            if path.name == ".." or not path.parent.is_relative_to(root) or path.parent.resolve() != path.parent:
                raise OSError(f"the path {change.path!r} leads out of its folder")
            stays_a_folder = stat.S_ISDIR(change.mode) and path.is_dir() and not path.is_symlink()
            if not stays_a_folder:
                remove(path)
            if change.mode:
                _create(path, change)
                self._known[change.path] = _signature(path.lstat())
            else:
                self._known.pop(change.path, None)


def _create(path: Path, change: Change) -> None:
    if stat.S_ISLNK(change.mode):
        os.symlink(change.content, path)
    elif stat.S_ISDIR(change.mode):
        path.mkdir(exist_ok=True)
        path.chmod(change.mode & 0o777 | 0o700)
    else:
        path.write_bytes(change.content)
        path.chmod(change.mode & 0o777)
    os.utime(path, ns=(change.mtime_ns, change.mtime_ns), follow_symlinks=False)


def _signature(info: os.stat_result) -> tuple[int, ...]:
    """What shows that a file changed. It leaves out the ctime, which changes when a sandbox takes the files over."""
    if stat.S_ISDIR(info.st_mode):
        return (info.st_mode,)
    return (info.st_mode, info.st_ino, info.st_size, info.st_mtime_ns)


def _content(path: Path, info: os.stat_result) -> bytes:
    if stat.S_ISREG(info.st_mode):
        with readable(path, info), open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW), "rb") as file:
            return file.read()
    return os.readlink(os.fsencode(path)) if stat.S_ISLNK(info.st_mode) else b""
