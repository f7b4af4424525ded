"""Files that are compressed as a whole, such as `items.jsonl.gz`."""

import bz2
import gzip
import io
import lzma
import sys
import zlib
from pathlib import Path
from typing import IO, Any

from fleetable.core.errors import InputError, describe

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_UNPACKED = 2_000_000_000

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zst": zstd.open}


def unpacked_name(path: Path) -> Path:
    """The path without the suffix of its compression."""
    return path.with_suffix("") if path.suffix.lower() in _OPENERS else path


def open_unpacked(path: Path) -> IO[bytes]:
    if path.suffix.lower() not in _OPENERS:
        return path.open("rb")
    return io.BufferedReader(_Unpacking(path))


class _Unpacking(io.RawIOBase):
    """Holds a compressed file to the limit on size, and explains its faults."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = io.BytesIO()  # for `close`, in case the file can't be opened
        self._file = _OPENERS[path.suffix.lower()](path)

    def readinto(self, buffer: Any) -> int:
        try:
            count = self._file.readinto(buffer)
        except (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
            remedy = f"Download it again or, if it is not compressed, take `{self._path.suffix}` off its name."
            raise InputError(f"the file can't be unpacked ({describe(error)}). {remedy}", self._path) from None
        if self._file.tell() > MAX_UNPACKED:
            raise InputError(f"it unpacks to more than the limit of {MAX_UNPACKED:,} bytes. Split it.", self._path)
        return count

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        self._file.close()
        super().close()
