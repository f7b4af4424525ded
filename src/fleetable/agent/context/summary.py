"""At the threshold, a model sums up the older turns. Its calls are steps, and count as the agent's."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar

from fleetable.agent.context.cut import Compacting, CutView
from fleetable.agent.context.policy import View
from fleetable.core.messages import Message, as_text
from fleetable.core.prompts import clip, prompt
from fleetable.models.settings import ModelSettings

if TYPE_CHECKING:
    from fleetable.agent.loop import Agent


class Summary(Compacting):
    is_self_contained: ClassVar = True
    records_prompts: ClassVar = True

    model: ModelSettings | None = None

    def start(self, agent: "Agent") -> View:
        return _SummaryView(agent, self)


class _SummaryView(CutView):
    async def compact(self, history: Sequence[Message]) -> None:
        cut, policy = self.cut, self.policy
        assert isinstance(policy, Summary)
        if not self.catch_up(history):
            return
        starts = [cut.recent(keep) for keep in range(policy.keep_recent, 0, -1)]
        resume = next((at for at in starts if cut.size([], at) < self.threshold * 0.75), starts[-1])
        if resume == cut.resume:
            return
        # As text, since a history with tool calls can't be sent without the tools.
        older = clip(as_text([*history[: cut.head], *cut.bridge, *history[cut.resume : resume]]), 4 * self.threshold)
        line = replace(self.agent.line, model=policy.model or self.agent.line.model)
        reply = await line.call([Message("user", f"{older}\n\n{prompt('agent/summarise')}")], purpose="summary")
        self.agent.spend_time(reply.seconds)
        cut.bridge = [Message("user", "\n".join([prompt("agent/digest"), reply.message.content, *cut.notes()]))]
        cut.resume = resume
