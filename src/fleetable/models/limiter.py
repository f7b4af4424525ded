"""How many calls one endpoint gets at once: halved when it pushes back, raised slowly while it copes."""

import asyncio
import math
import time
from collections import deque


class Limiter:
    def __init__(self, ceiling: int | None = None) -> None:
        self._ceiling = ceiling or math.inf
        self.limit: float = self._ceiling
        self.answered = 0
        """How many calls the endpoint has answered."""
        self._active = 0
        self._cuts = 0
        """How often the limit has been halved."""
        self._paused_until = self._asked_until = 0.0
        self._waiting: deque[asyncio.Future[None]] = deque()

    async def acquire(self) -> int:
        """Wait for a place, and for any pause to end. The result is the ticket that `push_back` takes."""
        while True:
            await self._take_place()
            if (pause := self._paused_until - time.monotonic()) <= 0:
                return self._cuts
            self._active -= 1  # without waking the next in line, who would only find the same pause
            try:
                await asyncio.sleep(pause)
            finally:
                self._wake()

    def release(self) -> None:
        self._active -= 1
        self._wake()

    def succeed(self) -> None:
        self.answered += 1
        self.limit = min(self._ceiling, self.limit + 1 / self.limit)

    def push_back(self, ticket: int, pause: float) -> None:
        """Halve the limit, and pause all calls.

        Calls that were sent before the last cut tell nothing new, so a burst of refusals halves it once.
        """
        if ticket == self._cuts:
            self._cuts += 1
            self.limit = max(1.0, min(self.limit, self._active) / 2)
        self._asked_until = max(self._asked_until, time.monotonic() + pause)
        self.pause_for(pause)

    @property
    def own_pause(self) -> float:
        """The seconds that are left of the pause that this process was asked for."""
        return max(0.0, self._asked_until - time.monotonic())

    def pause_for(self, seconds: float) -> None:
        self._paused_until = max(self._paused_until, time.monotonic() + seconds)

    async def _take_place(self) -> None:
        if not self._waiting and self._active + 1 <= self.limit:
            self._active += 1
            return
        place = asyncio.get_running_loop().create_future()
        self._waiting.append(place)
        self._wake()
        try:
            await place
        except asyncio.CancelledError:
            if not place.cancelled():
                self.release()
            raise

    def _wake(self) -> None:
        while self._waiting and self._active + 1 <= self.limit:
            if not (place := self._waiting.popleft()).done():
                self._active += 1
                place.set_result(None)
