"""What an exploration tried and found."""

from typing import Any, Literal

from fleetable.core.records import Record

State = Literal["refused", "deleted", "failed", "cut short", "dropped", "ran"]


class Tried(Record):
    """One attempt. The results are None unless it became an arm that still exists."""

    number: int
    diagnosis: str
    hypothesis: str
    changes: dict[str, Any]
    arm: str | None
    refusals: list[str]
    error: str | None
    state: State
    summary: str | None
    mean: float | None
    vs_control: dict[str, Any] | None
    outcomes: dict[str, int] | None
    usd: float | None


class Explored(Record, keys={"item_count": "items"}):
    """What `explore --json` prints."""

    question: str
    metric: str
    better: str
    item_count: int
    arms_tried: int
    explorer: str
    control: str
    tried: list[Tried]
    ended: str
    best: str | None
    holdout: dict[str, Any] | None
    """The best arm's contrast with the control on the holdout, with its `summary` and the count of `looks`."""
    confirmed: bool
    spent: dict[str, Any] = {}
    digest: str = ""
    """The path of the page that tells all this to a person."""
