"""A scan's result is typed here. Its records are plain mappings, with the keys of `scan --json`."""

from dataclasses import asdict, dataclass
from typing import Any, Literal, NotRequired, TypedDict


class Rate(TypedDict):
    """A share comes with the ends of its 95% interval. All three are None if nothing was counted."""

    rate: float | None
    low: float | None
    high: float | None


class FlagCounts(Rate):
    scanned: int
    flagged: int
    unreadable: int


class DetectorSummary(FlagCounts):
    by: Literal["code", "judge"]
    arms: dict[str, FlagCounts]


class Finding(TypedDict):
    """A finding points at one step of a log. A flag has a `detector`, and a failure's likeliest fault has `by`."""

    log: str
    arm: NotRequired[str]
    item: NotRequired[str]
    epoch: NotRequired[int]
    detector: NotRequired[str]
    agent: str | None
    step: int | None
    reason: str
    by: NotRequired[Literal["code", "judge"]]
    fork: NotRequired[str]
    """For a trial's failure that nothing explains, this is the command that finds its decisive turn."""


class AttributionScore(Rate):
    labelled: int
    correct: int
    chance: float | None
    chance_by_turn: NotRequired[float]


class Attribution(TypedDict):
    """This says how often the named fault had the agent, and the step, that the labels give."""

    labelled: int
    unreadable: int
    agent: AttributionScore
    step: AttributionScore


@dataclass(frozen=True)
class ScanResult:
    logs: int
    detectors: dict[str, DetectorSummary]
    flags: list[Finding]
    faults: list[Finding]
    lost: dict[str, int]
    """This counts each judge's verdicts that were lost to the server. The same scan tries them again."""
    calibration: dict[str, dict[str, Any]]
    """Each detector that has labels is measured against them, in the form of a calibration file."""
    attribution: Attribution | None

    def as_json(self) -> dict[str, Any]:
        return asdict(self)
