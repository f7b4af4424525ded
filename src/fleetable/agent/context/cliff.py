"""Cliff compaction (arXiv 2609.26779): grow untouched, so that the prompt cache hits, then drop at once.

No model is called. The prompt is a pure function of the history and the settings.
"""

from collections.abc import Iterator, Sequence
from typing import ClassVar

from pydantic import Field

from fleetable.agent.context.cut import Compacting, Cut, CutView
from fleetable.agent.context.policy import View, without_images
from fleetable.agent.conversation import Conversation
from fleetable.core.errors import shorten
from fleetable.core.messages import BYTES_PER_TOKEN, Message
from fleetable.core.prompts import clip, prompt
from fleetable.runtime.client import ModelClient

DIGEST_SHARE = 0.04
"""The digest gets this share of the threshold. Every later turn pays for it again, so its oldest entries give way."""
_SHORTEST_RESULT = 200


class Cliff(Compacting):
    """Past the threshold, the prompt drops at once to its head, one digest and the latest turns. It calls no model."""

    is_self_contained: ClassVar = True
    records_prompts: ClassVar = True
    works_in_gateway: ClassVar = True

    result_chars: int = Field(default=500, ge=0)
    """The digest keeps a tool's result if it has at most this many characters."""
    argument_chars: int = Field(default=150, ge=1)
    """The digest cuts a call's arguments at this many characters."""
    thought_chars: int = Field(default=300, ge=1)
    """The digest cuts the agent's thoughts at this many characters."""

    def start(self, conversation: Conversation, client: ModelClient) -> View:
        return _CliffView(conversation, client, self)

    def advance(self, cut: Cut, history: Sequence[Message], threshold: int) -> None:
        """Look at every point where the model was called, so that a fresh start finds the same cliffs."""
        for message in history[cut.seen :]:
            if message.role == "assistant":
                self._drop_if_due(cut, history, threshold)
            cut.read(message)
        self._drop_if_due(cut, history, threshold)

    def _drop_if_due(self, cut: Cut, history: Sequence[Message], threshold: int) -> None:
        if not cut.turns or cut.size() <= threshold or cut.tried == (cut.seen, threshold):
            return
        cut.tried = (cut.seen, threshold)
        cut.drop_old_images(self.keep_recent, threshold)
        if cut.size() <= threshold:
            return
        for bridge, resume in self._ever_smaller(cut, history, threshold):
            if cut.size(bridge, resume) <= threshold:
                break
        else:
            bridge, resume = self._smallest(cut, history, threshold)
        if cut.size(bridge, resume) < cut.size():
            cut.bridge, cut.resume = bridge, resume

    def _ever_smaller(
        self, cut: Cut, history: Sequence[Message], threshold: int
    ) -> Iterator[tuple[list[Message], int]]:
        for keep in range(min(self.keep_recent, len(cut.turns)), 0, -1):
            resume = cut.recent(keep)
            for room in (int(threshold * DIGEST_SHARE), 0):
                if resume < cut.seen:
                    yield self._digest(cut, history[cut.resume : resume], resume, room, threshold), resume

    def _smallest(self, cut: Cut, history: Sequence[Message], threshold: int) -> tuple[list[Message], int]:
        """Even the last turn is too large: keep its shape, and cut its results."""
        start = cut.turns[-1]
        digest = self._digest(cut, (), start, 0, threshold)
        last = history[start : cut.seen]
        fixed = [*digest, *(message for message in last if message.role != "tool")]
        results = max(1, len(last) + len(digest) - len(fixed))
        room = max(_SHORTEST_RESULT, (threshold - cut.size(fixed, cut.seen)) * BYTES_PER_TOKEN // (2 * results))
        return digest + [m.clipped(room) if m.role == "tool" else m for m in last], cut.seen

    def _digest(self, cut: Cut, dropped: Sequence[Message], resume: int, tokens: int, threshold: int) -> list[Message]:
        if resume == cut.head:
            return []
        entries: list[str] = []
        room = tokens * BYTES_PER_TOKEN
        for entry in filter(None, map(self._entry, reversed(dropped))):
            room -= len(entry.encode()) + 1
            if room < 0:
                break
            entries.append(entry)
        instructions = cut.instructions(resume, threshold * BYTES_PER_TOKEN // 2)
        lines = [prompt("agent/digest"), *reversed(entries), *instructions, *cut.notes()]
        return [Message("user", "\n".join(lines))]

    def _entry(self, message: Message) -> str:
        if message.role == "assistant":
            # Signed thinking is kept whole or not at all, and a digest has no room for it whole.
            thought = message.content.strip() or ("" if message.native else message.reasoning.strip())
            calls = [f"> {call.name} {shorten(call.arguments, self.argument_chars)}" for call in message.tool_calls]
            return "\n".join([f"You: {shorten(thought, self.thought_chars)}", *calls] if thought else calls)
        if message.role != "tool":
            return ""
        if len(message.content) <= self.result_chars:
            return f"< {without_images(message).content.strip()}"
        if message.is_error and (lines := message.content.strip().splitlines()):
            ends = lines if len(lines) <= 5 else [*lines[:2], "…", *lines[-3:]]
            return "< " + "\n".join(clip(line, self.argument_chars) for line in ends)
        return ""


class _CliffView(CutView[Cliff]):
    async def compact(self, history: Sequence[Message]) -> None:
        self.policy.advance(self.cut, history, self.threshold)
