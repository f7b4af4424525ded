"""A result that was made elsewhere, and the steps that stand for it in the journal."""

from collections.abc import Sequence

from msgspec import Struct

from fleetable.agent.trial import MAIN, TrialState
from fleetable.core.messages import Message
from fleetable.core.usage import Usage
from fleetable.journal.branch import current
from fleetable.journal.steps import Steps
from fleetable.models.calls import Reply, Stack


class Result(Struct, omit_defaults=True):
    """One line of a file of imported results."""

    item: str
    epoch: int = 0
    output: str = ""
    scores: dict[str, float | None] = {}
    outcome: str = "completed"
    error: str = ""
    usage: Usage | None = None
    usd: float | None = None
    seconds: float = 0
    model: str = ""
    messages: list[Message] = []
    """These are the messages before the output."""


async def record_result(trial: TrialState, source: str, result: Result, opening: Sequence[Message]) -> None:
    """Store it as one turn of the main agent, so that every reader of the journal can treat it as any other trial."""
    steps = Steps(trial.log, MAIN)
    for message in result.messages or opening:
        steps.say(message)
    stack = Stack("imported", result.model)
    reply = Reply(Message("assistant", result.output), "end", result.usage, result.usd, result.seconds, stack)
    await steps.keep("model", source, reply)
    await steps.keep("scores", source, result.scores)
    if not trial.tally.spend.calls:  # On a resume, the recorded step is already counted.
        trial.tally.charge(MAIN, "model", reply)
    current().clock += result.seconds
