"""What the compacting policies share: a prompt is the head, a bridge, and the history from some turn on."""

from collections.abc import Sequence
from typing import Generic, TypeVar

import msgspec
from pydantic import Field

from fleetable.agent.context.policy import Compaction, ContextPolicy, View
from fleetable.agent.conversation import Conversation
from fleetable.core.errors import shorten
from fleetable.core.messages import Message
from fleetable.core.prompts import clip
from fleetable.runtime.client import ModelClient

USER_TEXT = 20_000
SHORT_INSTRUCTION = 400
TIGHTER = 0.6
"""After an overflow, the threshold is this share of the prompt that was refused."""


class Compacting(ContextPolicy):
    threshold: int = Field(default=100_000, ge=100)
    keep_recent: int = Field(default=3, ge=1)


Policy = TypeVar("Policy", bound=Compacting)


class Cut:
    """An index of the history as it grows, and the present cut through it."""

    def __init__(self) -> None:
        self.turns: list[int] = []
        """Where each turn starts: a reply, with the tool results and user messages that follow it."""
        self.bridge: list[Message] = []
        """These messages stand in for the part of the history that is dropped."""
        self.resume = 0
        """The prompt goes on from this index of the history, after the bridge."""
        self.seen = 0
        """This many messages have been indexed."""
        self.tried: tuple[int, int] = (0, 0)
        """The length of history and the threshold at the last attempt to cut."""
        self._sums = [0]
        self._instructions: list[tuple[int, str]] = []
        self._notes: dict[str, str] = {}
        self._note_calls: dict[str, str] = {}

    @property
    def head(self) -> int:
        """The number of messages before the first reply, which are never dropped."""
        return self.turns[0] if self.turns else self.seen

    def read(self, message: Message) -> None:
        if message.role == "assistant":
            if not self.turns:
                self.resume = self.seen
            self.turns.append(self.seen)
            self._note_calls = {call.id: call.arguments for call in message.tool_calls if call.name == "note"}
        elif message.role == "tool":
            if message.call_id in self._note_calls and not message.is_error:
                self._take_note(self._note_calls[message.call_id])
        elif self.turns:
            self._instructions.append((self.seen, shorten(message.content, USER_TEXT)))
        self._sums.append(self._sums[-1] + message.tokens())
        self.seen += 1

    def size(self, bridge: Sequence[Message] | None = None, resume: int | None = None) -> int:
        """Count the tokens of the present prompt, or of the one with this bridge and cut."""
        resume = max(self.head, self.resume if resume is None else resume)
        between = sum(message.tokens() for message in (self.bridge if bridge is None else bridge))
        return self._sums[self.head] + between + self._sums[-1] - self._sums[resume]

    def recent(self, count: int) -> int:
        """Return where the last `count` turns start, but never before the present cut."""
        return max(self.resume, self.turns[-min(count, len(self.turns))])

    def instructions(self, before: int, room: int) -> list[str]:
        """List what the user said mid-way, each text once. If it passes `room` characters, the longest texts are cut."""
        texts = list(dict.fromkeys(text for at, text in reversed(self._instructions) if at < before))
        longest = USER_TEXT
        while longest > SHORT_INSTRUCTION and sum(min(len(text), longest) for text in texts) > room:
            longest //= 2
        return [f"The user said: {clip(text, longest)}" for text in reversed(texts)]

    def notes(self) -> list[str]:
        return [f"Your note `{key}`: {text}" for key, text in self._notes.items() if text]

    def prompt(self, history: Sequence[Message]) -> Sequence[Message]:
        return [*history[: self.head], *self.bridge, *history[self.resume :]] if self.turns else history

    def _take_note(self, arguments: str) -> None:
        try:
            note = msgspec.json.decode(arguments, type=dict)
            self._notes[str(note["key"])] = str(note["text"])
        except (msgspec.DecodeError, KeyError):
            return  # someone else's tool of that name


class CutView(View, Generic[Policy]):
    """Subclasses say how to make the cut. Each new one is recorded, so that people can see what the model saw."""

    def __init__(self, conversation: Conversation, client: ModelClient, policy: Policy) -> None:
        self.conversation = conversation
        self.client = client
        self.policy = policy
        self.threshold = policy.threshold
        self.cut = Cut()
        self._recorded: tuple[list[Message], int] | None = None

    async def compact(self, history: Sequence[Message]) -> None:
        """Bring `self.cut` up to the end of the history, and under the threshold as far as it can go."""
        raise NotImplementedError

    async def prompt(self, history: Sequence[Message]) -> Sequence[Message]:
        await self.compact(history)
        cut = self.cut
        if cut.resume > cut.head and self._recorded != (cut.bridge, cut.resume):
            self._recorded = (cut.bridge, cut.resume)
            self.client.tally.counts["compactions"] += 1
            await self.conversation.steps.keep("compaction", cut.resume, Compaction(cut.head, cut.bridge, cut.resume))
        return cut.prompt(history)

    async def tighten(self, history: Sequence[Message]) -> bool:
        refused = self.cut.size()
        self.threshold = min(self.threshold, int(refused * TIGHTER))
        await self.compact(history)
        return self.cut.size() < refused

    def catch_up(self, history: Sequence[Message]) -> bool:
        """Index the new messages, and say whether the prompt is past the threshold."""
        for message in history[self.cut.seen :]:
            self.cut.read(message)
        return bool(self.cut.turns) and self.cut.size() > self.threshold
