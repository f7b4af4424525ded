"""The first Ctrl-C: what is under way and can't be repeated for free may finish, and nothing of that kind begins."""

import asyncio
from contextvars import ContextVar


class Interrupt:
    """The state of one blocking job, which all of its tasks share."""

    def __init__(self) -> None:
        self.is_asked = False
        self.in_flight = 0
        self._idle = asyncio.Event()

    async def drain(self) -> None:
        """Wait for the calls in flight, once `is_asked` keeps more from beginning."""
        if self.in_flight:
            await self._idle.wait()

    def end_call(self) -> None:
        self.in_flight -= 1
        if self.is_asked and not self.in_flight:
            self._idle.set()


CURRENT: ContextVar[Interrupt | None] = ContextVar("interrupt", default=None)
_INSIDE_A_CALL = ContextVar("inside_a_call", default=False)


def is_interrupted() -> bool:
    interrupt = CURRENT.get()
    return interrupt is not None and interrupt.is_asked


class InFlight:
    """An `async with` block that the first Ctrl-C waits for.

    After that Ctrl-C, a block that has not begun waits until the job is cancelled. An error here could be caught, and
    taken for a result. A block inside another does begin, since the outer one needs it to finish.
    """

    __slots__ = ("_interrupt", "_token")

    async def __aenter__(self) -> None:
        self._interrupt = CURRENT.get()
        if self._interrupt:
            if self._interrupt.is_asked and not _INSIDE_A_CALL.get():
                await asyncio.Future()
            self._interrupt.in_flight += 1
        self._token = _INSIDE_A_CALL.set(True)

    async def __aexit__(self, *_: object) -> None:
        _INSIDE_A_CALL.reset(self._token)
        if self._interrupt:
            self._interrupt.end_call()
