"""A place in a world, as the world's own code and its policies see it."""

import inspect
from collections.abc import Callable, Sequence
from random import Random
from typing import Any, Literal

from msgspec import Struct

from fleetable.core.errors import InputError

Action = Callable[..., object]
"""A function of a seat and of what the seat chooses. Its result goes to that seat, and a `ToolError` makes it illegal."""
Act = tuple[str, dict[str, Any]]
"""An action's name, and its arguments."""
Policy = Callable[["Seat"], Act | str | None]
"""A script that holds a seat. It returns an action, or else words and no action."""


class Move(Struct):
    """What a seat did in one turn, and what came of it."""

    seat: str
    """The name of the seat that moved."""
    action: str = ""
    """The name of the action that it chose."""
    arguments: dict[str, Any] = {}
    """The arguments that it gave the action."""
    status: Literal["legal", "illegal", "unreadable"] = "legal"
    """Whether the move was `legal`, `illegal` or `unreadable`."""
    result: str = ""
    """What the seat was told of it."""


class Seat:
    """A place in a world, which a model or a scripted policy holds."""

    def __init__(self, name: str, random: Random, policy: Policy | None, *, set_by_arm: bool) -> None:
        self.name = name
        """Its name in the world's `cast`."""
        self.random = random
        """Its policy draws from this, so that a script's draws change nothing else."""
        self.facts: dict[str, Any] = {}
        """A policy reads these in place of text. A model never sees them."""
        self.policy = policy
        self.actions: dict[str, Action] = {}
        self.actions_are_fixed = False
        self._set_by_arm = set_by_arm
        self._unread: list[str] = []

    def can(self, *actions: Action) -> None:
        """Give it actions, before its first turn. A model gets them as tools, from their signatures and docstrings."""
        if self.actions_are_fixed:
            raise RuntimeError(f"{self.name} has had a turn, so its actions are fixed")
        for action in actions:
            if inspect.iscoroutinefunction(action):
                raise InputError(f"the action `{action.__name__}` should be a plain function, not an `async def`.")
            self.actions[action.__name__] = action

    def tell(self, text: str = "", **facts: Any) -> None:
        """Give it a private observation, which it reads at its next turn."""
        if text:
            self._unread.append(text)
        self.facts |= facts

    def script(self, policy: Policy) -> None:
        """Have a policy hold this seat, unless the arm's `seats` name it, by more than `*`."""
        if not self._set_by_arm:
            self.policy = policy

    def take_news(self) -> str:
        """Return all that it was told since its last turn."""
        news = "\n\n".join(self._unread)
        self._unread = []
        return news or "It is your turn."


def numbered(role: str, count: int) -> list[str]:
    return [f"{role}-{number}" for number in range(1, count + 1)]


def others(seats: Sequence[Seat], seat: Seat) -> list[Seat]:
    return [other for other in seats if other is not seat]
