"""What a fleet works with. The built-in fleets get nothing that a user's own fleet doesn't."""

import asyncio
import inspect
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Hashable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar, get_type_hints

import msgspec

from fleetable.agent.inbox import Inbox
from fleetable.agent.loop import Agent
from fleetable.agent.rebuild import FleetRerun
from fleetable.agent.settings import AgentSettings
from fleetable.agent.tools.function import fleet_tool
from fleetable.agent.tools.source import ToolSource
from fleetable.agent.transcript import owner
from fleetable.agent.trial import ACCOUNT, FLEET, GATEWAY, MAIN, TrialState
from fleetable.core.folder import Folder
from fleetable.core.hashing import digest
from fleetable.core.items import Row
from fleetable.core.messages import Message, images_in
from fleetable.core.outcomes import Ended
from fleetable.core.prompts import clip
from fleetable.core.threads import call
from fleetable.core.usage import Spend
from fleetable.fleets.board import Board, Posts
from fleetable.fleets.followups import Followup, user_turns
from fleetable.fleets.imported import Result, record_result
from fleetable.fleets.members import derive_settings, identity_above, split_tools, take_name
from fleetable.fleets.program import Program, check_gateway
from fleetable.fleets.repository import TrialRepository
from fleetable.fleets.shared import Shared, recorded_changes
from fleetable.fleets.tasks import Task, TaskGroup
from fleetable.journal.branch import Branch, current
from fleetable.journal.cancellation import CURRENT, Cancelled
from fleetable.journal.steps import Steps
from fleetable.models.settings import ModelSettings
from fleetable.sandbox.workspace import Workspace

if TYPE_CHECKING:
    from fleetable.gateway.in_process import Connection

S = TypeVar("S")
T = TypeVar("T")
CHECK_OUTPUT = 4000
_AGENT_STEPS = ("model", "tool", "compaction", "change")
"""Readers of the journal decode steps whose kind starts with one of these."""


class Team:
    """A fleet's access to its trial. All that it does is recorded, so an otherwise deterministic fleet resumes."""

    def __init__(
        self, trial: TrialState, tasks: TaskGroup, opening: Sequence[Message], followups: Sequence[Followup], epoch: int
    ) -> None:
        self.opening = opening
        """The item as messages: its chat history, if it has one, and then its input."""
        self.epoch = epoch
        """Which repeat of the item this trial is, counted from 0."""
        self._trial = trial
        self._tasks = tasks
        self._followups = followups
        self._names: set[str] = set()
        self._gateway_names: set[str] = set()
        self._speaker: Agent | None = None
        self._draft = ""
        self._changes = recorded_changes(trial.log.recorded.values())
        trial.images = images_in(opening)
        trial.user_said = [message.content for message in opening if message.role == "user"] or [""]

    # The trial's inputs

    @property
    def item(self) -> Row:
        """The item's columns, by name."""
        return self._trial.item.row

    @property
    def item_id(self) -> str:
        """The item's id."""
        return self._trial.item.id

    @property
    def task(self) -> str:
        """The item's input, which is the last of the opening messages.

        A marker stands for each image, and an agent that is sent the marker is shown the image.
        """
        return self.opening[-1].marked_text()

    @property
    def settings(self) -> AgentSettings:
        """The settings of this trial's arm."""
        return self._trial.settings

    @property
    def environment_tools(self) -> list[str]:
        """The names of the tools of the study's environment, if it has one."""
        return list(self._trial.environment.only) if self._trial.environment else []

    @property
    def folder(self) -> Folder:
        """The study's folder, in which the paths in a fleet's settings start."""
        return self._trial.runtime.folder

    async def cached(self, key: Hashable, make: Callable[[], Awaitable[T]]) -> T:
        """Make something once for all the trials of a run, such as an index of a frozen file. It is not recorded."""
        return await self._trial.runtime.shared(key, make)

    # Agents

    def agent(
        self,
        name: str = MAIN,
        *,
        parent: Agent | None = None,
        system: str | None = None,
        brief: str = "",
        model: ModelSettings | Mapping[str, Any] | str | None = None,
        tools: Sequence[str] | None = None,
        offer: Iterable[Callable[..., Any]] = (),
        policy: str | None = None,
        tokens: int | None = None,
        turns: int | None = None,
        private: bool = False,
        coordinates: bool = False,
        steerable: bool = False,
        share_environment: bool = False,
    ) -> Agent:
        """Make a new agent, with the arm's settings or its parent's.

        Args:
            system: This replaces the system prompt.
            brief: This follows the system prompt, and is not passed on to children.
            tools: These are some of its parent's or the arm's tools. Like `policy`, they can only narrow its rights.
            offer: These async functions are further tools. They are fleet code, and may use the team.
            tokens: This is its share, for itself and its children, within its parent's and the trial's.
            private: It gets a workspace of its own, and an instance of the environment.
            coordinates: All of its tokens count as coordination.
            share_environment: Though private, it acts on its parent's or the trial's instance of the environment.
            steerable: It hears what a person sends with `fleetable tell`.
        """
        trial = self._trial
        name = take_name(self._names, name, parent)
        environment, tools = split_tools(parent.environment if parent else trial.environment, tools)
        settings = derive_settings(
            name,
            parent.settings if parent else trial.settings,
            is_child=parent is not None,
            system=system,
            model=model,
            tools=tools,
            policy=policy,
            turns=turns,
        )
        allowance = parent.client.allowance if parent else trial.allowance
        shared_workspace = parent.workspace_name if parent else MAIN
        shared_episode = parent.episode_name if parent else MAIN
        agent = Agent(
            trial,
            name,
            settings,
            allowance=allowance.scope(tokens, trial.tally.used_earlier(name)),
            workspace=name.replace("/", "+") if private else shared_workspace,
            environment=environment,
            episode=name if private and not share_environment else shared_episode,
            tools=[fleet_tool(function) for function in offer],
            parent=identity_above(trial, name, parent, policy),
            brief=brief,
            coordinates=coordinates,
        )
        if steerable:
            agent.inbox = Inbox(trial, name)
        if name == MAIN or len(self._names) == 1:
            self._speaker = agent
        return agent

    def default_tools(self, names: Iterable[str]) -> None:
        """Give these tools to the agents that are made from now on, if the arm lists none."""
        if not self.settings.tools:
            self._trial.settings = self.settings.model_copy(update={"tools": list(map(ToolSource.choose, names))})

    def token_share(self, part: float) -> int | None:
        """Return this part of `limits.trial_tokens`, for an agent's `tokens`. It is None if there is no limit."""
        limit = self.settings.limits.trial_tokens
        return max(1, int(limit * part)) if limit else None

    async def converse(self, agent: Agent) -> str:
        """Give an agent the item, and then each of the study's follow-ups."""
        agent.will_continue = bool(self._followups)
        ending = await _answer(agent, await self._opening_for(agent))
        if self._followups:
            async for text in user_turns(self._followups, agent):
                self._trial.user_said.append(text)
                ending = await _answer(agent, [text])
        if ending:
            raise ending
        return agent.answer

    async def _opening_for(self, agent: Agent) -> Sequence[Message]:
        """An agent with an instance of its own hears what that one said."""
        if not agent.environment or agent.episode_name == MAIN:
            return self.opening
        shared = await agent.environment.episode(self._trial, MAIN).open()
        own = await agent.environment.episode(self._trial, agent.episode_name).open()
        if own.opening == shared.opening:
            return self.opening
        return [*self.opening[:-1], Message("user", self.task.replace(shared.opening, own.opening, 1))]

    async def run_program(
        self, program: Program, agent: Agent | None = None, mail: Callable[[Agent], Awaitable[str]] | None = None
    ) -> str:
        """Give the item to an outside agent, whose model calls pass through the gateway, and return its answer.

        Args:
            agent: The program works in this agent's place: in its workspace, within its share, and with its tools
                over MCP. Without one, it is the trial's only agent.
            mail: What this returns is added to each result of those tools.
        """
        from fleetable.fleets import outside  # It loads the gateway's server, which few fleets need.

        program.check_can_run(self.folder, agent.settings if agent else self.settings)
        if agent:
            agent.answer = (await outside.run_as(program, agent, self.opening, mail)).answer_or_raise()
            return agent.answer
        result = await outside.run_alone(program, self._trial, self.opening)
        self.draft(result.answer)
        return result.answer_or_raise()

    @asynccontextmanager
    async def gateway(self) -> AsyncIterator["Connection"]:
        """Serve the arm's model to any SDK in this process, with the trial's journal, limits and context policy.

        A limit or a failure ends the block with `Ended`, and the model's last reply is then the draft of the answer.
        """
        from fleetable.gateway.in_process import InProcessGateway  # It loads a server, which few fleets need.

        check_gateway(self.settings)
        gateway, branch = InProcessGateway(self._trial, self._gateway_names), current()
        try:
            async with gateway.serving() as connection:
                yield connection
        except Ended:
            self.draft(gateway.answer or self.answer_so_far)
            raise
        finally:
            branch.clock += gateway.model_seconds

    # Concurrency

    def spawn(self, work: Coroutine[Any, Any, T]) -> Task[T]:
        """Start work beside the caller's. What still runs when the fleet returns is cancelled."""
        return self._tasks.spawn(work)

    async def gather(self, works: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
        """Run all at once, and return their results in order. If one fails, the rest are cancelled."""
        return await self._tasks.gather(works)

    async def first(self, tasks: Sequence[Task[T]]) -> Task[T]:
        """Wait for one of these to end. The others run on."""
        return await self._tasks.first(tasks)

    @property
    def clock(self) -> float:
        """The seconds of model and tool time on the longest path to the calling code. A replay gets the same."""
        return current().clock

    # Shared state and other effects

    @cached_property
    def board(self) -> Board:
        """The agents' shared board, with `post`, `news`, `search`, `entry`, `send`, `receive`, `store` and `load`."""
        return Board(self.share("board", Posts()))

    def share(self, name: str, state: S) -> Shared[S]:
        """Make an object, as it stands at the start, into state that concurrent work can change and wait for."""
        return Shared(name, state, self._changes.pop(name, ()))

    async def record(
        self, function: Callable[..., Any], /, *args: Any, name: str | None = None, rerun: bool = True
    ) -> Any:
        """Call a plain or async function once, however often the trial resumes: a clock, a request, a file's text.

        Its arguments and result must fit JSON. A call that a crash cut short runs again. The journal stores the step
        under `name`, by default the function's own. With a name, the function can be renamed later.
        A fork of a trial that has files calls it again to bring those back, unless `rerun` is off.
        """

        async def effect() -> tuple[msgspec.Raw, float]:
            started = time.monotonic()
            return msgspec.Raw(msgspec.json.encode(await call(function, *args))), time.monotonic() - started

        branch = current()
        name = name or getattr(function, "__name__", "call").strip("_<>")
        if rerun and (rebuild := self._trial.rebuild):
            step = branch.steps.next_recorded
            if step and step.state == "done":
                rebuild.reruns.append(FleetRerun(step, effect))
        result, seconds = await branch.steps.run(f"record:{name}", args, effect, tuple[msgspec.Raw, float])
        branch.clock += seconds
        return msgspec.json.decode(result, type=_result_type(function))

    # Files

    def workspace(self, name: str = MAIN) -> Workspace:
        """Return a sandboxed folder that starts as the arm's `workspace`. Use it within `record`."""
        return self._trial.workspace(name)

    @asynccontextmanager
    async def empty_sandbox(self) -> AsyncIterator[Workspace]:
        """Open a sandbox with no files and no network, which is removed afterwards. Nothing in it is scored."""
        trial, folder = self._trial, self.folder
        settings = trial.settings.sandbox.model_copy(update={"setup": "", "network": False, "snapshots": False})
        home = folder.state / "scratch" / digest(trial.log.trial, current().steps.aside().agent)
        workspace = Workspace(settings, folder, home, trial.item.row, "")
        try:
            await workspace.prepare()
            yield workspace
        finally:
            await workspace.discard()

    async def repository(self, source: str = "", commit: str = "") -> TrialRepository:
        """Make the trial's one git repository, from a commit of `source` or else from the arm's `workspace`."""
        repository = TrialRepository(self._trial)

        async def begin() -> tuple[str, list[str]]:
            return await repository.fill(source, commit)

        repository.start, repository.files = await self.record(begin, name="begin")
        return repository

    async def check(self, command: str, *, of: Agent | None = None, text: str = "") -> tuple[bool, str]:
        """Run a command on a throwaway copy of an agent's workspace, or else of the one that trials start from.

        The command finds `text` in the file $FLEETABLE_ANSWER. This returns whether it passed, and its output.
        """
        name = f"check-{digest(current().steps.aside().agent)}"

        async def check(command: str, text: str) -> tuple[bool, str]:
            workspace = of.workspace if of else self.workspace(f"{name}-start")
            async with workspace.throwaway(name, text) as (copy, export):
                finished = await copy.shell(f"{export}\n{command}")
            return not finished.status, clip(f"{finished.text.strip()}\n{finished.killed}".strip(), CHECK_OUTPUT)

        return await self.record(check, command, text, name="check", rerun=False)

    async def adopt(self, agent: Agent) -> None:
        """Make this agent's workspace, and its instance of the environment, the ones that are scored."""
        self._trial.scored_episode = agent.episode_name
        await self.record(self._trial.choose_workspace, agent.workspace_name, name="choose_workspace")

    # Results and accounts

    def draft(self, answer: str) -> None:
        """Set the answer that stands if the fleet raises `Ended`."""
        self._draft = answer
        self._speaker = None

    @property
    def answer_so_far(self) -> str:
        """The latest draft, or until there is one, the latest reply of the main or the first agent."""
        return self._speaker.answer if self._speaker else self._draft

    async def keep(self, kind: str, value: object) -> None:
        """Store a value that fits JSON as a step of this kind, for scorers and other readers of the journal."""
        if kind.startswith(_AGENT_STEPS):
            raise ValueError(f"the journal has its own use for steps of the kind `{kind}`, so choose another")
        await current().steps.keep(kind, None, value)

    async def import_result(self, source: str, result: Result) -> None:
        """Store a result that was made elsewhere as this trial's conversation, cost and scores."""
        await record_result(self._trial, source, result, self.opening)

    async def spent(self) -> int:
        """Return the tokens that the whole trial has used so far."""
        return await current().steps.keep("spent", None, self._trial.tally.tokens)

    def spend_of(self, agent: Agent) -> Spend:
        """Return what an agent that has finished cost, with the calls that auto mode's classifier made for it."""
        by_agent = self._trial.tally.spend_by_agent
        names = [name for name in by_agent if owner(name) == agent.name] if agent.settings.auto else [agent.name]
        spend = Spend()
        for name in names:
            spend.add(by_agent[name].usage, by_agent[name].usd)
        return spend

    def account(self, name: str, value: float | Sequence[tuple[float, float]] | None) -> None:
        """Set a figure of this trial's, for `compare`, `export` and the report. A curve is named `y/x`."""
        self._trial.accounts[ACCOUNT + name] = value

    def flag(self, name: str) -> None:
        """Count a reason to doubt this trial. `compare` warns of it."""
        self._trial.flag(name)


async def run_fleet(
    fleet: Callable[[Team], Coroutine[Any, Any, T]],
    trial: TrialState,
    opening: Sequence[Message] = (),
    followups: Sequence[Followup] = (),
    epoch: int = 0,
) -> T:
    """Give a fleet its team, and run it to its end. However it ends, `trial` has its answer so far and its seconds."""
    tasks = TaskGroup(trial.log)
    team = Team(trial, tasks, opening, followups, epoch)
    at_once = False
    CURRENT.set(None)  # A fleet that another fleet's tool starts is no branch of that fleet.
    with Branch(Steps(trial.log, FLEET)).entered() as root:
        try:
            return await fleet(team)
        except Cancelled:
            raise RuntimeError("the fleet awaited a task that was cancelled") from None
        except asyncio.CancelledError:
            at_once = True
            raise
        finally:
            trial.seconds = root.clock
            await tasks.close(root, at_once=at_once)
            trial.answer_so_far = team.answer_so_far
            if any(agent.startswith(GATEWAY) for agent, _ in trial.log.recorded):  # It asked other things this time.
                trial.flag("restarted")
            await trial.end_background()  # Nothing may change the files while they are scored.


async def _answer(agent: Agent, messages: Sequence[str | Message]) -> Ended | None:
    """Return how the agent ended early, if a user could still reply: its answer was cut off, or it refused."""
    try:
        await agent.ask(*messages)
    except Ended as end:
        if end.outcome not in ("truncated", "refused"):
            raise
        return end
    return None


def _result_type(function: Callable[..., Any]) -> Any:
    plain = getattr(function, "__func__", function)
    if not inspect.isfunction(plain):
        return Any
    return get_type_hints(plain).get("return", Any)
