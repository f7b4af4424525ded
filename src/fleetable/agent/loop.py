"""The agent loop: ask the context policy for the prompt, call the model, pass its calls through the gate, repeat."""

import weakref
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from msgspec import json
from msgspec.structs import replace

from fleetable.access.identity import Identity
from fleetable.access.policy import load_policy
from fleetable.agent.conversation import Conversation
from fleetable.agent.environments.settings import EnvironmentSettings
from fleetable.agent.inbox import Inbox
from fleetable.agent.settings import AgentSettings
from fleetable.agent.tools.context import Caller, ToolContext
from fleetable.agent.tools.gate import Gate
from fleetable.agent.tools.tool import Tool
from fleetable.agent.trial import MAIN, TrialState
from fleetable.core.errors import InputError
from fleetable.core.items import Row
from fleetable.core.messages import Message, ToolCall, illustrated
from fleetable.core.outcomes import LOST, Ended
from fleetable.core.prompts import prompt
from fleetable.journal.allowance import Allowance
from fleetable.journal.branch import Branch, current
from fleetable.journal.steps import Steps
from fleetable.models.calls import Reply
from fleetable.runtime.client import ModelClient
from fleetable.sandbox.workspace import Workspace

_WRAP_UP_CALLS = 2.5
"""An agent is told to finish when its tokens would pay for fewer calls than this."""


class Agent(Caller):
    """One conversation with a model that can use tools. `Team.agent` makes one."""

    def __init__(
        self,
        trial: TrialState,
        name: str,
        settings: AgentSettings,
        *,
        allowance: Allowance | None = None,
        workspace: str = MAIN,
        environment: EnvironmentSettings | None = None,
        episode: str = MAIN,
        tools: Sequence[Tool] = (),
        parent: Identity | None = None,
        brief: str = "",
        coordinates: bool = False,
    ) -> None:
        if settings.model is None:
            raise InputError("An agent needs a model. Add `model:` to the study.")
        self.name = name
        """Its name, which no other agent of the trial has."""
        self.settings = settings
        """Its arm's settings, with what the fleet changed for it."""
        self.trial = trial
        self.workspace_name = workspace
        self.environment = environment
        """The trial's environment, narrowed to this agent's tools of it."""
        self.episode_name = episode
        self.answer = ""
        """The text of the latest reply, which stands as the answer if a limit ends the work."""
        self.will_continue = False
        """Whether a user's turn follows its answer, so that the prompt is worth caching."""
        self.tokens_left: int | None = None
        """What is left of its share of tokens after its latest turn."""
        self.turn_step = 0
        """The number of its latest turn's step."""
        self.after_turn: list[Callable[[Agent], Awaitable[None]]] = list(trial.after_turn)
        """Fleet code that runs between a turn's tool results and the next turn. It may call `hear`, or raise `Ended`."""
        self.inbox: Inbox | None = None
        """With an inbox, it hears before each turn what a person has sent to the running job."""
        self._turns = 0
        self._told_to_wrap_up = False

        folder, limits, steps = trial.runtime.folder, settings.limits, Steps(trial.log, name)
        policy = load_policy(settings.policy, folder) if settings.policy else None
        allowance = allowance or trial.allowance
        self.identity = Identity(name, settings.acting_for(), policy, parent)
        self.conversation = Conversation(steps, limits.trial_seconds)
        self.history = self.conversation.history
        """Its messages so far."""
        self.client = ModelClient(
            trial.runtime, steps, settings.model, trial.tally, limits.retries, allowance, limits.trial_seconds
        )
        self.client.own_tools = not any(source.differs_by_item for source in settings.tools)
        context = ToolContext(
            self.identity, settings, trial, self.conversation, self.client, workspace, episode, weakref.ref(self)
        )
        sources = [*settings.tools, environment] if environment else settings.tools
        self.gate = Gate(context, sources, tools, coordinates=coordinates)
        self._view = settings.context.start(self.conversation, self.client)
        if system := "\n\n".join(filter(None, (settings.system_text(folder), settings.skills_text(folder), brief))):
            self.hear(Message("system", system))

    @property
    def item(self) -> Row:
        """The columns of the trial's item, by name."""
        return self.trial.item.row

    @property
    def workspace(self) -> Workspace:
        """Its sandboxed folder. After `await workspace.prepare()`, the files are in `workspace.path`."""
        return self.trial.workspace(self.workspace_name)

    def hear(self, message: str | Message) -> None:
        """Add a message to the conversation, for the next turn to read."""
        self.conversation.hear(self._illustrated(Message("user", message) if isinstance(message, str) else message))

    async def ask(self, *messages: str | Message, schema: dict[str, Any] | None = None) -> str:
        """Work until a reply has no tool call, and return its text. Raises `Ended` at a limit or a failure.

        An agent with no tools can be held to a JSON `schema`.
        """
        for message in messages:
            self.hear(message)
        with self._on_the_clock():
            await self.gate.tools.open()
            try:
                return await self._work(schema)
            finally:
                await self.trial.log.committed()

    async def _work(self, schema: dict[str, Any] | None) -> str:
        """Each result commits together with the start of the next call, which waits for that commit."""
        while True:
            reply = await self._take_turn(schema)
            self.answer = reply.message.content
            if ending := reply.ending:  # A call that was cut off is never run.
                self.history.append(replace(reply.message, tool_calls=(), native=None))
                raise ending
            self.history.append(reply.message)
            calls = reply.message.tool_calls
            if not calls:
                return self.answer
            await self.gate.pass_all(calls, wait_for_commit=False)
            if self.gate.episode_ended or self.gate.tools.end_the_work(calls):
                return self.answer
            self._warn_if_short_of_tokens(reply)
            if self.after_turn:
                await self._run_hooks()

    async def use(self, tool: str, arguments: dict[str, Any]) -> Message:
        """Call a tool through the gate, as if the model had asked for it, and return the result."""
        call = ToolCall(f"call_{len(self.history)}", tool, json.encode(arguments).decode())
        with self._on_the_clock():
            await self.gate.tools.open()
            self.hear(Message("assistant", tool_calls=(call,)))
            await self.gate.pass_all([call], by_code=True)
        return next(message for message in reversed(self.history) if message.role == "tool")

    async def episode_is_over(self) -> bool:
        """Say whether its environment has ended the episode, in a call of its own or of another agent."""
        if not self.environment:
            return False
        episode = self.environment.episode(self.trial, self.episode_name)
        return await current().steps.keep("episode_over", None, episode.has_ended)

    async def complete(
        self, messages: Sequence[Message], *, schema: dict[str, Any] | None = None, max_tokens: int | None = None
    ) -> Reply:
        """Make one model call on these messages alone, with no tools. The history is neither read nor changed."""
        messages = list(map(self._illustrated, messages))
        for message in messages:
            self.conversation.steps.say(message)
        limit = min(filter(None, (max_tokens, self.client.model.output_limit)), default=None)
        with self._on_the_clock():
            reply = await self.client.call(messages, schema=schema, max_tokens=limit)
            self.conversation.spend_time(reply.seconds)
        return reply

    def _illustrated(self, message: Message) -> Message:
        """A fleet may build a prompt from the task's text, in which a marker stands for each of the item's images."""
        images = self.trial.images
        return illustrated(message, images) if images and message.role == "user" else message

    async def _take_turn(self, schema: dict[str, Any] | None) -> Reply:
        if self._turns >= self.settings.limits.turns:
            raise Ended("turn_limit", f"no answer after {self._turns} turns")
        self._turns += 1
        if self.inbox and (told := await self.inbox.take(self.conversation.steps)):
            self.hear(told)
        tools = self.gate.tools.specs
        continues = self.will_continue or bool(tools)
        while True:
            try:
                messages = await self._view.prompt(self.history)
                reply = await self.client.call(
                    messages, tools, continues=continues, schema=schema, wait_for_commit=False
                )
            except Ended as end:
                if end.outcome == "context_overflow" and await self._view.tighten(self.history):
                    continue
                if end.outcome in LOST:
                    self.gate.count_lost_turn()
                raise
            self.gate.count_turn(reply)
            self.tokens_left = reply.tokens_left
            self.turn_step = self.conversation.steps.last
            self.conversation.spend_time(reply.seconds)
            return reply

    def _warn_if_short_of_tokens(self, reply: Reply) -> None:
        if reply.tokens_left is None or self._told_to_wrap_up:
            return
        results = self.history[-len(reply.message.tool_calls) :]
        next_call = reply.tokens + sum(result.tokens() for result in results)
        if reply.tokens_left < _WRAP_UP_CALLS * next_call:
            self._told_to_wrap_up = True
            self.hear(prompt("agent/wrap_up"))

    async def _run_hooks(self) -> None:
        await self.trial.log.committed()
        with Branch(self.conversation.steps.branch(), self.conversation.clock).entered():
            for hook in self.after_turn:
                await hook(self)

    @contextmanager
    def _on_the_clock(self) -> Iterator[None]:
        """The agent starts no earlier than the fleet code that calls it, which goes on no earlier than the agent ends."""
        branch, conversation = current(), self.conversation
        conversation.clock = max(conversation.clock, branch.clock)
        try:
            yield
        finally:
            branch.clock = max(branch.clock, conversation.clock)
