"""What each reader of results gives."""

from typing import NamedTuple

from fleetable.fleets.recorded import Result


class Imported(NamedTuple):
    """One trial that another tool ran."""

    arm: str
    """It is empty if the file names no arm."""
    item: dict[str, str]
    """The item's id, and its input, target and cluster where they are known."""
    result: Result
    line: int | None = None
