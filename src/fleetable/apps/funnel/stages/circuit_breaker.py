"""Telling a fault in the set-up, which stops a run, from the failure of a few calls, which stops nothing."""

from fleetable.apps.funnel.candidate import Failed
from fleetable.apps.funnel.settings import Stage
from fleetable.apps.funnel.stages.recorder import CallRecorder

WAVE = 512
"""Calls that start together, at most."""
HOPELESS = 50


class CircuitBreaker:
    """Of one stage. It hears of calls in the order in which they started, so timing can't change what it decides."""

    def __init__(self, stage: Stage, desk: CallRecorder) -> None:
        self._stage, self._desk = stage, desk
        self._has_worked, self._reason = False, ""
        self._failed = self._lost = self._outage = 0

    @property
    def wave(self) -> int:
        return WAVE if self._has_worked else HOPELESS

    def worked(self) -> None:
        self._has_worked, self._outage = True, 0

    def failed(self, failure: Failed) -> None:
        self._reason = str(failure)
        self._failed += 1
        self._lost += failure.lost
        self._outage += failure.outcome == "retries_exhausted"

    async def check(self, *, at_end: bool = False) -> None:
        if not self._has_worked and (self._failed >= HOPELESS or (at_end and self._lost > 1)):
            problem = f"None of the first {self._failed:,} calls of the stage `{self._stage.name}` gave an answer"
        elif self._outage >= HOPELESS:
            problem = f"The server of the stage `{self._stage.name}` lost {self._outage:,} calls in a row"
        else:
            return
        await self._desk.give_up(self._stage, f"{problem}: {self._reason}")
