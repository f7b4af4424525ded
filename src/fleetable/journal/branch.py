"""A strand of fleet code that runs beside others. It has its own step keys and its own clock, and can be cancelled."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fleetable.journal.cancellation import CURRENT, CancelScope
from fleetable.journal.steps import Steps


class Branch(CancelScope):
    __slots__ = ("_owner", "_steps", "clock")

    def __init__(self, steps: Steps, clock: float = 0) -> None:
        super().__init__()
        self.clock = clock
        """The seconds of model and tool time on the longest path to here."""
        self._steps = steps
        self._owner: asyncio.Task[Any] | None = None

    @property
    def steps(self) -> Steps:
        if asyncio.current_task() is not self._owner:  # the order of the keys would depend on timing
            raise RuntimeError("a fleet's concurrent work must be started with `team.gather` or `team.spawn`")
        return self._steps

    @contextmanager
    def entered(self) -> Iterator["Branch"]:
        """Make this the current branch, owned by the running task."""
        self._owner = asyncio.current_task()
        token = CURRENT.set(self)
        try:
            yield self
        finally:
            self._owner = None
            CURRENT.reset(token)


def current() -> Branch:
    branch = CURRENT.get()
    if not isinstance(branch, Branch):
        raise RuntimeError("this can only be used while its fleet runs")
    return branch
