"""Replaces the files that `Study.create` wrote before, and never one that a person wrote or edited."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from fleetable.core.errors import InputError
from fleetable.core.files import write_whole
from fleetable.core.hashing import digest_bytes

LIST = "created.json"
"""This holds the digest of each file as it was written."""
CODE = "code"
"""A file in this folder stays when it is no longer used, since old results came from it."""


@contextmanager
def writing(root: Path, files: Mapping[str, bytes]) -> Iterator[None]:
    """Make these the folder's generated files. If the block fails, the folder is put back as it was."""
    written = _read_list(root / LIST)
    kept = {name: digest for name, digest in written.items() if name.startswith(f"{CODE}/")}
    dropped = [name for name in written if name not in files and name not in kept]
    before = {name: _read(root / name) for name in (*files, *dropped, LIST)}
    for name in (*files, *dropped):
        old = before[name]
        if old is not None and old != files.get(name) and _digest(old) != written.get(name):
            raise InputError(_in_the_way(name in written), root / name)
    listed = kept | {name: _digest(content) for name, content in files.items()}
    after = {**files, **dict.fromkeys(dropped), LIST: msgspec.json.format(msgspec.json.encode(listed, order="sorted"))}
    changed = [name for name in after if after[name] != before[name]]
    new_folders = {folder for name in changed for folder in (root / name).parents if not folder.exists()}
    try:
        for name in changed:
            _put(root / name, after[name])
        yield
    except BaseException:
        for name in changed:
            _put(root / name, before[name])
        for folder in sorted(new_folders, reverse=True):
            with suppress(OSError):
                folder.rmdir()
        raise


def _in_the_way(was_written: bool) -> str:
    cause = "was edited after `Study.create` wrote it" if was_written else "was not written by `Study.create`"
    return (
        f"this file {cause}, so nothing was changed. Open the study as it is with `Study.load`, "
        "or remove the file to have it written again."
    )


def _read_list(path: Path) -> dict[str, str]:
    try:
        listed = msgspec.json.decode(_read(path) or b"{}", type=dict[str, str])
    except msgspec.DecodeError as error:
        raise InputError(f"this list of generated files is broken ({error}). Restore it, or remove it.", path) from None
    return {name: digest for name, digest in listed.items() if not name.startswith("/") and ".." not in name.split("/")}


def _digest(content: bytes) -> str:
    return digest_bytes(content.replace(b"\r\n", b"\n"))  # Git may rewrite line ends on checkout.


def _read(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() else None


def _put(path: Path, content: bytes | None) -> None:
    if content is not None:
        write_whole(path, content)
    elif path.is_file():
        path.unlink()
