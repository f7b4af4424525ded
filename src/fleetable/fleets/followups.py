"""User turns: those that are sent after each answer, and a simulated user's first."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from fleetable.agent.loop import Agent
from fleetable.agent.trial import USER, TrialState
from fleetable.core.items import Row
from fleetable.core.messages import Message, as_text, illustrated, images_in
from fleetable.core.outcomes import LOST, Ended
from fleetable.core.prompts import prompt
from fleetable.core.settings import Settings, at_key, text_or
from fleetable.core.templates import Template, columns, render
from fleetable.journal.steps import Steps
from fleetable.models.settings import ModelSettings
from fleetable.runtime.client import ModelClient
from fleetable.runtime.tally import Tally

DONE = "[DONE]"
USER_NANOS = "user_nanos"
"""This count of a trial is what its simulated users cost, in billionths of a dollar."""
USER_UNPRICED = "user_unpriced"


class SimulatedUser(Settings):
    simulate: Template = ""
    """This describes the user's part, and goes into fleetable's own prompt. Give either this or `prompt`."""
    prompt: Template = ""
    """In place of `simulate`, this is the user's whole system prompt. Its model gets the talk with the roles swapped."""
    turns: int = Field(default=1, ge=1)
    """The user sends at most this many messages."""
    model: ModelSettings | None = None
    """This model plays the user. By default it is the agent's own."""
    speaks_first: bool = False
    """With `true`, the user writes the opening message, in place of the item's input. That is not one of its `turns`."""
    greeting: str = "Hi! How can I help you today?"
    """A user who speaks first replies to this text. The agent never sees it."""
    stop: str = ""
    """A message that holds this text ends the talk, and is not sent."""

    @model_validator(mode="after")
    def _has_one_prompt(self) -> Self:
        if self.simulate and self.prompt:
            raise at_key("prompt", "stands in place of `simulate`. Remove one.")
        if not self.simulate and not self.prompt:
            raise at_key("simulate", "is required. Add it, or give the user's whole `prompt`.")
        return self


def _followup(value: Any) -> str | SimulatedUser:
    if isinstance(value, str):
        columns(value)
    return text_or(SimulatedUser, value)


Followup = Annotated[str | SimulatedUser, BeforeValidator(_followup)]


def first_speaker(followups: Sequence[Followup]) -> SimulatedUser | None:
    return next((user for user in followups if isinstance(user, SimulatedUser) and user.speaks_first), None)


async def first_message(user: SimulatedUser, trial: TrialState) -> str:
    model = user.model or trial.settings.model
    assert model
    client = ModelClient(trial.runtime, Steps(trial.log, USER), model, trial.tally, trial.settings.limits.retries)
    text = await _Simulator(user, client, trial.item.row).reply_to([])
    if text is None:
        raise Ended("harness_error", "the simulated user ended the talk before it began")
    return text


async def user_turns(followups: Sequence[Followup], agent: Agent) -> AsyncIterator[str]:
    steps = Steps(agent.trial.log, f"{USER}:{agent.name}")
    for followup in followups:
        if isinstance(followup, str):
            if await agent.episode_is_over():
                return
            yield render(followup, agent.item)
            continue
        model = followup.model or agent.client.model
        client = ModelClient(agent.trial.runtime, steps, model, agent.trial.tally, agent.client.retries)
        simulator = _Simulator(followup, client, agent.item)
        for _ in range(followup.turns):
            if await agent.episode_is_over():
                return
            text = await simulator.reply_to(agent.history)
            if text is None and followup.stop:
                return
            if text is None:
                break
            yield text


def simulated_user_counts(tally: Tally) -> dict[str, int]:
    """Give what a trial's simulated users cost, as counts to store with it."""
    spends = [spend for name, spend in tally.spend_by_agent.items() if name.partition(":")[0] == USER]
    if not spends:
        return {}
    if any(spend.usd is None for spend in spends):
        return {USER_UNPRICED: 1}
    return {USER_NANOS: round(sum(spend.usd or 0 for spend in spends) * 1e9)}


@dataclass
class _Simulator:
    user: SimulatedUser
    client: ModelClient
    item: Row

    async def reply_to(self, history: Sequence[Message]) -> str | None:
        """Return the user's next message, or None if the user is done."""
        if self.user.speaks_first:
            history = [Message("assistant", self.user.greeting), *history]
        messages = self._with_own_prompt(history) if self.user.prompt else self._with_our_prompt(history)
        try:
            reply = await self.client.call(messages, purpose="user", continues=bool(self.user.prompt))
        except Ended as end:  # Whatever stops the user is not the agent's fault.
            outcome = end.outcome if end.outcome in LOST else "harness_error"
            raise Ended(outcome, f"the simulated user failed: {end.detail}") from None
        text = reply.message.content.strip()
        if not text:
            raise Ended("harness_error", "the simulated user said nothing")
        is_done = self.user.stop in text if self.user.stop else text.endswith(DONE)
        return None if is_done else text

    def _with_our_prompt(self, history: Sequence[Message]) -> list[Message]:
        said = [message for message in history if message.role in ("user", "assistant") and message.marked_text()]
        seen = as_text(Message(message.role, message.marked_text()) for message in said)
        role = render(self.user.simulate, self.item)
        question = Message("user", prompt("fleets/user", role=role, conversation=seen, done=self.user.stop or DONE))
        return [illustrated(question, images_in(said))]

    def _with_own_prompt(self, history: Sequence[Message]) -> list[Message]:
        """The user hears the agent's answers, and nothing of its calls or of the notices that come between them."""
        messages = [Message("system", render(self.user.prompt, self.item))]
        if not self.user.speaks_first:  # Some servers refuse a talk that the model's own side begins.
            messages.append(Message("user", self.user.greeting))
        is_users_turn = True
        for message in history:
            if message.role == "assistant":
                is_users_turn = not message.tool_calls
                if is_users_turn:
                    messages.append(Message("user", message.content or "…"))
            elif message.role == "user" and is_users_turn:
                messages.append(Message("assistant", message.content))
        return messages
