"""Numbers as people read them."""

import json
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from fleetable.core.errors import shorten

NONE = "–"


def number(value: float | None, rate: bool = False, *, signed: bool = False) -> str:
    """Word a figure. A rate is a percentage, and a signed rate is a number of points."""
    if value is None:
        return NONE
    if rate:
        return f"{value * 100:+.1f}" if signed else f"{value * 100:.1f}%"
    sign = "+" if signed else ""
    return f"{value:{sign},.0f}" if abs(value) >= 1000 else f"{value:{sign}.3g}"


def estimate(figures: Mapping[str, Any] | None, rate: bool = False) -> str:
    """Word any record that has a `mean` or a `diff`, with its interval from `low` to `high`."""
    if not figures:
        return NONE
    signed = "diff" in figures
    value = figures["diff" if signed else "mean"]
    text = number(value, rate, signed=signed)
    if value is None or figures["low"] is None:
        return text
    low, high = (number(figures[end], rate, signed=signed).removesuffix("%") for end in ("low", "high"))
    return f"{text} [{low}, {high}]"


def margin(value: float | None, rate: bool) -> str:
    return number(value, rate).replace("%", " points")


def money(usd: float | None) -> str:
    if usd is None:
        return "unknown"
    if usd >= 0.1 or usd == 0:
        return f"${usd:,.2f}"
    return f"${usd:.4f}" if usd >= 0.001 else f"${usd:.6f}"


def p_value(p: float | None) -> str:
    if p is None:
        return NONE
    return "<0.001" if p < 0.001 else f"{p:.3f}"


def level_name(level: float | str) -> str:
    return level if isinstance(level, str) else f"{level:g}"


def day(seconds: float) -> str:
    """The date of a timestamp, in UTC."""
    return datetime.fromtimestamp(seconds, UTC).date().isoformat()


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def change(key: str, values: Sequence[Any], limit: int = 80) -> str:
    """Word a setting's values before and after."""
    before, after = (
        "unset" if value is None else shorten(json.dumps(value, ensure_ascii=False), limit) for value in values
    )
    return f"{key}: {before} → {after}"
