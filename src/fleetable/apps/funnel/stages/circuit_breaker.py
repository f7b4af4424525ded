"""A fault in the set-up stops a run, and the failure of a few calls stops nothing. The breaker tells them apart."""

from fleetable.apps.funnel.candidate import CallFailed
from fleetable.apps.funnel.recorder import CallRecorder
from fleetable.apps.funnel.settings import FunnelStage

WAVE = 512
"""At most this many calls start together."""
HOPELESS = 50
"""After this many failures in a row, the set-up is taken to be at fault."""


class CircuitBreaker:
    """A stage's breaker hears of calls in the order in which they started, so timing can't change what it decides."""

    def __init__(self, stage: FunnelStage, recorder: CallRecorder) -> None:
        self._stage = stage
        self._recorder = recorder
        self._has_worked = False
        self._reason = ""
        self._failed = self._lost = self._outage = 0

    @property
    def wave(self) -> int:
        return WAVE if self._has_worked else HOPELESS

    def worked(self) -> None:
        self._has_worked = True
        self._outage = 0

    def failed(self, failure: CallFailed) -> None:
        self._reason = str(failure)
        self._failed += 1
        if failure.lost:
            self._lost += 1
        if failure.outcome == "retries_exhausted":
            self._outage += 1

    async def check(self, *, at_end: bool = False) -> None:
        if not self._has_worked and (self._failed >= HOPELESS or (at_end and self._lost > 1)):
            problem = f"None of the first {self._failed:,} calls of the stage `{self._stage.name}` gave an answer"
        elif self._outage >= HOPELESS:
            problem = f"The server of the stage `{self._stage.name}` lost {self._outage:,} calls in a row"
        else:
            return
        await self._recorder.give_up(self._stage, f"{problem}: {self._reason}")
