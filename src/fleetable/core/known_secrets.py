"""The secrets that this process knows, which are blanked in all that goes to the journal or to a model."""

import os
import re
from typing import Any

import msgspec

BLANK = "[key]"
_SECRET_NAME = re.compile(r"(?:^|_)(?:apikey|key|token|secret|password)$", re.I)

_known: tuple[tuple[str, bytes], ...] = ()
"""Each secret as text and as it stands in JSON, the longest first. It is replaced whole, since threads read it."""


def remember(*values: str) -> None:
    """Know these values as secrets from now on."""
    global _known
    texts = {text for text, _ in _known} | {value.strip() for value in values if _could_be_a_key(value.strip())}
    _known = tuple((text, msgspec.json.encode(text)[1:-1]) for text in sorted(texts, key=len, reverse=True))


def remember_environment() -> None:
    """Know the value of each variable that is named as a secret, since a user's tool may use any of them."""
    remember(*(value for name, value in os.environ.items() if _SECRET_NAME.search(name)))


def _could_be_a_key(value: str) -> bool:
    """A stand-in such as `anything`, a number or a key's path is also ordinary text, and blanking it could change a score."""
    if len(value) < 8 or not value.isascii() or value.isdigit() or os.path.isfile(value):
        return False
    return len(value) >= 16 or any(character.isdigit() for character in value)


def scrub(text: str) -> str:
    for secret, _ in _known:
        text = text.replace(secret, BLANK)
    return text


def scrub_json(data: bytes, *, keep: bytes = b"") -> bytes:
    """Blank the secrets in encoded JSON, apart from those that `keep` holds too."""
    for _, secret in _known:
        if secret in data and secret not in keep:
            data = data.replace(secret, BLANK.encode())
    return data


def scrub_rows(rows: list[Any]) -> list[Any]:
    """Blank the secrets in the cells of rows that are about to be stored."""
    if not (_known and _hold_a_secret(rows)):
        return rows
    return [tuple(map(_scrub_cell, row)) if isinstance(row, tuple) else row for row in rows]


def _hold_a_secret(rows: list[Any]) -> bool:
    """MessagePack keeps text and bytes as they are, so one search covers every cell."""
    packed = msgspec.msgpack.encode(rows)
    return any(form in packed for text, as_json in _known for form in {text.encode(), as_json})


def _scrub_cell(cell: Any) -> Any:
    if isinstance(cell, str):
        return scrub(cell)
    return scrub_json(cell) if isinstance(cell, bytes) else cell
