"""Changes to folders as tar archives, which any machine can pack and unpack."""

import io
import os
import stat
import tarfile
from collections.abc import Iterable

from fleetable.sandbox.mirror import MAX_BYTES, Change


def pack(changes: Iterable[Change]) -> bytes:
    """An archive of the files, folders and links among the changes. It can't hold removals."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for change in changes:
            member = tarfile.TarInfo(change.path.lstrip("/"))
            member.mode = change.mode & 0o777
            member.mtime = change.mtime_ns / 1e9
            if stat.S_ISDIR(change.mode):
                member.type = tarfile.DIRTYPE
            elif stat.S_ISLNK(change.mode):
                member.type = tarfile.SYMTYPE
                member.linkname = os.fsdecode(change.content)
            else:
                member.size = len(change.content)
            archive.addfile(member, io.BytesIO(change.content))
    return buffer.getvalue()


def unpack(packed: bytes) -> dict[str, Change]:
    """An archive's files, folders and links by their paths, in its order. Nothing is written to disk."""
    changes = {}
    with tarfile.open(fileobj=io.BytesIO(packed), mode="r:") as archive:
        if sum(member.size for member in archive) > MAX_BYTES:
            raise OSError(f"more than {MAX_BYTES:,} bytes would have to travel")
        for member in archive:
            if member.isdir():
                kind, content = stat.S_IFDIR, b""
            elif member.issym():
                kind, content = stat.S_IFLNK, os.fsencode(member.linkname)
            elif member.isfile() and (file := archive.extractfile(member)):
                kind, content = stat.S_IFREG, file.read()
            else:
                continue
            changes[member.name] = Change(member.name, kind | member.mode, int(member.mtime * 1e9), content)
    return changes
