"""The host's view of a workspace. An agent made its contents, so no link is followed and no pipe is opened."""

import difflib
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_LONGEST_COMPARED = 200_000


def walk(root: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Folders, files and links under `root`, each folder before its contents."""
    pending = [""]
    while pending:
        parent = pending.pop()
        with os.scandir(root / parent) as entries:
            for entry in entries:
                info = entry.stat(follow_symlinks=False)
                name = os.path.join(parent, entry.name)
                if stat.S_ISDIR(info.st_mode):
                    if info.st_mode & 0o700 != 0o700:
                        os.chmod(entry.path, info.st_mode | 0o700)
                    pending.append(name)
                if stat.S_ISDIR(info.st_mode) or stat.S_ISREG(info.st_mode) or stat.S_ISLNK(info.st_mode):
                    yield name, info


@contextmanager
def readable(path: Path, info: os.stat_result) -> Iterator[None]:
    """Let the owner read a file meanwhile. An agent may have taken that right away, and must be scored all the same."""
    if not stat.S_ISREG(info.st_mode) or info.st_mode & 0o400:
        yield
        return
    path.chmod(info.st_mode | 0o400)
    try:
        yield
    finally:
        path.chmod(info.st_mode)


def remove(path: Path) -> None:
    """Remove a file, link or folder if it is there, whatever its permissions."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    path.chmod(0o700)
    for name, info in reversed(list(walk(path))):
        if stat.S_ISDIR(info.st_mode):
            os.rmdir(path / name)
        else:
            os.unlink(path / name)
    path.rmdir()


def copy_into(source: Path, target: Path) -> None:
    """Copy a file, or a folder's contents, over whatever is in the way."""
    target.mkdir(parents=True, exist_ok=True)
    is_folder = source.is_dir()
    for name, info in walk(source) if is_folder else [(source.name, source.stat())]:
        old = source / name if is_folder else source.resolve()
        new = target / name
        if stat.S_ISDIR(info.st_mode) and new.is_dir() and not new.is_symlink():
            continue
        remove(new)
        if stat.S_ISDIR(info.st_mode):
            new.mkdir()
        else:
            with readable(old, info):
                shutil.copy2(old, new, follow_symlinks=False)
        if not stat.S_ISLNK(info.st_mode):
            new.chmod(info.st_mode & 0o777 | 0o600)


def describe_changes(start: Path | None, now: Path, limit: int) -> str:
    """A unified diff between the files of two folders, of about `limit` characters at most."""
    before = _regular_files(start)
    after = _regular_files(now) if now.exists() else before
    text = ""
    for name in sorted(before | after):
        if len(text) >= limit:
            break
        diff = difflib.unified_diff(_lines(before.get(name)), _lines(after.get(name)), name, name, lineterm="")
        text += "".join(f"{line}\n" for line in diff)[:limit]
    return text.encode(errors="replace").decode()


def _regular_files(root: Path | None) -> dict[str, Path]:
    if root is None or not root.exists():
        return {}
    return {name: root / name for name, info in walk(root) if stat.S_ISREG(info.st_mode) and ".git/" not in name}


def _lines(path: Path | None) -> list[str]:
    if path is None:
        return []
    with readable(path, path.lstat()), path.open(errors="replace") as file:
        return file.read(_LONGEST_COMPARED).splitlines()
