"""The viewer compares two texts word by word."""

import json
import re
from difflib import SequenceMatcher
from typing import Any

MAX_WORDS = 1500
"""Matching takes quadratic time, so longer texts are shown whole and unmarked."""
_ALIKE = 0.3

Runs = list[tuple[str, bool]]
"""A text is split into pieces, each paired with whether the other text lacks it."""


def word_diff(before: Any, after: Any) -> tuple[Runs, Runs]:
    """None is a setting that is not set, and gives no pieces."""
    old, new = (re.findall(r"\S+\s*|\s+", _as_text(value)) for value in (before, after))
    matcher = SequenceMatcher(None, old, new)
    if max(len(old), len(new)) > MAX_WORDS or matcher.ratio() < _ALIKE:
        return _unmarked(old), _unmarked(new)
    changes = matcher.get_opcodes()
    return (
        [("".join(old[start:end]), how != "equal") for how, start, end, _, _ in changes if start < end],
        [("".join(new[start:end]), how != "equal") for how, _, _, start, end in changes if start < end],
    )


def _unmarked(words: list[str]) -> Runs:
    return [("".join(words), False)] if words else []


def _as_text(value: Any) -> str:
    if value is None:
        return ""
    if value and isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False)
