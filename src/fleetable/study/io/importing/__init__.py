"""Results that people already have, as a study."""

from typing import NamedTuple

from fleetable.fleets.recorded import Result


class Imported(NamedTuple):
    arm: str
    item: dict[str, str]
    """Its id, and its input, target and cluster where known."""
    result: Result
    line: int | None = None
