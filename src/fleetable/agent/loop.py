"""The agent loop."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from msgspec import json
from msgspec.structs import replace

from fleetable.access.identity import Identity
from fleetable.access.policy import load_policy
from fleetable.agent.settings import AgentSettings
from fleetable.agent.tools.gate import Gate
from fleetable.agent.tools.tool import Tool
from fleetable.agent.trial import MAIN, TrialState
from fleetable.core.errors import InputError
from fleetable.core.items import Row
from fleetable.core.messages import Message, ToolCall
from fleetable.core.outcomes import LOST, Ended
from fleetable.core.prompts import prompt
from fleetable.journal.allowance import Allowance
from fleetable.journal.branch import Branch, current
from fleetable.journal.steps import Steps
from fleetable.models.calls import Reply
from fleetable.runtime.client import ModelClient
from fleetable.sandbox.workspace import Workspace

_OUTCOMES = {"length": "truncated", "refusal": "refused", "allowance": "token_limit"}
_WRAP_UP_CALLS = 2.5
"""An agent is told to finish when its tokens would pay for fewer calls than this."""


class Agent:
    """One conversation with a model that can use tools."""

    def __init__(
        self,
        trial: TrialState,
        name: str,
        settings: AgentSettings,
        *,
        allowance: Allowance | None = None,
        workspace: str = MAIN,
        tools: Sequence[Tool] = (),
        parent: Identity | None = None,
        brief: str = "",
    ) -> None:
        if settings.model is None:
            raise InputError("An agent needs a model. Add `model:` to the study.")
        limits = settings.limits
        self.name, self.settings, self.trial = name, settings, trial
        policy = load_policy(settings.policy, trial.runtime.folder) if settings.policy else None
        self.identity = Identity(name, settings.acting_for(), policy, parent)
        self.steps = Steps(trial.log, name)
        allowance = allowance or trial.allowance
        self.line = ModelClient(
            trial.runtime, self.steps, settings.model, trial.tally, limits.retries, allowance, limits.trial_seconds
        )
        self.history: list[Message] = []
        self.answer = ""
        """The text of the latest reply, which stands as the answer if a limit ends the work."""
        self.clock = 0.0
        """Seconds of model and tool time on the longest path to here. Queues, retries and downtime don't count."""
        self.will_continue = False
        self.coordinates = False
        self.tokens_left: int | None = None
        """Of its share, after its latest turn."""
        self.turn_step = 0
        """The number of its latest turn's step."""
        self.after_turn: list[Callable[[Agent], Awaitable[None]]] = list(trial.after_turn)
        """Fleet code that runs between a turn's tool results and the next turn. It may call `hear`, or raise `Ended`."""
        self.workspace_name = workspace
        self._gate = Gate(self, tools)
        self._view = settings.context.start(self)
        self._turns = 0
        self._warned = False
        folder = trial.runtime.folder
        if system := "\n\n".join(filter(None, (settings.system_text(folder), settings.skills_text(folder), brief))):
            self.hear(Message("system", system))

    @property
    def item(self) -> Row:
        return self.trial.item.row

    @property
    def workspace(self) -> Workspace:
        return self.trial.workspace(self.workspace_name)

    def hear(self, message: str | Message) -> None:
        """Add a message to the conversation, for the next turn to read."""
        message = Message("user", message) if isinstance(message, str) else message
        self.history.append(message)
        self.steps.say(message)

    async def ask(self, *messages: str | Message, schema: dict[str, Any] | None = None) -> str:
        """Work until a reply has no tool call, and return its text. Raises `Ended` at a limit or a failure.

        An agent with no tools can be held to a JSON `schema`.
        """
        for message in messages:
            self.hear(message)
        with self._on_the_clock():
            return await self._work(schema)

    async def use(self, tool: str, arguments: dict[str, Any]) -> Message:
        """Call a tool through the gate, as if the model had asked for it, and give the result."""
        call = ToolCall(f"call_{len(self.history)}", tool, json.encode(arguments).decode())
        with self._on_the_clock():
            await self._gate.open()
            self.hear(Message("assistant", tool_calls=(call,)))
            await self._gate.pass_all([call])
        return next(message for message in reversed(self.history) if message.role == "tool")

    @contextmanager
    def _on_the_clock(self) -> Iterator[None]:
        branch = current()
        self.clock = max(self.clock, branch.clock)
        try:
            yield
        finally:
            branch.clock = max(branch.clock, self.clock)

    async def _work(self, schema: dict[str, Any] | None) -> str:
        await self._gate.open()
        while True:
            reply = await self._take_turn(schema)
            self.answer = reply.message.content
            if reply.stop != "end":  # a call that was cut off is never run
                self.history.append(replace(reply.message, tool_calls=(), native=None))
                raise Ended(_OUTCOMES[reply.stop])
            self.history.append(reply.message)
            if not reply.message.tool_calls:
                return self.answer
            await self._gate.pass_all(reply.message.tool_calls)
            if self._gate.ends_work(reply.message.tool_calls):
                return self.answer
            self._warn_if_short(reply)
            if self.after_turn:
                with Branch(self.steps.branch(), self.clock).entered():
                    for hook in self.after_turn:
                        await hook(self)

    def spend_time(self, seconds: float) -> None:
        self.clock += seconds
        if (limit := self.settings.limits.trial_seconds) and self.clock > limit:
            raise Ended("time_limit", f"the work took more than {limit:g} s")

    async def _take_turn(self, schema: dict[str, Any] | None) -> Reply:
        if self._turns >= self.settings.limits.turns:
            raise Ended("turn_limit", f"no answer after {self._turns} turns")
        self._turns += 1
        tools = self._gate.specs
        while True:
            try:
                messages = await self._view.prompt(self.history)
                continues = self.will_continue or bool(tools)
                reply = await self.line.call(messages, tools, continues=continues, schema=schema)
            except Ended as end:
                if end.outcome == "context_overflow" and await self._view.tighten(self.history):
                    continue
                if end.outcome in LOST:
                    self._gate.count_turn(None)
                raise
            self._gate.count_turn(reply)
            self.tokens_left, self.turn_step = reply.tokens_left, self.steps.last
            self.spend_time(reply.seconds)
            return reply

    def _warn_if_short(self, reply: Reply) -> None:
        if reply.tokens_left is not None and not self._warned:
            news = sum(message.tokens() for message in self.history[-len(reply.message.tool_calls) :])
            if reply.tokens_left < _WRAP_UP_CALLS * (reply.tokens + news):
                self._warned = True
                self.hear(prompt("agent/wrap_up"))
