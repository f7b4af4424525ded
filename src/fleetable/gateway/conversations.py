"""Clients send their whole history each time. Finding the conversation that it extends lets each message be stored once."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field

from fleetable.agent.context.cut import Cut
from fleetable.agent.context.policy import Compaction
from fleetable.core.messages import Message
from fleetable.runtime.client import ModelClient

MAX_OPEN = 2000
"""Past this many conversations, the longest idle one is forgotten. If it goes on after all, it is recorded as a new one."""


@dataclass(eq=False)
class Conversation:
    client: ModelClient | None = None
    history: list[Message] = field(default_factory=list)
    """It holds the upstream's own replies, so that signed thinking goes back even through a client that can't hold it."""
    recorded: int = 0
    """How many messages of the history the journal already has."""
    cut: Cut = field(default_factory=Cut)
    shown: Compaction | None = None
    threshold: int | None = None
    """It is set once the upstream has refused a prompt as too long."""

    def is_extended_by(self, messages: Sequence[Message]) -> bool:
        if len(messages) <= len(self.history):
            return False
        # Conversations that share a task differ near their ends, so the comparison starts there.
        return all(map(_same, reversed(self.history), reversed(messages[: len(self.history)])))


def _same(ours: Message, theirs: Message) -> bool:
    if ours.role != theirs.role:
        return False
    if ours.role == "system":
        return True  # Some agents put the time in their system prompt.
    if ours.role != "assistant":
        return ours == theirs
    same_calls = [call.id for call in ours.tool_calls] == [call.id for call in theirs.tool_calls]
    return same_calls and ours.content.strip() == theirs.content.strip()


class Conversations:
    def __init__(self) -> None:
        self._idle: OrderedDict[Conversation, str] = OrderedDict()
        self._by_task: dict[str, dict[Conversation, None]] = {}

    def take(self, messages: Sequence[Message]) -> Conversation:
        """Find the conversation that these messages extend, or start one.

        Until it is put back, a second request that extends the same history starts a conversation of its own.
        """
        has_reply = any(message.role == "assistant" for message in messages)
        candidates = self._by_task.get(_task(messages), ()) if has_reply else ()
        found = next((known for known in reversed(list(candidates)) if known.is_extended_by(messages)), None)
        if found:
            self._forget(found)
        conversation = found or Conversation()
        known = [new if new.role == "system" else old for old, new in zip(conversation.history, messages, strict=False)]
        conversation.history = [*known, *messages[len(known) :]]
        return conversation

    def put_back(self, conversation: Conversation) -> None:
        task = _task(conversation.history)
        self._idle[conversation] = task
        self._by_task.setdefault(task, {})[conversation] = None
        if len(self._idle) > MAX_OPEN:
            self._forget(next(iter(self._idle)))

    def _forget(self, conversation: Conversation) -> None:
        task = self._idle.pop(conversation)
        del self._by_task[task][conversation]
        if not self._by_task[task]:
            del self._by_task[task]


def _task(messages: Sequence[Message]) -> str:
    return next((message.content for message in messages if message.role != "system"), "")
