"""Reading and writing whole files."""

import errno
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from fleetable.core.errors import InputError, Stopped


def read_text(path: Path, limit: int) -> str:
    """Read a UTF-8 file of at most `limit` bytes, or raise an `InputError` that says why not."""
    try:
        if path.stat().st_size > limit:
            raise InputError(f"the file is larger than the limit of {limit:,} bytes.", path)
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError("the file is not UTF-8 text. Save it as UTF-8.", path) from None
    except OSError as error:
        raise InputError(f"the file can't be read ({error.strerror}).", path) from None


@contextmanager
def writing_whole(path: Path) -> Iterator[IO[bytes]]:
    """Write so that a reader, a crash or a second writer never leaves half a file."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                yield file
            os.replace(draft, path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise InputError(f"the file can't be written ({error.strerror}).", path) from None
        raise Stopped(
            f"{path} can't be written ({error.strerror}). Free some space, then run the same command."
        ) from None


def write_whole(path: Path, content: str | bytes) -> None:
    with writing_whole(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)
