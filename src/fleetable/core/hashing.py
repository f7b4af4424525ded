"""Content digests. Stored identities are made of them, so they must never change."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import msgspec

_LENGTH = 24
_canonical = msgspec.json.Encoder(order="deterministic").encode


def digest_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:_LENGTH]


def digest(*values: object) -> str:
    """The digest of JSON-like values, whatever the order of their keys."""
    return digest_bytes(_canonical(values))


def digest_path(path: Path) -> str:
    """The digest of a file's bytes, or of a folder's names, links and bytes."""
    if not path.is_dir():
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:_LENGTH]
    return digest(
        {
            entry.relative_to(path).as_posix(): str(entry.readlink()) if entry.is_symlink() else digest_path(entry)
            for entry in path.rglob("*")
            if (entry.is_symlink() or entry.is_file()) and not is_litter(entry.relative_to(path))
        }
    )


def is_litter(path: Path) -> bool:
    """Whether a tool rewrites this file when someone merely looks at the folder or runs it."""
    return not {"__pycache__", ".pytest_cache", ".DS_Store", ".git"}.isdisjoint(path.parts)


class Digested(str):
    """A digest that was already computed, and so must not be hashed again."""


class GrowingDigest:
    """Digests of a value that holds a list, such as a conversation, which mostly grows. Each entry is hashed once."""

    HOLE = (msgspec.Raw(b"\0"),)
    """This stands in the value where the list belongs. JSON has no such byte."""

    def __init__(self) -> None:
        self._start(b"")

    def digest(self, value: object, entries: Sequence[object]) -> Digested:
        """The same as the function `digest` gives for the value with the entries in its hole."""
        head, _, tail = _canonical((value,)).partition(b"\0")
        if head != self._head or list(entries[: len(self._entries)]) != self._entries:
            self._start(head)
        new = list(entries[len(self._entries) :])
        if new:
            if self._entries:
                self._hash.update(b",")
            self._hash.update(_canonical(new)[1:-1])
            self._entries += new
        whole = self._hash.copy()
        whole.update(tail)
        return Digested(whole.hexdigest()[:_LENGTH])

    def _start(self, head: bytes) -> None:
        self._head = head
        self._entries: list[object] = []
        self._hash = hashlib.sha256(head)
