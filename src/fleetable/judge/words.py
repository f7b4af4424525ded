"""The words that people write as labels."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from fleetable.core.items import cell_text, fold

PASS, FAIL = "pass", "fail"

_BLANK = ("", "-", "n/a", "na", "#n/a", "nan", "null", "skip")
_WORDS = {"passed": PASS, "true": PASS, "yes": PASS, "failed": FAIL, "false": FAIL, "no": FAIL}


def label_of(cell: Any, aliases: Mapping[str, str] | None = None) -> str | None:
    """Read a cell as a label, or None if it is blank. Letter case and spaces don't count, and 1.0 is 1."""
    text = re.sub(r"^(-?\d+)[.,]0+$", r"\1", fold(cell_text(cell)).strip("*").removesuffix("."))
    text = (aliases or {}).get(text, text)
    return None if text in _BLANK else _WORDS.get(text, text)


def passes(label: str | None) -> bool | None:
    return {PASS: True, "1": True, FAIL: False, "0": False}.get(label or "")


def majority(labels: Iterable[str | None]) -> str | None:
    """Give the commonest label, or None on a tie."""
    top = Counter(label for label in labels if label is not None).most_common(2)
    return top[0][0] if top and (len(top) == 1 or top[0][1] > top[1][1]) else None
