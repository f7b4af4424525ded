"""A stage may have a budget of its own, within the funnel's."""

from collections import deque
from collections.abc import Callable
from typing import TypeVar

from fleetable.apps.funnel.settings import StageLimits
from fleetable.journal.budget import UNLIMITED, Budget, Cost

T = TypeVar("T")
UNFUNDED = "the stage's budget could not cover it"


class StageBudget:
    """Work starts in waves whose worst case fits, so timing can't change what is funded."""

    def __init__(self, limits: StageLimits | None) -> None:
        self._caps = Budget.of(limits) if limits else UNLIMITED
        self._tokens = self._nanos = 0

    def pay(self, cost: Cost) -> None:
        self._tokens += cost.tokens
        self._nanos += cost.nanos

    def wave(self, queue: deque[T], worst: Callable[[T], Cost], most: int) -> tuple[list[T], list[T]]:
        """Take from the queue what can start now, and what never can."""
        wave: list[T] = []
        unfunded: list[T] = []
        tokens, nanos = self._tokens, self._nanos
        while queue and len(wave) < most:
            cost = Cost() if self._caps is UNLIMITED else worst(queue[0])
            if not self._caps.exceeded_by(tokens + cost.tokens, nanos + cost.nanos):
                tokens += cost.tokens
                nanos += cost.nanos
                wave.append(queue.popleft())
            elif wave:
                break
            else:
                unfunded.append(queue.popleft())
        return wave, unfunded
