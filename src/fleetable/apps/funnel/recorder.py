"""A recorder journals a funnel's calls: as steps of one trial in a study, or each under its own key in a folder."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Iterable
from contextlib import suppress
from typing import Any, TypeVar

from fleetable.agent.settings import AgentSettings
from fleetable.agent.trial import TrialState, workspaces_of
from fleetable.apps.funnel.candidate import CRASH
from fleetable.apps.funnel.settings import FunnelStage
from fleetable.core.errors import FleetableError, Stopped
from fleetable.core.folder import Folder
from fleetable.core.items import Item, Row
from fleetable.core.outcomes import Ended
from fleetable.core.tasks import gather
from fleetable.core.threads import call
from fleetable.fleets.team import Team, run_fleet
from fleetable.journal.records import set_lost_aside
from fleetable.journal.steps import Diverged, TrialLog
from fleetable.runtime.jobs import open_job
from fleetable.runtime.runtime import Runtime
from fleetable.sandbox.files import remove

T = TypeVar("T")
Work = Callable[[Team], Coroutine[Any, Any, T]]

PREFIX = "funnel-"
"""A `KeyedRecorder` keeps each call's steps under this prefix and the call's key."""


class CallRecorder(ABC):
    """Each call has a key made of all that it depends on. A recorder may use that to share calls between campaigns."""

    def __init__(self, folder: Folder, settings: AgentSettings, item: Row) -> None:
        self.folder = folder
        self.settings = settings
        self.item = item

    @abstractmethod
    async def gather(self, works: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
        """Run calls at once, and return their results in the order given."""

    @abstractmethod
    async def call(self, key: str, work: Work[T], spoilt: Callable[[T], bool] | None = None) -> T:
        """A recorded result that is `spoilt` may be retried, as a lost call may."""

    @abstractmethod
    async def give_up(self, stage: FunnelStage, problem: str) -> None:
        """Hear of a stage that gets no answers. If this returns, the stage goes on."""

    def lose(self, end: Ended) -> None:
        """Hear of a call that a server or the sandbox lost. If this returns, its candidates are set aside."""
        return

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

    async def give_up(self, stage: FunnelStage, problem: str) -> None:
        """Agents that can't answer are a result of the trial. A script that can't run is not."""
        if stage.is_scripted:
            raise Ended(CRASH, problem)

    def lose(self, end: Ended) -> None:
        """Going on would score a server's failure as the arm's."""
        raise end


class KeyedRecorder(CallRecorder):
    """Each call has a log of its own, so a pilot, an edited funnel and a later round reuse whatever they ask again."""

    def __init__(self, runtime: Runtime, settings: AgentSettings, *, retry: bool) -> None:
        super().__init__(runtime.folder, settings, Row())
        self._runtime = runtime
        self._retry = retry
        self._failure: FleetableError | None = None
        self.paid: set[str] = set()
        self.used: set[str] = set()

    async def gather(self, works: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
        """After a stop, calls in flight finish and are recorded, and no more start."""

        async def boxed(work: Coroutine[Any, Any, T]) -> tuple[T]:  # a result may itself be an exception
            return (await work,)

        try:
            return [result for (result,) in await gather([boxed(work) for work in works])]
        except FleetableError as error:
            raise self._failure or error from None

    async def call(self, key: str, work: Work[T], spoilt: Callable[[T], bool] | None = None) -> T:
        if self._failure:
            raise self._failure
        self.used.add(key)
        id = PREFIX + key
        try:
            await asyncio.sleep(0)  # a recorded call never waits, and the writer and the progress line need their turn
            log = open_job(self._runtime, id, retry=self._retry)
            may_retry = self._retry and bool(log.recorded)
            with suppress(Diverged):  # something that its key can't cover has changed, such as a server's tools
                result = await self._run_logged(log, work)
                if not (may_retry and spoilt and spoilt(result)):
                    return result
            log = open_job(self._runtime, id, anew=True)
            await call(remove, workspaces_of(self.folder.state, id))
            return await self._run_logged(log, work)
        except FleetableError as error:
            self._failure = self._failure or error
            self._runtime.ledger.stop(Stopped(str(error)))
            raise

    async def give_up(self, stage: FunnelStage, problem: str) -> None:
        ids = [PREFIX + key for key in self.used]
        await self._runtime.writer.call(lambda connection: set_lost_aside(connection, ids))
        raise Stopped(f"{problem}\nFix that, and the same command goes on.")

    def is_paid(self, key: str) -> bool:
        return key in self.paid

    async def _run_logged(self, log: TrialLog, work: Work[T]) -> T:
        id = log.trial
        state = TrialState(self._runtime, log, self.settings, Item(id, id, self.item, 0))
        ended = False
        try:
            result = await run_fleet(work, state)
            ended = True
            return result
        finally:
            await state.close(keep=not ended)
            if state.has_workspace:
                with suppress(OSError):  # a command leaves only an empty folder, and an agent's files stay
                    workspaces_of(self.folder.state, id).rmdir()
