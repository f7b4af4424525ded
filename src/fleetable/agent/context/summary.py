"""At the threshold, a model sums up the older turns. Its calls are steps, and count as the agent's."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from fleetable.agent.context.cut import Compacting, CutView
from fleetable.agent.context.policy import View, without_images
from fleetable.agent.conversation import Conversation
from fleetable.core.messages import Message, as_text
from fleetable.core.prompts import clip, prompt
from fleetable.models.settings import ModelSettings
from fleetable.runtime.client import ModelClient


class Summary(Compacting):
    """Past the threshold, a model sums up the older turns."""

    is_self_contained: ClassVar = True
    records_prompts: ClassVar = True

    model: ModelSettings | None = None
    """This model writes the summaries. By default it is the agent's own."""

    def start(self, conversation: Conversation, client: ModelClient) -> View:
        return _SummaryView(conversation, client, self)


class _SummaryView(CutView[Summary]):
    async def compact(self, history: Sequence[Message]) -> None:
        cut, policy = self.cut, self.policy
        if not self.catch_up(history):
            return
        starts = [cut.recent(keep) for keep in range(policy.keep_recent, 0, -1)]
        resume = next((at for at in starts if cut.size([], at) < self.threshold * 0.75), starts[-1])
        if resume == cut.resume:
            return
        dropped = map(without_images, history[cut.resume : resume])
        # As text, since a history with tool calls can't be sent without the tools.
        older = clip(as_text([*history[: cut.head], *cut.bridge, *dropped]), 4 * self.threshold)
        client = replace(self.client, model=policy.model or self.client.model)
        reply = await client.call([Message("user", f"{older}\n\n{prompt('agent/summarise')}")], purpose="summary")
        self.conversation.spend_time(reply.seconds)
        cut.bridge = [Message("user", "\n".join([prompt("agent/digest"), reply.message.content, *cut.notes()]))]
        cut.resume = resume
