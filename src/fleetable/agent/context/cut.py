"""What the compacting policies share: a prompt is the head, a bridge, and the history from some turn on."""

from collections.abc import Sequence
from typing import Generic, TypeVar

import msgspec
from pydantic import Field

from fleetable.agent.context.policy import Compaction, ContextPolicy, View, without_images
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
    """The history is compacted once a prompt would have more tokens than this, at an estimated four bytes each."""
    keep_recent: int = Field(default=3, ge=1)
    """This many of the latest turns are kept whole, as far as they fit."""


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
        self.images_from = 0
        """Between the head and this index of the history, images are dropped."""
        self.seen = 0
        """This many messages have been indexed."""
        self.tried: tuple[int, int] = (0, 0)
        """The length of history and the threshold at the last attempt to cut."""
        self._sums = [0]
        self._image_sums = [0]
        """For each length of history, the tokens that dropping its images would save."""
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
            self._instructions.append((self.seen, shorten(without_images(message).content, USER_TEXT)))
        tokens = message.tokens()
        self._sums.append(self._sums[-1] + tokens)
        saved = tokens - without_images(message).tokens() if message.images else 0
        self._image_sums.append(self._image_sums[-1] + saved)
        self.seen += 1

    def size(self, bridge: Sequence[Message] | None = None, resume: int | None = None) -> int:
        """Count the tokens of the present prompt, or of the one with this bridge and cut."""
        resume = max(self.head, self.resume if resume is None else resume)
        between = sum(message.tokens() for message in (self.bridge if bridge is None else bridge))
        tail = self._sums[-1] - self._sums[resume] - self._saved(resume, self.images_from)
        return self._sums[self.head] + between + tail

    def drop_old_images(self, keep_recent: int, threshold: int) -> None:
        """Images go before any text does. Those of the last `keep_recent` turns go only if that saves the text."""
        excess = self.size() - threshold
        start = max(self.resume, self.images_from)
        ends = [self.recent(keep) for keep in range(keep_recent, 0, -1)]
        end = next((end for end in ends if self._saved(start, end) >= excess), ends[0])
        if excess > 0 and self._saved(start, end) > 0:
            self.images_from = end

    def _saved(self, start: int, end: int) -> int:
        return self._image_sums[end] - self._image_sums[start] if end > start else 0

    def compaction(self) -> Compaction | None:
        """Describe the present cut, if it drops anything."""
        if self.resume <= self.head and not self.images_from:
            return None
        return Compaction(self.head, self.bridge, self.resume, self.images_from)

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
        compaction = self.compaction()
        return [*history[: self.head], *self.bridge, *compaction.tail(history)] if compaction else list(history)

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
        self._recorded: Compaction | None = None

    async def compact(self, history: Sequence[Message]) -> None:
        """Bring `self.cut` up to the end of the history, and under the threshold as far as it can go."""
        raise NotImplementedError

    async def prompt(self, history: Sequence[Message]) -> Sequence[Message]:
        await self.compact(history)
        cut = self.cut
        compaction = cut.compaction()
        if compaction and compaction != self._recorded:
            self._recorded = compaction
            self.client.tally.counts["compactions"] += 1
            await self.conversation.steps.keep("compaction", cut.resume, compaction)
        return cut.prompt(history)

    async def tighten(self, history: Sequence[Message]) -> bool:
        refused = self.cut.size()
        self.threshold = min(self.threshold, int(refused * TIGHTER))
        await self.compact(history)
        return self.cut.size() < refused

    def catch_up(self, history: Sequence[Message]) -> bool:
        """Index the new messages, drop old images if need be, and say whether the prompt is still too long."""
        for message in history[self.cut.seen :]:
            self.cut.read(message)
        if not self.cut.turns or self.cut.size() <= self.threshold:
            return False
        self.cut.drop_old_images(self.policy.keep_recent, self.threshold)
        return self.cut.size() > self.threshold
