"""Concurrent work in a fleet. Each task has its step keys before it starts, so timing can't change them."""

import asyncio
from collections.abc import Coroutine, Generator, Iterable, Sequence
from typing import Any, Generic, TypeVar

from fleetable.core.errors import FleetableError
from fleetable.journal.branch import Branch, current
from fleetable.journal.cancellation import Cancelled
from fleetable.journal.steps import Diverged, Steps, TrialLog

T = TypeVar("T")


class Task(Generic[T]):
    """Work that `Team.spawn` started. Await it for its result."""

    def __init__(self, work: Coroutine[Any, Any, T], log: TrialLog) -> None:
        parent = current()
        self._branch = Branch(parent.steps.branch(), parent.clock)
        self.failure: BaseException | None = None
        self.future = asyncio.create_task(self._run(work, log))
        self.future.add_done_callback(lambda _: work.close())  # The work may never have started.

    def cancel(self) -> None:
        """Stop it, and all that it started, at their next step. A model call in flight finishes, and is counted."""
        self._branch.cancel()

    def __await__(self) -> Generator[Any, None, T]:
        return self._join().__await__()

    async def _join(self) -> T:
        result: Any = await asyncio.shield(self.future)
        joiner = current()
        joiner.clock = max(joiner.clock, self._branch.clock)
        if self.failure:
            raise self.failure
        return result

    async def _run(self, work: Coroutine[Any, Any, T], log: TrialLog) -> T | None:
        with self._branch.entered():
            try:
                return await work
            except (Exception, SystemExit, Cancelled) as failure:
                self.failure = failure
                if isinstance(failure, FleetableError | Diverged):
                    log.interruption = log.interruption or failure
                if log.interruption:
                    self._branch.end_waits(log.interruption)
                return None


class TaskGroup:
    """All the tasks of one fleet. None of them outlives it."""

    def __init__(self, log: TrialLog) -> None:
        self._log = log
        self._running: set[asyncio.Task[Any]] = set()

    def spawn(self, work: Coroutine[Any, Any, T]) -> Task[T]:
        task = Task(work, self._log)
        self._running.add(task.future)
        task.future.add_done_callback(self._running.discard)
        return task

    async def gather(self, works: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
        """One failure cancels the rest, which may be waiting for it. The first failure in the order given is raised."""
        tasks = [self.spawn(work) for work in works]
        cancelled = False

        def cancel_others_on_failure(task: Task[T]) -> None:
            nonlocal cancelled
            if task.failure and not cancelled and not self._log.interruption:
                cancelled = True
                for other in tasks:
                    other.cancel()

        for task in tasks:
            task.future.add_done_callback(lambda _, task=task: cancel_others_on_failure(task))
        if tasks:
            await asyncio.wait([task.future for task in tasks])
        for task in tasks:
            if task.failure and not isinstance(task.failure, Cancelled):
                await task
        return [await task for task in tasks]

    async def first(self, tasks: Sequence[Task[T]]) -> Task[T]:
        """Wait for one task to end. The winner is recorded, so a resumed fleet finds the same one."""

        steps = current().steps

        async def index_of_winner() -> int:
            if (index := await _baselines_winner(steps, tasks)) is not None and not self._log.interruption:
                return index
            await asyncio.wait([task.future for task in tasks], return_when=asyncio.FIRST_COMPLETED)
            if self._log.interruption:
                raise self._log.interruption
            return next(index for index, task in enumerate(tasks) if task.future.done())

        return tasks[await steps.run("first", len(tasks), index_of_winner, int)]

    async def close(self, root: Branch, *, at_once: bool) -> None:
        """End what still runs. Work that a later run will take up is not recorded as cancelled."""
        try:
            if self._running and not at_once:
                if self._log.interruption:
                    root.end_waits(self._log.interruption)
                else:
                    root.cancel()
                while self._running:
                    await asyncio.wait(self._running)
        finally:
            for future in self._running:
                future.cancel()
            if self._running:
                await asyncio.wait(self._running)


async def _baselines_winner(steps: Steps, tasks: Sequence[Task[T]]) -> int | None:
    """With shared steps, tasks end in quick succession. While the trial is as its baseline's, the same one wins."""
    sharing, key = steps.log.sharing, (steps.agent, steps.last)
    expected = sharing.order.expected(key) if sharing else None
    if not (sharing and expected and expected.state == "done"):
        return None
    index = int(expected.result)
    with sharing.order.watching() as given_up:
        await asyncio.wait([tasks[index].future, given_up], return_when=asyncio.FIRST_COMPLETED)
        if given_up.done():
            return None
    await steps.wait_for_turn()  # The caller may cancel the others, and must do so no sooner than it did there.
    return index
