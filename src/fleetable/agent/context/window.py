"""A sliding window: the oldest turns go one by one, so every prompt after the first cut misses the cache."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

from fleetable.agent.context.cut import Compacting, CutView
from fleetable.agent.context.policy import View
from fleetable.core.messages import Message
from fleetable.core.prompts import prompt

if TYPE_CHECKING:
    from fleetable.agent.loop import Agent


class Window(Compacting):
    is_self_contained: ClassVar = True
    records_prompts: ClassVar = True

    def start(self, agent: "Agent") -> View:
        return _WindowView(agent, self)


class _WindowView(CutView):
    async def compact(self, history: Sequence[Message]) -> None:
        cut = self.cut
        overflowed = self.threshold < self.policy.threshold
        while self.catch_up(history) and cut.resume < cut.recent(1 if overflowed else self.policy.keep_recent):
            cut.resume = cut.turns[bisect_right(cut.turns, cut.resume)]
            cut.bridge = [Message("user", "\n".join([prompt("agent/digest"), *cut.notes()]))] if cut.notes() else []
