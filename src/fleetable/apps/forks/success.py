"""Which scores count as a success."""

from fleetable.scoring.scorer import Scorer


def pass_mark(scorer: Scorer, recorded: float) -> float | None:
    """The middle of the scorer's range. A scorer with no range has one only if it passes or fails."""
    scale = scorer.scale or ((0, 1) if recorded in (0, 1) else None)
    return sum(scale) / 2 if scale else None


def passes(scorer: Scorer, value: float, mark: float) -> bool:
    return value >= mark if scorer.better == "higher" else value <= mark
