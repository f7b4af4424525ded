"""What each reader of results gives."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from fleetable.core.items import cell_text, fold
from fleetable.fleets.recorded import Result


class Imported(NamedTuple):
    """One trial that another tool ran."""

    arm: str
    """It is empty if the file names no arm."""
    item: dict[str, str]
    """The item's id, and its input, target and cluster where they are known."""
    result: Result
    line: int | None = None
    run: str = ""
    """If several runs tried this arm on the same items, each is an arm of its own, with this in its name."""
    lower_is_better: frozenset[str] = frozenset()
    """The scores of which the tool says so."""


def with_columns(item: dict[str, str], cells: Mapping[str, object], source: str) -> dict[str, str]:
    """Add cells to an item. One whose name is taken goes by `source.name`."""
    item = dict(item)
    for name, value in cells.items():
        item[f"{source}.{name}" if fold(name) in map(fold, item) else name] = cell_text(value)
    return item


def checked(result: Result) -> Result:
    """A struct's constructor checks no types, so this does."""
    return msgspec.convert(msgspec.to_builtins(result), Result)


def finite(value: float | None) -> float | None:
    """A number or a truth value as a score. NaN is no score."""
    return None if value is None or not math.isfinite(value) else float(value)
