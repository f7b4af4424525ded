"""Candidates pass through a funnel, and gather answers, events and verdicts on the way."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from msgspec import Struct

from fleetable.core.hashing import digest
from fleetable.core.items import Row
from fleetable.core.outcomes import LOST

Exit = Literal["dropped", "duplicate", "set_aside", "unfunded", "sent_earlier"]
EXITS: tuple[Exit, ...] = get_args(Exit)
Role = Literal["", "planted", "audit"]

CRASH = "harness_error"
"""A script that crashed has this outcome. The journal takes it for a lost step, which can be tried again."""


class CandidateEvent(Struct, omit_defaults=True, gc=False):
    stage: str
    what: str
    reason: str = ""
    fields: dict[str, Any] = {}
    call: str = ""
    """This is the key of the agent's run that decided it."""


class StageAnswer(Struct, omit_defaults=True):
    """This is what a stage's agent or script made of one candidate."""

    keep: bool = True
    reason: str = ""
    fields: dict[str, Any] = {}
    followups: list[dict[str, Any]] = []
    error: str = ""
    call: str = ""
    lost: bool = False
    """Whether the error is the server's or the sandbox's."""


class VerifierVerdict(Struct, omit_defaults=True):
    verified: bool | None = None
    """This is None if the check decided nothing. It may still have cost money."""
    usd: float | None = None
    note: str = ""
    by: str = ""
    time: float = 0

    @property
    def content(self) -> str:
        return digest(self.verified, self.usd, self.note, self.by)


class Lesson(Struct):
    """A lesson is a verdict of an earlier round, from which later rounds learn."""

    fields: dict[str, Any]
    verified: bool
    note: str


@dataclass(slots=True, eq=False)
class Candidate:
    id: str
    facts: dict[str, Any]
    """Facts come from the source, and from scripts that ran before any agent did."""
    trail: list[CandidateEvent]
    opinions: dict[str, Any] = field(default_factory=dict)
    """Opinions are scores, and all that an agent wrote or could have swayed."""
    role: Role = ""

    def view(self) -> Row:
        return Row({**self.facts, **self.opinions, "id": self.id})

    def blind(self, shown: Collection[str]) -> Row:
        """Return what a verifier, and whoever writes for one, may see."""
        opinions = {name: value for name, value in self.opinions.items() if name in shown or name == "dossier"}
        return Row({**self.facts, **opinions, "id": self.id})


def as_number(value: object) -> float | None:
    """Read a field as a finite number, if it is one. A table's cells are text."""
    try:
        number = float(value)  # pyright: ignore[reportArgumentType]
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None


class CallFailed(Exception):
    """A call gave nothing for any of its candidates."""

    def __init__(self, reason: str, outcome: str = "") -> None:
        super().__init__(reason)
        self.outcome = outcome

    @property
    def lost(self) -> bool:
        """Whether a server or the sandbox was the cause."""
        return self.outcome in LOST and self.outcome != CRASH

    @property
    def divisible(self) -> bool:
        """Whether one candidate of a batch may be the cause."""
        return self.outcome in (CRASH, "rejected", "truncated", "refused", "context_overflow", "token_limit")
