"""Where a funnel's calls are recorded."""

from collections.abc import Callable, Coroutine, Iterable
from typing import Any, TypeVar

from fleetable.agent.settings import AgentSettings
from fleetable.apps.funnel.candidate import CRASH
from fleetable.apps.funnel.settings import Stage
from fleetable.core.folder import Folder
from fleetable.core.items import Row
from fleetable.core.outcomes import Ended
from fleetable.fleets.team import Team

T = TypeVar("T")
Work = Callable[[Team], Coroutine[Any, Any, T]]


class CallRecorder:
    """Each call has a key made of all that it depends on. A desk may use that to share calls between campaigns."""

    def __init__(self, folder: Folder, settings: AgentSettings, item: Row) -> None:
        self.folder, self.settings, self.item = folder, settings, item

    async def gather(self, works: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
        raise NotImplementedError

    async def call(self, key: str, work: Work[T], spoilt: Callable[[T], bool] | None = None) -> T:
        """A recorded result that is `spoilt` may be retried, as a lost call may."""
        raise NotImplementedError

    async def give_up(self, stage: Stage, problem: str) -> None:
        """Hear of a stage that gets no answers. If this returns, the stage goes on."""
        raise NotImplementedError

    def lose(self, end: Ended) -> None:
        """Hear of a call that a server or the sandbox lost. If this returns, its candidates are set aside."""

    def is_paid(self, key: str) -> bool:
        """Whether an earlier round's accounts already hold this call."""
        return False


class TrialRecorder(CallRecorder):
    """All calls are steps of one trial, which pays for them all."""

    def __init__(self, team: Team) -> None:
        super().__init__(team.folder, team.settings, team.item)
        self._team = team

    async def gather(self, works: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
        return await self._team.gather(works)

    async def call(self, key: str, work: Work[T], spoilt: Callable[[T], bool] | None = None) -> T:
        return await work(self._team)

    async def give_up(self, stage: Stage, problem: str) -> None:
        """Agents that can't answer are a result of the trial. A script that can't run is not."""
        if stage.is_scripted:
            raise Ended(CRASH, problem)

    def lose(self, end: Ended) -> None:
        """Going on would score a server's failure as the arm's."""
        raise end
