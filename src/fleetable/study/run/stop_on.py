"""A fleet under the detectors of `stop_on`."""

from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from fleetable.agent.trial import TrialState
from fleetable.core.outcomes import LOST, Ended
from fleetable.fleets.team import Team
from fleetable.journal.cancellation import Cancelled
from fleetable.scoring.detectors.scorer import Detector
from fleetable.scoring.detectors.watch import Watch

Run = Callable[[Team], Coroutine[Any, Any, str]]


def watched(fleet: Run, detectors: Sequence[Detector], state: TrialState) -> Run:
    """A flag cancels the whole fleet, which could otherwise take one agent's end as news and go on."""

    async def run(team: Team) -> str:
        watch = Watch(detectors, team.task, lambda: task.cancel())
        state.after_turn.append(watch.after_turn)
        task = team.spawn(fleet(team))
        try:
            answer = await task
        except (Cancelled, Ended) as end:
            if not watch.reason or (isinstance(end, Ended) and end.outcome in LOST):
                raise
            answer = ""
        if watch.reason:
            raise Ended("stopped", watch.reason)
        return answer

    return run if detectors else fleet
