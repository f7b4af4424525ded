"""Failures of a sandbox itself, as opposed to those of the commands in it."""

import os
import re
from pathlib import Path

from fleetable.core.errors import Stopped
from fleetable.core.outcomes import Unavailable

_NO_SPACE = re.compile(rb"No space left on device|ENOSPC|database or disk is full")
_NEXT_TO_NOTHING = 1 << 20


class SandboxError(Unavailable):
    def __init__(self, detail: str) -> None:
        super().__init__(detail, outcome="sandbox_error")


class DiskFull(Stopped):
    @classmethod
    def at(cls, folder: Path) -> "DiskFull":
        return cls(f"The disk that holds {folder} is full. Free some space, and the same command goes on.")


def stop_if_disk_is_full(folder: Path, status: int, output: bytes, promised: int) -> None:
    """Raise `DiskFull` if a command that wrote to this folder seems to have run out of space.

    A command may remove its partial file, so the disk need not be full any longer. But a command can also print what
    it likes, so its word counts only if the disk has less room than the `promised` bytes, which one file may take.
    """
    complains = _NO_SPACE.search(output)
    if not (status or complains):
        return
    disk = os.statvfs(folder)
    out_of_inodes = disk.f_files > 0 and disk.f_favail == 0
    if out_of_inodes or disk.f_bavail * disk.f_frsize < (promised if complains else _NEXT_TO_NOTHING):
        raise DiskFull.at(folder)
