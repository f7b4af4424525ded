"""A search takes no account of letter case, or of how an accent is encoded."""

import unicodedata
from bisect import bisect_left, bisect_right
from itertools import accumulate
from typing import NamedTuple

BEFORE, AFTER = 50, 110


class Snippet(NamedTuple):
    before: str
    found: str
    after: str


def plain(text: str) -> str:
    """SQLite's text ends at a null character, and can't hold half of a surrogate pair."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.encode(errors="replace").decode())
    return text.replace("\0", " ")


def folded(text: str) -> str:
    return plain(text).casefold()


def snippet(text: str, wanted: str) -> Snippet:
    """Cut out the first place at which a text holds what is wanted."""
    text, wanted = plain(text), folded(wanted)
    start = max(0, text.casefold().find(wanted))
    end = start + len(wanted)
    if len(text.casefold()) != len(text):  # A letter such as ß has folded into two.
        ends = list(accumulate(len(letter.casefold()) for letter in text[:end]))
        start, end = bisect_right(ends, start), bisect_left(ends, end) + 1
    before, after = text[max(0, start - BEFORE) : start], text[end : end + AFTER]
    return Snippet(
        f"…{before}" if start > BEFORE else before, text[start:end], f"{after}…" if end + AFTER < len(text) else after
    )
