"""A place in a world, and the model or script that holds it."""

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from random import Random
from typing import Any, Literal

import msgspec
from msgspec import Struct

from fleetable.agent.loop import Agent
from fleetable.agent.tools.function import fleet_tool, with_traits
from fleetable.agent.tools.tool import ToolError, Traits
from fleetable.agent.tools.turns import PROSE, Check, Refusal, admit, classify
from fleetable.core.errors import InputError, shorten
from fleetable.core.items import cell_text
from fleetable.core.messages import Message, ToolCall
from fleetable.core.outcomes import Ended
from fleetable.models.calls import Reply

Action = Callable[..., object]
"""A function of a seat and of what the seat chooses. Its result goes to that seat, and a `ToolError` makes it illegal."""
Policy = Callable[["Seat"], tuple[str, dict[str, Any]] | str | None]
"""Gives an action's name with its arguments, or else words and no action."""

SUBMITTED = "Submitted."


class Move(Struct):
    seat: str
    action: str = ""
    arguments: dict[str, Any] = {}
    status: Literal["legal", "illegal", "unreadable"] = "legal"
    result: str = ""


class _Enough(Exception):
    """Ends an agent's loop after its tool results."""


class Seat:
    def __init__(
        self, name: str, random: Random, policy: Policy | None, hire: Callable[[list[Any]], Agent], *, given: bool
    ) -> None:
        self.name = name
        self.random = random
        """For its policy, so that a script's draws change nothing else."""
        self.facts: dict[str, Any] = {}
        """What a policy reads in place of text. A model never sees it."""
        self._policy, self._hire, self._given = policy, hire, given
        self._actions: dict[str, Action] = {}
        self._offered: list[Any] = []
        self._checks: dict[str, Check] = {}
        self._agent: Agent | None = None
        self._unread: list[str] = []
        self._moves: list[Move] = []
        self._until: Callable[[], bool] | None = None
        """Set while it works on its own, when an action takes effect at once."""

    def can(self, *actions: Action) -> None:
        """Give it actions, before its first turn. A model gets them as tools, from their signatures and docstrings."""
        if self._agent:
            raise RuntimeError(f"{self.name} has had a turn, so its actions are fixed")
        for action in actions:
            if inspect.iscoroutinefunction(action):
                raise InputError(f"the action `{action.__name__}` should be a plain function, not an `async def`.")
            self._offered.append(offered := self._as_tool(action))
            self._actions[action.__name__], self._checks[action.__name__] = action, fleet_tool(offered).check

    def tell(self, text: str = "", **facts: Any) -> None:
        """A private observation, which it reads at its next turn."""
        self._unread += filter(None, [text])
        self.facts |= facts

    def script(self, policy: Policy) -> None:
        """Have a policy hold this seat, unless the arm's `seats` name it, by more than `*`."""
        if not self._given:
            self._policy = policy

    async def _choose(self) -> None:
        """Take one turn. Its first move, if that is legal so far, still has to be applied."""
        start = len(self._moves)
        if (said := await self._ask()) is not None and len(self._moves) == start:
            self._moves.append(Move(self.name, status="unreadable", result=f"It has no action: {shorten(said, 200)}"))
        first, *extras = self._moves[start:]
        if any(extra.action == first.action and extra.arguments != first.arguments for extra in extras):
            # Taking the first would favour whichever option a model lists first.
            first.status, first.result = "illegal", f"You chose `{first.action}` in several ways."
        for extra in extras:
            extra.status, extra.result = "illegal", "A turn takes one action, and any after the first is ignored."

    async def _work(self, until: Callable[[], bool], turns: int) -> str:
        left = iter(range(turns - 1, -1, -1))
        self._until = lambda: until() or not next(left, 0)
        try:
            return await self._ask() or ""
        finally:
            self._until = None

    def _apply(self, move: Move) -> None:
        try:
            move.result = cell_text(self._actions[move.action](self, **move.arguments))
        except ToolError as error:
            move.status, move.result = "illegal", str(error)

    async def _ask(self) -> str | None:
        """Gives its last words, if it ended with words."""
        news, self._unread = "\n\n".join(self._unread) or "It is your turn.", []
        if self._policy:
            return self._follow(self._policy)
        if self._agent is None:
            self._agent = self._hire(self._offered)
            self._agent.after_turn.append(self._note_calls)
        try:
            said = await self._agent.ask(news)
        except _Enough:
            return None
        except Ended as end:
            if end.outcome not in ("truncated", "refused"):
                raise
            self._moves.append(Move(self.name, status="unreadable", result=f"The reply was {end.outcome}."))
            return None
        if classify(Reply(Message("assistant", said)), self._checks) != PROSE and self._checks:
            self._moves.append(Move(self.name, status="unreadable", result="The call was written as text."))
        return said

    def _follow(self, policy: Policy) -> str | None:
        while isinstance(chosen := policy(self), tuple):
            self._moves.append(move := self._read(ToolCall("", chosen[0], msgspec.json.encode(chosen[1]).decode())))
            if not self._until:
                return None
            if move.status == "legal":
                self._apply(move)
            self.facts["result"] = move.result
            if self._until():
                return None
        return chosen or ""

    async def _note_calls(self, agent: Agent) -> None:
        history = agent.history
        at = next(index for index in reversed(range(len(history))) if history[index].role == "assistant")
        for call, result in zip(history[at].tool_calls, history[at + 1 :], strict=False):
            self._moves.append(move := self._read(call))
            if move.status == "legal" and (self._until or result.is_error):
                move.status, move.result = "illegal" if result.is_error else "legal", result.content
        if not self._until or self._until():
            raise _Enough

    def _read(self, call: ToolCall) -> Move:
        try:
            return Move(self.name, call.name, admit(call, self._checks))
        except Refusal as refusal:
            status = "unreadable" if refusal.kind == "unparseable" else "illegal"
            return Move(self.name, shorten(call.name, 80), status=status, result=str(refusal))

    def _as_tool(self, action: Action) -> Any:
        @with_traits(Traits(is_move=True))
        @wraps(action)
        async def offered(**arguments: Any) -> str:
            return (cell_text(action(self, **arguments)) or "Done.") if self._until else SUBMITTED

        signature = inspect.signature(action)
        tool: Any = offered
        tool.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])
        tool.__defaults__ = (signature,)  # a tool is described once for its code and defaults, and all share this code
        return tool


def numbered(role: str, count: int) -> list[str]:
    return [f"{role}-{number}" for number in range(1, count + 1)]


def others(seats: Sequence[Seat], seat: Seat) -> list[Seat]:
    return [other for other in seats if other is not seat]
