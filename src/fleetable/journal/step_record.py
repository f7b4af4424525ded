"""A step as the journal stores it."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

State = Literal["begun", "done", "ended", "lost", "cancelled"]
"""`ended` and `lost` hold an outcome in place of a result. Only the last two may be retried."""


class Step(NamedTuple):
    """One row of the journal. `trial`, `agent` and `seq` are its key, and `request` is a digest of what was asked."""

    trial: str
    agent: str
    seq: int
    kind: str
    request: str
    inputs: str
    state: State
    started: float
    seconds: float
    result: bytes

    @property
    def finished(self) -> float:
        return self.started + self.seconds

    @property
    def is_model_call(self) -> bool:
        return self.kind.startswith("model")


def by_key(steps: Iterable[Step]) -> dict[tuple[str, int], Step]:
    return {(step.agent, step.seq): step for step in steps}


def in_order(steps: Iterable[Step]) -> list[Step]:
    """Sort a trial's steps by when they ended, which is the order in which they were committed."""
    return sorted(steps, key=lambda step: step.finished)
