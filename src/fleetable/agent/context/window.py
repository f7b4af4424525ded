"""A sliding window: the oldest turns go one by one, so every prompt after the first cut misses the cache."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import ClassVar

from fleetable.agent.context.cut import Compacting, CutView
from fleetable.agent.context.policy import View
from fleetable.agent.conversation import Conversation
from fleetable.core.messages import Message
from fleetable.core.prompts import prompt
from fleetable.runtime.client import ModelClient


class Window(Compacting):
    """Past the threshold, the oldest turns are dropped one by one, so the prompt cache keeps missing."""

    is_self_contained: ClassVar = True
    records_prompts: ClassVar = True

    def start(self, conversation: Conversation, client: ModelClient) -> View:
        return _WindowView(conversation, client, self)


class _WindowView(CutView[Window]):
    async def compact(self, history: Sequence[Message]) -> None:
        cut = self.cut
        overflowed = self.threshold < self.policy.threshold
        keep = 1 if overflowed else self.policy.keep_recent
        while self.catch_up(history) and cut.resume < cut.recent(keep):
            cut.resume = cut.turns[bisect_right(cut.turns, cut.resume)]
            cut.bridge = [Message("user", "\n".join([prompt("agent/digest"), *cut.notes()]))] if cut.notes() else []
