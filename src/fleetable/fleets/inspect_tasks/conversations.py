"""A task sends its whole history with each call. Finding the conversation that it extends lets each message be stored once."""

from collections import Counter
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from fleetable.agent.context.policy import ContextPolicy
from fleetable.agent.conversation import Conversation
from fleetable.core.hashing import digest
from fleetable.core.messages import Message
from fleetable.core.outcomes import Ended
from fleetable.models.calls import Reply, Request
from fleetable.models.settings import ModelSettings
from fleetable.runtime.client import ModelClient


class TaskConversation:
    def __init__(self, client: ModelClient, context: ContextPolicy) -> None:
        self._client = client
        self._conversation = Conversation(client.steps, None)
        self._view = context.start(self._conversation, client)
        self._is_busy = False

    def is_extended_by(self, messages: Sequence[Message]) -> bool:
        history = self._conversation.history
        return not self._is_busy and len(messages) > len(history) and messages[: len(history)] == history

    async def take_turn(self, request: Request, model: ModelSettings) -> Reply:
        history = self._conversation.history
        for message in request.messages[len(history) :]:
            self._conversation.hear(message)
        self._client.model = model
        self._is_busy = True
        try:
            reply = await self._send(request)
        finally:
            self._is_busy = False
        history.append(reply.message)
        return reply

    async def _send(self, request: Request) -> Reply:
        history = self._conversation.history
        while True:
            try:
                return await self._client.send(replace(request, messages=await self._view.prompt(history)))
            except Ended as end:
                if end.outcome != "context_overflow" or not await self._view.tighten(history):
                    raise


class Conversations:
    """The conversations of one caller, such as the agent or a grader."""

    def __init__(self, name: str, start: Callable[[str], TaskConversation]) -> None:
        self._name = name
        self._start = start
        self._all: list[TaskConversation] = []
        self._openings: Counter[str] = Counter()

    def find(self, messages: Sequence[Message]) -> TaskConversation:
        """The conversation that these messages extend, or else a new one."""
        for conversation in reversed(self._all):
            if conversation.is_extended_by(messages):
                return conversation
        self._all.append(self._start(self._new_name(messages)))
        return self._all[-1]

    def _new_name(self, messages: Sequence[Message]) -> str:
        """Later conversations are named by how they open, since concurrent ones may start in another order on resume."""
        if not self._all:
            return self._name
        opening = digest(messages)
        self._openings[opening] += 1
        return f"{self._name}-{int(opening[:8], 16)}.{self._openings[opening]}"
