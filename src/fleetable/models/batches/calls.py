"""A call as a batch takes it, and what it gives back."""

from typing import NamedTuple

from fleetable.journal.batches import Entry
from fleetable.models.calls import Reply
from fleetable.models.prices import Tariff

_ENVELOPE_BYTES = 120
"""No vendor's format adds more than this to a call."""


class Call(NamedTuple):
    entry: Entry
    payload: bytes
    tariff: Tariff | None

    @property
    def size(self) -> int:
        return len(self.payload) + _ENVELOPE_BYTES


class Answer(NamedTuple):
    reply: Reply
    limit: int | None
    """The limit that a cap had set on it."""


class SubmitAgain(Exception):
    """Nothing was wrong with the call, and it didn't run. To submit it again uses none of its retries."""
