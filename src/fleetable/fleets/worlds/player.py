"""The model or script that holds a seat. It turns what they say into moves."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

import msgspec

from fleetable.agent.loop import Agent
from fleetable.agent.tools.function import fleet_tool, with_traits
from fleetable.agent.tools.tool import ToolError, Traits
from fleetable.agent.tools.turns import PROSE, Check, Refusal, admit, classify
from fleetable.core.errors import shorten
from fleetable.core.items import cell_text
from fleetable.core.messages import Message, ToolCall
from fleetable.core.outcomes import Ended
from fleetable.core.prompts import prompt_version
from fleetable.fleets.worlds.seat import Action, Move, Policy, Seat
from fleetable.models.calls import Reply

SUBMITTED = "Submitted."
ONE_ACTION = "A turn takes one action, and any after the first is ignored."


class _TurnOver(Exception):
    """This ends an agent's loop after its tool results."""


class Player:
    def __init__(self, seat: Seat, make_agent: Callable[[list[Any]], Agent]) -> None:
        """`make_agent` gets the seat's actions as tools. It is called at the first turn, unless a policy holds the seat."""
        self.seat = seat
        self.moves: list[Move] = []
        self._make_agent = make_agent
        self._agent: Agent | None = None
        self._actions: dict[str, Action] = {}
        self._tools: dict[str, Any] = {}
        self._checks: dict[str, Check] = {}
        self._is_done: Callable[[], bool] | None = None
        """This is set while the player works on its own, when an action takes effect at once."""

    async def choose(self) -> list[Move]:
        """Take one turn, and return its moves. The first, if it is legal so far, still has to be applied."""
        start = len(self.moves)
        said = await self._play()
        if said is not None and len(self.moves) == start:
            self._add_unreadable(f"It has no action: {shorten(said, 200)}")
        first, *extras = self.moves[start:]
        if any(extra.action == first.action and extra.arguments != first.arguments for extra in extras):
            # Taking the first would favour whichever option a model lists first.
            _rule_illegal(first, f"You chose `{first.action}` in several ways.")
        for extra in extras:
            _rule_illegal(extra, ONE_ACTION)
        return [first, *extras]

    async def work(self, until: Callable[[], bool], turns: int) -> tuple[list[Move], str]:
        """Act freely for at most so many turns, and return the moves and the closing words."""
        start = len(self.moves)

        def is_done() -> bool:
            nonlocal turns
            turns -= 1
            return until() or turns <= 0

        self._is_done = is_done
        try:
            said = await self._play()
        finally:
            self._is_done = None
        return self.moves[start:], said or ""

    def apply(self, move: Move) -> None:
        try:
            move.result = cell_text(self._actions[move.action](self.seat, **move.arguments))
        except ToolError as error:
            _rule_illegal(move, str(error))

    async def _play(self) -> str | None:
        """Return the player's last words, if it ended with words."""
        self._learn_actions()
        news = self.seat.take_news()
        if self.seat.policy:
            return self._follow(self.seat.policy)
        if self._agent is None:
            self._agent = self._make_agent(list(self._tools.values()))
            self._agent.after_turn.append(self._note_calls)
            self.seat.actions_are_fixed = True
        try:
            said = await self._agent.ask(news)
        except _TurnOver:
            return None
        except Ended as end:
            if end.outcome not in ("truncated", "refused"):
                raise
            self._add_unreadable(f"The reply was {end.outcome}.")
            return None
        if self._checks and classify(Reply(Message("assistant", said)), self._checks) != PROSE:
            self._add_unreadable("The call was written as text.")
        return said

    def _follow(self, policy: Policy) -> str | None:
        while True:
            chosen = policy(self.seat)
            if not isinstance(chosen, tuple):
                return chosen or ""
            move = self._add_move(ToolCall("", chosen[0], msgspec.json.encode(chosen[1]).decode()))
            if not self._is_done:
                return None
            if move.status == "legal":
                self.apply(move)
            self.seat.facts["result"] = move.result
            if self._is_done():
                return None

    async def _note_calls(self, agent: Agent) -> None:
        history = agent.history
        latest = next(index for index in reversed(range(len(history))) if history[index].role == "assistant")
        for call, result in zip(history[latest].tool_calls, history[latest + 1 :], strict=False):
            move = self._add_move(call)
            if move.status != "legal":
                continue
            if result.is_error:
                _rule_illegal(move, result.content)
            elif self._is_done:
                move.result = result.content
        if not self._is_done or self._is_done():
            raise _TurnOver

    def _add_move(self, call: ToolCall) -> Move:
        self.moves.append(self._read_move(call))
        return self.moves[-1]

    def _read_move(self, call: ToolCall) -> Move:
        try:
            return Move(self.seat.name, call.name, admit(call, self._checks))
        except Refusal as refusal:
            status = "unreadable" if refusal.kind == "unparseable" else "illegal"
            return Move(self.seat.name, shorten(call.name, 80), status=status, result=str(refusal))

    def _add_unreadable(self, reason: str) -> None:
        self.moves.append(Move(self.seat.name, status="unreadable", result=reason))

    def _learn_actions(self) -> None:
        """A scripted seat can be given further actions between its turns."""
        if self._actions != self.seat.actions:
            self._actions = dict(self.seat.actions)
            self._tools = {name: self._as_tool(action) for name, action in self._actions.items()}
            self._checks = {name: fleet_tool(tool).check for name, tool in self._tools.items()}

    def _refuse_unless_first(self, name: str, arguments: dict[str, Any]) -> None:
        """A call that `choose` will drop must not be answered as if it counted."""
        assert self._agent
        moves = [self._read_move(call) for call in self._agent.history[-1].tool_calls]
        if moves[0].action != name:
            raise ToolError(ONE_ACTION)
        if any(move.action == name and move.arguments != arguments for move in moves):
            raise ToolError(f"You chose `{name}` in several ways.")

    def _as_tool(self, action: Action) -> Any:
        @with_traits(Traits(is_move=True))
        @wraps(action)
        async def offered(**arguments: Any) -> str:
            if not self._is_done:
                if prompt_version() >= 2:
                    self._refuse_unless_first(action.__name__, arguments)
                return SUBMITTED
            return cell_text(action(self.seat, **arguments)) or "Done."

        signature = inspect.signature(action)
        tool: Any = offered
        tool.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])
        tool.__defaults__ = (signature,)  # A tool is described once for its code and defaults, and all share this code.
        return tool


def _rule_illegal(move: Move, reason: str) -> None:
    move.status = "illegal"
    move.result = reason
