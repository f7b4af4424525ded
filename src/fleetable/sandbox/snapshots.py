"""Incremental snapshots of a workspace. The list of changes commits with the step; contents are kept by digest."""

import hashlib
import os
import shutil
import stat
from collections.abc import Iterable
from io import BufferedReader
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from fleetable.sandbox.files import readable, remove, walk


class Entry(NamedTuple):
    """One file, folder or link, as a snapshot holds it."""

    mode: int
    mtime_ns: int
    content: bytes
    """A file's digest, or a link's target."""


class Snapshot(Struct, frozen=True):
    workspace: str
    number: int
    changes: list[tuple[bytes, Entry | None]]
    """Each changed path with its entry, or None if it was removed. Paths are bytes, since a name need not be text."""


class Snapshots:
    def __init__(self, name: str, root: Path, objects: Path, recorded: Iterable[Snapshot]) -> None:
        self._name = name
        self._root = root
        self._objects = objects
        self.number = 0
        self._entries: dict[bytes, Entry] = {}
        self._seen: dict[bytes, tuple[int, int, int]] = {}
        for snapshot in sorted(recorded, key=lambda snapshot: snapshot.number):
            self._apply(snapshot)

    def take(self) -> Snapshot:
        """Store what changed since the last snapshot."""
        self._objects.mkdir(parents=True, exist_ok=True)
        gone = set(self._entries)
        changes: list[tuple[bytes, Entry | None]] = []
        for name, info in walk(self._root):
            key = os.fsencode(name)
            gone.discard(key)
            # A program can set a file's mtime back, but not its ctime.
            signature = (info.st_ino, info.st_ctime_ns, info.st_size)
            if self._seen.get(key) == signature:
                continue
            self._seen[key] = signature
            entry = self._entry(self._root / name, info)
            if entry != self._entries.get(key):
                changes.append((key, entry))
        snapshot = Snapshot(self._name, self.number + 1, changes + [(key, None) for key in sorted(gone)])
        self._apply(snapshot)
        return snapshot

    def restore(self) -> None:
        """Put the files back as the last snapshot had them."""
        remove(self._root)
        self._root.mkdir(parents=True)
        ordered = [(self._root / os.fsdecode(key), entry) for key, entry in sorted(self._entries.items())]
        for path, entry in ordered:
            if stat.S_ISDIR(entry.mode):
                path.mkdir()
            elif stat.S_ISLNK(entry.mode):
                os.symlink(entry.content, path)
            else:
                shutil.copyfile(self._objects / entry.content.hex(), path)
        for path, entry in reversed(ordered):
            if not stat.S_ISLNK(entry.mode):
                path.chmod(entry.mode & 0o777)
            os.utime(path, ns=(entry.mtime_ns, entry.mtime_ns), follow_symlinks=False)

    def prune(self) -> None:
        """Keep only the contents that the last snapshot lacks. The files themselves hold the rest."""
        for content in self._contents():
            (self._objects / content.hex()).unlink(missing_ok=True)

    def gather(self, objects: Path, files: Path) -> bool:
        """Copy what a restore needs from a pruned store and its files, and say whether all of it was there."""
        self._objects.mkdir(parents=True, exist_ok=True)
        missing = set()
        for content in self._contents():
            if (objects / content.hex()).is_file():
                shutil.copyfile(objects / content.hex(), self._objects / content.hex())
            else:
                missing.add(content)
        for name, info in walk(files) if missing and files.is_dir() else ():
            if stat.S_ISREG(info.st_mode):
                with (
                    readable(files / name, info),
                    open(os.open(files / name, os.O_RDONLY | os.O_NOFOLLOW), "rb") as file,
                ):
                    if (content := _digest_of(file)) in missing:
                        self._store(file, content)
                        missing.remove(content)
        return not missing

    def _contents(self) -> set[bytes]:
        return {entry.content for entry in self._entries.values() if stat.S_ISREG(entry.mode)}

    def _apply(self, snapshot: Snapshot) -> None:
        self.number = snapshot.number
        for key, entry in snapshot.changes:
            if entry:
                self._entries[key] = entry
            else:
                del self._entries[key]
                self._seen.pop(key, None)

    def _entry(self, path: Path, info: os.stat_result) -> Entry:
        if stat.S_ISREG(info.st_mode):
            return Entry(info.st_mode, info.st_mtime_ns, self._keep(path, info))
        return Entry(
            info.st_mode, info.st_mtime_ns, os.readlink(os.fsencode(path)) if stat.S_ISLNK(info.st_mode) else b""
        )

    def _keep(self, path: Path, info: os.stat_result) -> bytes:
        """Store a file's contents, and return their digest."""
        if not info.st_mode & 0o400:
            path.chmod(info.st_mode | 0o400)
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW), "rb") as file:
            content = _digest_of(file)
            self._store(file, content)
        return content

    def _store(self, file: BufferedReader, content: bytes) -> None:
        target = self._objects / content.hex()
        if not target.exists():
            file.seek(0)
            draft = self._objects / "draft"
            with draft.open("wb") as copy:
                shutil.copyfileobj(file, copy)
            draft.replace(target)


def _digest_of(file: BufferedReader) -> bytes:
    return hashlib.file_digest(file, "sha256").digest()[:16]
