"""Cancelling fleet code between its steps, so that no effect is cut short."""

import asyncio
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")

CURRENT: ContextVar["CancelScope | None"] = ContextVar("cancel_scope", default=None)


class Cancelled(BaseException):
    """Cancelled code asked for a new step. No `except Exception` may keep it going."""


class CancelScope:
    """Work that can be cancelled, together with all the work that it starts."""

    __slots__ = ("_cancelled", "_parent", "waits")

    def __init__(self) -> None:
        self._parent = CURRENT.get()
        self._cancelled = False
        self.waits: dict[asyncio.Future[Any], CancelScope] = self._parent.waits if self._parent else {}
        """What each scope is waiting for. All scopes of a trial share this table."""

    @property
    def cancelled(self) -> bool:
        return self._cancelled or (self._parent is not None and self._parent.cancelled)

    def cancel(self) -> None:
        """An effect in flight finishes and is recorded, so what it cost is known. A wait ends at once."""
        self._cancelled = True
        for wait, scope in self.waits.items():
            if scope.cancelled and not wait.done():
                wait.set_exception(Cancelled())

    def end_waits(self, error: BaseException) -> None:
        """End every wait in the trial with this error, since what they wait for will not come in this run."""
        for wait in self.waits:
            if not wait.done():
                wait.set_exception(error)

    async def pause(self, wait: asyncio.Future[T]) -> T:
        """Wait for a future, unless this scope is cancelled first."""
        if self.cancelled:
            raise Cancelled
        self.waits[wait] = self
        try:
            return await wait
        finally:
            del self.waits[wait]
