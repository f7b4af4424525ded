"""Content digests. Stored identities are made of them, so they must never change."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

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


def catches_up(seen: list[Any], entries: Sequence[Any]) -> bool:
    """Add to `seen` the entries that lie past its end, and say whether it is then equal to them.

    Two whole lists of the same objects are compared by their pointers alone, which is far quicker than taking a slice.
    """
    seen += entries[len(seen) :]
    return seen == (entries if isinstance(entries, list) else list(entries))


class Digested(str):
    """A digest that was already computed, and so must not be hashed again."""


class GrowingDigest:
    """Digests of a value that holds a list, such as a conversation, which mostly grows. Each entry is hashed once."""

    HOLE = (msgspec.Raw(b"\0"),)
    """This stands in the value where the list belongs. JSON has no such byte."""

    __slots__ = ("_entries", "_hash", "_head")

    def __init__(self) -> None:
        self._head: bytes | None = None
        self._entries: list[object] = []

    def digest(self, value: object, entries: Sequence[object]) -> Digested:
        """The same as the function `digest` gives for the value with the entries in its hole."""
        head, _, tail = _canonical((value,)).partition(b"\0")
        known = len(self._entries)
        if head != self._head or not catches_up(self._entries, entries):
            self._head, self._entries, known = head, list(entries), 0
            self._hash = hashlib.sha256(head)
        if new := self._entries[known:]:
            if known:
                self._hash.update(b",")
            self._hash.update(_canonical(new)[1:-1])
        whole = self._hash.copy()
        whole.update(tail)
        return Digested(whole.hexdigest()[:_LENGTH])
