"""The templates word their values with these filters."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

import msgspec

from fleetable.agent.trial import FLEET, OUTSIDE, SCORING
from fleetable.core.errors import shorten
from fleetable.core.items import cell_text, cell_value
from fleetable.core.prompts import clip
from fleetable.report import numbers


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds:.3g} s" if seconds >= 1 or not seconds else f"{seconds * 1000:.0f} ms"


def moment(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp).astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")


def fields(arguments: Any) -> list[tuple[str, str]]:
    """List a call's arguments by name, so that code reads as code. What is no JSON object stays as it was written."""
    found = cell_value(arguments)
    if not isinstance(found, dict):
        return [("", cell_text(arguments))]
    return [
        (str(key), value if isinstance(value, str) else msgspec.json.encode(value).decode())
        for key, value in found.items()
    ]


def tallied(counts: Mapping[str, int]) -> dict[str, str]:
    """Word counts as the options of a menu."""
    return {name: f"{shorten(name, 40)} ({count:,})" for name, count in list(counts.items())[:100]}


def tick(value: float, rate: bool = False) -> str:
    return f"{round(value * (100 if rate else 1), 10):,.10g}".replace("-", "\N{MINUS SIGN}")


def figure(value: float | None) -> str:
    return f"{value:,}" if isinstance(value, int) else numbers.number(value)


def caller(agent: str) -> str:
    if agent.startswith(SCORING):
        return f"a scorer's calls ({agent.rpartition(':')[2][:4]})"
    return "the fleet's own code" if agent == FLEET else agent.removeprefix(OUTSIDE)


FILTERS: dict[str, Any] = {"n": "{:,}".format, "text": cell_text} | {
    function.__name__: function
    for function in (
        counted,
        duration,
        moment,
        fields,
        tallied,
        tick,
        figure,
        caller,
        shorten,
        clip,
        numbers.money,
        numbers.number,
    )
}
