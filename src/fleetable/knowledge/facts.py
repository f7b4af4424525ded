"""A fact, with where it came from."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal

from msgspec import Struct

from fleetable.core.errors import InputError
from fleetable.core.hashing import digest

MAX_TEXT = 2000
MAX_PARENTS = 100
_NO_SOURCE = re.compile(r"\W*(unknown|none|null|n/?a|no source|tbd|todo)?\W*", re.IGNORECASE)


class Removal(Struct, frozen=True):
    kind: Literal["retracted", "pruned"]
    batch: str
    """Names the removals that are undone together: by what was retracted, or by the time of the pruning."""
    reason: str
    author: str
    date: str


class Fact(Struct, omit_defaults=True):
    id: str
    text: str
    source: str
    author: str
    date: str
    step: str = ""
    """The trial and the tool call in which an agent recorded it, if one did."""
    derived_from: list[str] = []
    supersedes: list[str] = []
    contradicts: list[str] = []
    """The ids of the earlier facts that it contradicts."""
    checked_by: str = ""
    """What checked it for contradictions: `rules`, or a model's name."""
    removals: list[Removal] = []

    @property
    def state(self) -> str:
        return max((removal.kind for removal in self.removals), default="active")


def new_fact(
    text: str,
    source: str,
    author: str,
    *,
    date: str = "",
    step: str = "",
    derived_from: Sequence[str] = (),
    supersedes: Sequence[str] = (),
) -> Fact:
    """Check and tidy a statement. The same words from the same source get the same id."""
    text, source = one_line(text), one_line(source)
    if _NO_SOURCE.fullmatch(source[:MAX_TEXT]):
        raise InputError("A fact with no source is refused. Name the document, address or person that it comes from.")
    if not re.search(r"\w", text) or max(len(text), len(source), len(author)) > MAX_TEXT:
        raise InputError(f"A fact is one statement of 1 to {MAX_TEXT:,} characters, and its source is no longer.")
    if len(derived_from) + len(supersedes) > MAX_PARENTS:
        raise InputError(f"A fact names at most {MAX_PARENTS} others.")
    id = digest(text.casefold(), source.casefold())[:12]
    return Fact(
        id,
        text,
        source,
        one_line(author),
        _date(date) if date else now(),
        step,
        derived_from=list(dict.fromkeys(derived_from)),
        supersedes=list(dict.fromkeys(supersedes)),
    )


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _date(text: str) -> str:
    """Read a date, but only in the forms in which the day can't be taken for the month."""
    for form in (None, "%Y/%m/%d", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"):
        with suppress(ValueError, OverflowError):
            found = datetime.strptime(text.strip(), form) if form else datetime.fromisoformat(text.strip())
            return (found.astimezone(UTC) if found.tzinfo else found.replace(tzinfo=UTC)).isoformat(timespec="seconds")
    raise InputError(f"the date `{text[:40]}` can't be read for certain. Write it as in 2025-01-31.")


def one_line(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).encode(errors="replace").decode().replace("\0", " ").split())
