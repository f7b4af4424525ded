"""Flags that take a time or a duration are parsed here."""

import re
import time
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from fleetable.core.errors import InputError

if TYPE_CHECKING:
    pass


_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def parse_duration(text: str) -> float:
    if not (found := re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?([smhd])", text.strip().lower())):
        raise InputError(f"`{text}` is no length of time. Write it as 90s, 10m, 2h or 1d.")
    return float(found[1]) * _UNITS[found[2]]


def parse_time(text: str | None) -> Any:
    """A time with no zone is UTC."""
    if text is None or text[-1:] in _UNITS:
        return text and time.time() - parse_duration(text)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise InputError(f"`{text}` is no time. Write it as 2026-03-01T09:30, or as an age such as 2h.") from None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
