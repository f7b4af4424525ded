"""An arm whose first trials are all lost is stopped: the fault is in its set-up, and the rest would be lost too."""

from fleetable.core.outcomes import LOST
from fleetable.study.run.execute import Ending
from fleetable.study.run.plan import Job
from fleetable.study.spec.arms import Arm

CANARY = 8


class Canary:
    """Watches the first trials of one arm."""

    def __init__(self) -> None:
        self._first: set[str] = set()
        self._losses: list[Ending] = []
        self.has_refused = False

    def admit(self, job: Job) -> bool:
        if len(self._losses) == CANARY:
            self.has_refused = True
            return False
        if len(self._first) < CANARY:
            self._first.add(job.trial)
        return True

    def see(self, job: Job, ending: Ending) -> None:
        if job.trial in self._first and ending.outcome in LOST:
            self._losses.append(ending)

    def reason(self, arm: Arm) -> str:
        first = self._losses[0]
        return (
            f"The first {CANARY} trials of {arm.name} were all lost, so it was stopped. {first.outcome}: {first.error}"
        )
