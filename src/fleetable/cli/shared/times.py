"""Flags that take a time or a duration are parsed here."""

import re
import time
from datetime import UTC, datetime

from fleetable.core.errors import InputError

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def parse_duration(text: str) -> float:
    found = re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?([smhd])", text.strip().lower())
    if not found:
        raise InputError(f"`{text}` is no length of time. Write it as 90s, 10m, 2h or 1d.")
    return float(found[1]) * _UNITS[found[2]]


def parse_time(text: str | None) -> float | None:
    """Read a time in ISO 8601, or an age such as 2h. A time with no zone is UTC."""
    if text is None:
        return None
    if text[-1:] in _UNITS:
        return time.time() - parse_duration(text)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise InputError(f"`{text}` is no time. Write it as 2026-03-01T09:30, or as an age such as 2h.") from None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
