"""A conversation is sent again at each turn. Its caller keeps what it was encoded to, so only the new part costs CPU."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import msgspec

from fleetable.core.hashing import GrowingDigest, catches_up
from fleetable.core.messages import Message, has_images

T = TypeVar("T")

LONG = 14
"""In a conversation of fewer messages, keeping their encoded forms would cost more memory than it saves time."""
ENTRIES = ("messages", "input", "contents")
"""A request's body holds the conversation under one of these keys, by its protocol."""


def is_worth_a_memo(messages: Sequence[Message]) -> bool:
    """An image's base64 is too large to keep."""
    return len(messages) >= LONG and not has_images(messages)


class PromptMemo:
    """What one caller's last prompt was encoded to. It never changes a request."""

    def __init__(self) -> None:
        self._forms: dict[Callable[[Message], Any], tuple[list[Message], list[Any]]] = {}
        self._entries: list[object] = []
        self._json = memoryview(b"")
        """The JSON of `_entries`, which is a part of the last payload."""

    def each(self, messages: Sequence[Message], encode: Callable[[Message], T]) -> Sequence[T]:
        """Give each message's encoded form. Neither the list nor the forms may be changed."""
        seen, forms = self._forms.setdefault(encode, ([], []))
        if catches_up(seen, messages):
            forms += map(encode, messages[len(forms) :])
            return forms
        known = dict(zip(map(id, seen), forms, strict=False))
        forms = [known.get(id(message)) or encode(message) for message in messages]
        self._forms[encode] = (list(messages), forms)
        self._entries = []  # Entries can be equal and differ in JSON, as 1 and true do.
        return forms

    def payload(self, body: dict[str, Any]) -> bytes:
        """Give the JSON of a body whose conversation came from `each`."""
        key = next(key for key in ENTRIES if key in body)
        entries, kept, self._entries = body[key], self._entries, []
        if not entries:
            return msgspec.json.encode(body)
        known = len(kept)
        if known >= len(entries) or not catches_up(kept, entries):
            kept, known = list(entries), 0
        head, _, tail = msgspec.json.encode(body | {key: GrowingDigest.HOLE}).partition(b"\0")
        # The last entry is not kept: it may have a cache mark, or be merged with the next message.
        last = msgspec.json.encode(kept.pop())
        new = [msgspec.json.encode(entry) + b"," for entry in kept[known:]]
        payload = b"".join([head, self._json if known else b"", *new, last, tail])
        self._entries, self._json = kept, memoryview(payload)[len(head) : len(payload) - len(last) - len(tail)]
        return payload
