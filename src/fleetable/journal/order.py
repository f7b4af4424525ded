"""Keeping a trial's steps in the order in which another trial took them.

A shared reply is at hand at once, which would change who wins a claim or a race. So each step begins and ends only after
all that came before it in the other trial. Once the trials part, a shared reply takes its recorded time instead.
"""

import asyncio
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from fleetable.journal.step_record import Step

PATIENCE_SECONDS = 3
"""If the next step in the order is this late, the trial is taken to have gone another way."""

Key = tuple[str, int]


class _Event(NamedTuple):
    """The beginning or the end of one of the other trial's steps."""

    time: float
    is_end: bool
    key: Key


class Order:
    def __init__(self, steps: Iterable[Step], taken: Collection[Key] = ()) -> None:
        """`steps` are the other trial's, and `taken` holds the keys of those that this one took in an earlier run."""
        self._steps = {(step.agent, step.seq): step for step in steps if step.state != "begun"}
        events = [_Event(step.started, False, key) for key, step in self._steps.items()]
        events += [_Event(step.finished, True, key) for key, step in self._steps.items()]
        events.sort()
        self._is_concurrent = _agents_overlap(events)
        self._is_followed = self._is_concurrent  # Agents that take turns can't get out of order.
        self._events = [event for event in events if event.key not in taken]
        self._places = {(event.key, event.is_end): place for place, event in enumerate(self._events)}
        self._next = 0
        self._reached: set[int] = set()
        self._waits: dict[int, asyncio.Future[None]] = {}
        self._watches: set[asyncio.Future[None]] = set()
        self._open: dict[Key, float] = {}
        """When each step began that is under way."""
        self._timer: asyncio.TimerHandle | None = None
        self._is_closed = False

    def check(self, step: Step) -> None:
        """Give the order up, unless the other trial has the same step under this key."""
        other = self._steps.get((step.agent, step.seq))
        # Whether a model call is the same is for its client to say.
        if not (other and other.kind == step.kind and (step.is_model_call or other.request == step.request)):
            self.give_up()

    def expected(self, key: Key) -> Step | None:
        """The other trial's step under this key, for as long as the order is followed."""
        return self._steps.get(key) if self._is_followed else None

    @contextmanager
    def watching(self) -> Iterator[asyncio.Future[None]]:
        """Give a future that is done once the order is given up, to wait for beside something that is expected."""
        watch = asyncio.get_running_loop().create_future()
        self._watches.add(watch)
        self._start_timer()
        try:
            yield watch
        finally:
            self._watches.discard(watch)

    async def begin(self, key: Key) -> None:
        """Wait until this step may begin."""
        await self._take_turn(key, is_end=False)
        if not self._is_concurrent:
            self._is_concurrent = any(agent != key[0] for agent, _ in self._open)
        self._open[key] = asyncio.get_running_loop().time()

    def note_end(self, key: Key) -> None:
        """Let the others go on, now that this step's effect is over. They need not wait for its commit."""
        if (place := self._places.get((key, True))) is not None:
            self._reach(place)

    async def end(self, key: Key) -> None:
        """Wait until this step may end."""
        await self._take_turn(key, is_end=True)

    def leave(self, key: Key) -> None:
        self._open.pop(key, None)

    async def deliver(self, key: Key, seconds: float) -> None:
        """Wait until a reply is due that took these seconds in the other trial."""
        if self._is_followed:
            await self.end(key)
            seconds *= self._share_left(key)
        else:
            await asyncio.sleep(0)  # Agents that start together have all begun by now.
        if self._is_concurrent and seconds and not self._is_closed:
            await asyncio.sleep(seconds)

    def give_up(self) -> None:
        """Stop following the order, and let all who wait for it go on."""
        self._is_followed = False
        self._stop_timer()
        for place in sorted(self._waits):
            self._release(place)
        for watch in self._watches:
            if not watch.done():
                watch.set_result(None)

    def close(self) -> None:
        """The fleet has ended, so no later step races another."""
        self.give_up()
        self._is_closed = True

    async def _take_turn(self, key: Key, *, is_end: bool) -> None:
        place = self._places.get((key, is_end))
        if not self._is_followed or place is None or place < self._next:
            return
        self._reach(place)
        if place < self._next:
            await asyncio.sleep(0)  # Those who were released before it go first.
            return
        self._waits[place] = wait = asyncio.get_running_loop().create_future()
        self._start_timer()
        await wait

    def _reach(self, place: int) -> None:
        if not self._is_followed or place < self._next:
            return
        self._reached.add(place)
        while self._next in self._reached:
            self._reached.remove(self._next)
            self._release(self._next)
            self._next += 1
            self._stop_timer()
        self._start_timer()

    def _release(self, place: int) -> None:
        wait = self._waits.pop(place, None)
        if wait and not wait.done():
            wait.set_result(None)

    def _start_timer(self) -> None:
        """The step that all wait for may never come. One that is under way first gets the time that it took before."""
        if self._timer or not (self._waits or self._watches) or self._next == len(self._events):
            return
        loop, key = asyncio.get_running_loop(), self._events[self._next].key
        due = loop.time()
        if key in self._open:
            due = max(due, self._open[key] + self._steps[key].seconds)
        self._timer = loop.call_at(due + PATIENCE_SECONDS, self.give_up)

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _share_left(self, key: Key) -> float:
        """How much of a step's time was still to come at the point to which the order has been followed."""
        if self._places.get((key, True), -1) < self._next:
            return 0
        step, now = self._steps[key], self._events[max(0, self._next - 1)].time
        return min(1, (step.finished - now) / step.seconds) if step.seconds > 0 else 0


def _agents_overlap(events: Iterable[_Event]) -> bool:
    under_way: set[Key] = set()
    for event in events:
        if event.is_end:
            under_way.discard(event.key)
        elif any(agent != event.key[0] for agent, _ in under_way):
            return True
        else:
            under_way.add(event.key)
    return False
