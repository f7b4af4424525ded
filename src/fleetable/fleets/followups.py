"""User turns that are sent after each answer."""

from collections.abc import AsyncIterator, Sequence
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from fleetable.agent.loop import Agent
from fleetable.agent.trial import OUTSIDE
from fleetable.core.messages import Message, as_text, illustrated, images_in
from fleetable.core.outcomes import LOST, Ended
from fleetable.core.prompts import prompt
from fleetable.core.settings import Settings, text_or
from fleetable.core.templates import Template, columns, render
from fleetable.journal.steps import Steps
from fleetable.models.settings import ModelSettings
from fleetable.runtime.client import ModelClient

DONE = "[DONE]"


class SimulatedUser(Settings):
    simulate: Template
    turns: int = Field(default=1, ge=1)
    model: ModelSettings | None = None


def _followup(value: Any) -> str | SimulatedUser:
    if isinstance(value, str):
        columns(value)
    return text_or(SimulatedUser, value)


Followup = Annotated[str | SimulatedUser, BeforeValidator(_followup)]


async def user_turns(followups: Sequence[Followup], agent: Agent) -> AsyncIterator[str]:
    steps = Steps(agent.trial.log, f"{OUTSIDE}user:{agent.name}")
    for followup in followups:
        if isinstance(followup, str):
            yield render(followup, agent.item)
            continue
        model = followup.model or agent.client.model
        client = ModelClient(agent.trial.runtime, steps, model, agent.trial.tally, agent.client.retries)
        for _ in range(followup.turns):
            text = await _simulate(client, render(followup.simulate, agent.item), agent.history)
            if text is None:
                break
            yield text


async def _simulate(client: ModelClient, role: str, history: Sequence[Message]) -> str | None:
    """Return the user's next message, or None if the user is done."""
    said = [message for message in history if message.role in ("user", "assistant") and message.marked_text()]
    seen = as_text(Message(message.role, message.marked_text()) for message in said)
    question = Message("user", prompt("fleets/user", role=role, conversation=seen, done=DONE))
    try:
        reply = await client.call([illustrated(question, images_in(said))], purpose="user")
    except Ended as end:  # Whatever stops the user is not the agent's fault.
        outcome = end.outcome if end.outcome in LOST else "harness_error"
        raise Ended(outcome, f"the simulated user failed: {end.detail}") from None
    if not (text := reply.message.content.strip()):
        raise Ended("harness_error", "the simulated user said nothing")
    return None if text.endswith(DONE) else text
