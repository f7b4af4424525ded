"""The host's access to a folder in which an agent's processes may be running.

Such a process can swap a folder for a link between a check and its use. So each part of a path is opened from the
descriptor of the part before it, and never through a link.
"""

import errno
import os
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK  # opening a pipe must not wait
_MOVED = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.EEXIST, errno.ENOTEMPTY, errno.EINVAL, None)
"""These errors mean that an entry is no longer what it was. `rmtree` gives one without a number for a link."""


class Entry(NamedTuple):
    """What shows that a file, link or folder has changed."""

    mode: int
    size: int = 0
    mtime_ns: int = 0

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)


def listing(root: Path, skip: Callable[[str], bool] = lambda name: False) -> dict[str, Entry]:
    """The files, links and folders under `root`, each folder before its contents. A skipped folder is not entered."""
    found: dict[str, Entry] = {}
    pending = [""]
    while pending:
        parent = pending.pop()
        with _unless_moved(), _folder(root, parent) as folder:
            for own_name in os.listdir(folder):
                name = os.path.join(parent, own_name)
                if not skip(name) and (entry := _entry(folder, own_name)):
                    found[name] = entry
                    if entry.is_folder:
                        pending.append(name)
    return found


def entries_of(root: Path, names: Iterable[str]) -> dict[str, Entry]:
    """A listing of only these paths."""
    found: dict[str, Entry] = {}
    for name in names:
        parent, own_name = os.path.split(name)
        with _unless_moved(), _folder(root, parent) as folder:
            if entry := _entry(folder, own_name):
                found[name] = entry
    return found


def read(root: Path, name: str, limit: int) -> bytes:
    """The start of a regular file. Anything else reads as empty."""
    parent, own_name = os.path.split(name)
    with suppress(OSError), _folder(root, parent) as folder, _regular_file(folder, own_name) as file:
        return file.read(limit)
    return b""


def copy(source: Path, target: Path, entries: dict[str, Entry]) -> None:
    """Copy these entries of a listing over whatever is in the way. One that is gone by now is left out."""
    for name, entry in entries.items():
        parent, own_name = os.path.split(name)
        with _unless_moved(), _folder(source, parent) as old, _folder(target, parent) as new:
            _copy_entry(old, new, own_name, entry)


def remove(root: Path, names: Iterable[str]) -> None:
    for name in names:
        parent, own_name = os.path.split(name)
        with _unless_moved(), _folder(root, parent) as folder:
            _remove_entry(folder, own_name)


def pass_on(source: Path, target: Path, before: dict[str, Entry], after: dict[str, Entry]) -> None:
    """Make in `target` the changes between two listings of `source`."""
    remove(target, before.keys() - after.keys())
    copy(source, target, {name: entry for name, entry in after.items() if before.get(name) != entry})


@contextmanager
def _unless_moved() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _MOVED:
            raise


@contextmanager
def _folder(root: Path, name: str) -> Iterator[int]:
    descriptor = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for part in Path(name).parts:
            outer = descriptor
            descriptor = os.open(part, _FOLDER, dir_fd=outer)
            os.close(outer)
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def _regular_file(folder: int, name: str) -> Iterator[BinaryIO]:
    with open(name, "rb", opener=lambda path, _: os.open(path, _FILE, dir_fd=folder)) as file:
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            raise FileNotFoundError(name)
        yield file


def _entry(folder: int, name: str) -> Entry | None:
    try:
        info = os.stat(name, dir_fd=folder, follow_symlinks=False)
    except FileNotFoundError:
        return None
    if stat.S_ISDIR(info.st_mode):
        return Entry(stat.S_IFDIR)
    if stat.S_ISREG(info.st_mode) or stat.S_ISLNK(info.st_mode):
        return Entry(info.st_mode, info.st_size, info.st_mtime_ns)
    return None


def _copy_entry(old: int, new: int, name: str, entry: Entry) -> None:
    if entry.is_folder and _entry(new, name) == entry:
        return
    _remove_entry(new, name)
    if entry.is_folder:
        os.mkdir(name, dir_fd=new)
        return
    if stat.S_ISLNK(entry.mode):
        os.symlink(os.readlink(name, dir_fd=old), name, dir_fd=new)
    else:
        with (
            _regular_file(old, name) as original,
            open(name, "xb", opener=lambda path, flags: os.open(path, flags, 0o600, dir_fd=new)) as made,
        ):
            shutil.copyfileobj(original, made)
            os.fchmod(made.fileno(), entry.mode & 0o777 | 0o600)
    os.utime(name, ns=(entry.mtime_ns, entry.mtime_ns), dir_fd=new, follow_symlinks=False)


def _remove_entry(folder: int, name: str) -> None:
    entry = _entry(folder, name)
    if entry and entry.is_folder:
        shutil.rmtree(name, dir_fd=folder)  # this follows no link either
    else:
        with suppress(FileNotFoundError):
            os.unlink(name, dir_fd=folder)
