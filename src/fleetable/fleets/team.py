"""What a fleet works with."""

import asyncio
import inspect
import re
import time
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar, get_type_hints

import msgspec

from fleetable.access.identity import Identity
from fleetable.access.policy import load_policy
from fleetable.agent.loop import Agent
from fleetable.agent.settings import AgentSettings
from fleetable.agent.tools.function import fleet_tool
from fleetable.agent.tools.source import ToolSource
from fleetable.agent.transcript import owner
from fleetable.agent.trial import ACCOUNT, FLEET, MAIN, TrialState
from fleetable.core.folder import Folder
from fleetable.core.hashing import digest
from fleetable.core.items import Row
from fleetable.core.messages import Message
from fleetable.core.outcomes import Ended
from fleetable.core.prompts import clip
from fleetable.core.threads import call
from fleetable.core.usage import Spend
from fleetable.fleets.board import Board
from fleetable.fleets.followups import Followup, user_turns
from fleetable.fleets.shared import Shared, recorded_changes
from fleetable.fleets.tasks import Task, TaskGroup
from fleetable.journal.branch import CURRENT, Branch, Cancelled, current
from fleetable.journal.steps import Steps
from fleetable.models.settings import ModelSettings
from fleetable.sandbox.workspace import Workspace

S = TypeVar("S")
T = TypeVar("T")
MAX_AGENTS = 100_000
MAX_DEPTH = 16
CHECK_OUTPUT = 4000


class Team:
    """All that it does is recorded, so a fleet that is otherwise deterministic resumes and replays."""

    def __init__(
        self, trial: TrialState, tasks: TaskGroup, opening: Sequence[Message], followups: Sequence[Followup], epoch: int
    ) -> None:
        self._trial = trial
        self._tasks = tasks
        self._followups = followups
        self._names: set[str] = set()
        self._speaker: Agent | None = None
        self._draft = ""
        self._changes = recorded_changes(trial.log.recorded.values())
        self.opening = opening
        """The item as messages: its chat history, if it has one, and then its input."""
        self.epoch = epoch
        trial.user_said = [message.content for message in opening if message.role == "user"] or [""]

    @property
    def item(self) -> Row:
        return self._trial.item.row

    @property
    def task(self) -> str:
        return self.opening[-1].content

    @property
    def settings(self) -> AgentSettings:
        """The arm's."""
        return self._trial.settings

    @property
    def folder(self) -> Folder:
        """The study's folder, in which the paths in a fleet's settings start."""
        return self._trial.runtime.folder

    def workspace(self, name: str = MAIN) -> Workspace:
        """A sandboxed folder of this trial's, which starts as the arm's `workspace`. The default is the scored one."""
        return self._trial.workspace(name)

    @cached_property
    def board(self) -> Board:
        return Board(self)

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
    ) -> Agent:
        """A new agent, with the arm's settings or its parent's.

        Args:
            system: Replaces the system prompt.
            brief: Follows the system prompt, and is not passed on to children.
            tools: Some of its parent's or the arm's. Like `policy`, it can only narrow them.
            offer: Async functions of the fleet's own, as more tools. They are fleet code, and may use the team.
            tokens: Its share, for itself and its children, within its parent's and the trial's.
            private: Gives it a workspace of its own.
            coordinates: Counts all of its tokens as coordination.
        """
        trial, name = self._trial, self._new_name(name, parent)
        above = parent.settings if parent else trial.settings
        sources = above.tools if tools is None else [ToolSource.choose(entry) for entry in tools]
        if any(source not in above.tools for source in sources):
            raise ValueError(f"the agent `{name}` can't have a tool that its parent or arm doesn't")
        identity = parent.identity if parent else None
        if policy and not parent and above.policy:  # the arm's own policy still binds it
            identity = Identity(name, above.acting_for(), load_policy(above.policy, trial.runtime.folder))
        own = {
            "tools": None if tools is None else sources,
            "policy": policy or ("" if parent else None),
            "system": system,
            "model": model and ModelSettings.model_validate(model),
            "limits": turns and above.limits.model_copy(update={"turns": turns}),
        }
        own = {key: value for key, value in own.items() if value is not None}
        allowance = parent.client.allowance if parent else trial.allowance
        agent = Agent(
            trial,
            name,
            above.model_copy(update=own) if own else above,
            allowance=allowance.scope(tokens, trial.tally.used_earlier(name)),
            workspace=name.replace("/", "+") if private else parent.workspace_name if parent else MAIN,
            tools=[fleet_tool(function) for function in offer],
            parent=identity,
            brief=brief,
            coordinates=coordinates,
        )
        if name == MAIN or len(self._names) == 1:
            self._speaker = agent
        return agent

    async def converse(self, agent: Agent) -> str:
        """Give an agent the item, and then each of the study's follow-ups."""
        agent.will_continue = bool(self._followups)
        ending = await _answer(agent, self.opening)
        if self._followups:
            async for text in user_turns(self._followups, agent):
                self._trial.user_said.append(text)
                ending = await _answer(agent, [text])
        if ending:
            raise ending
        return agent.answer

    def spawn(self, work: Coroutine[Any, Any, T]) -> Task[T]:
        """Start work beside the caller's. What still runs when the fleet returns is cancelled."""
        return self._tasks.spawn(work)

    async def gather(self, works: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
        """Run all at once, and give their results in order. If one fails, the rest are cancelled."""
        return await self._tasks.gather(works)

    async def first(self, tasks: Sequence[Task[T]]) -> Task[T]:
        """Wait for one of these to end. The others run on."""
        return await self._tasks.first(tasks)

    def share(self, name: str, state: S) -> Shared[S]:
        """Make an object, as it stands at the start, into state that concurrent work can change and wait for."""
        return Shared(name, state, self._changes.pop(name, ()))

    async def record(self, function: Callable[..., Any], /, *args: Any, name: str | None = None) -> Any:
        """Call a plain or async function once, however often the trial resumes: a clock, a request, a file's text.

        Its arguments and result must fit JSON. A call that a crash cut short runs again. The journal stores the step
        under `name`, by default the function's own. With a name, the function can be renamed while trials are under way.
        """

        async def effect() -> tuple[msgspec.Raw, float]:
            started = time.monotonic()
            return msgspec.Raw(msgspec.json.encode(await call(function, *args))), time.monotonic() - started

        branch = current()
        name = name or getattr(function, "__name__", "call").strip("_<>")
        result, seconds = await branch.steps.run(f"record:{name}", args, effect, tuple[msgspec.Raw, float])
        branch.clock += seconds
        return msgspec.json.decode(result, type=_result_type(function))

    async def check(self, command: str, *, of: Agent | None = None, text: str = "") -> tuple[bool, str]:
        """Run a command on a throwaway copy of an agent's workspace, or else of the one that trials start from.

        It finds `text` in the file $FLEETABLE_ANSWER. Gives whether it passed, and its output.
        """
        name = f"check-{digest(current().steps.aside().agent)}"

        async def check(command: str, text: str) -> tuple[bool, str]:
            workspace = of.workspace if of else self._trial.workspace(f"{name}-start")
            async with workspace.throwaway(name, text) as (copy, export):
                finished = await copy.shell(f"{export}\n{command}")
            return not finished.status, clip(f"{finished.text.strip()}\n{finished.killed}".strip(), CHECK_OUTPUT)

        return await self.record(check, command, text, name="check")

    async def adopt(self, agent: Agent) -> None:
        """Make this agent's workspace the one that is scored."""
        await self.record(self._trial.choose_workspace, agent.workspace_name, name="choose_workspace")

    def draft(self, answer: str) -> None:
        """What stands as the answer if the fleet raises `Ended`. Until then, that is its first agent's latest reply."""
        self._draft = answer
        self._speaker = None

    @property
    def answer_so_far(self) -> str:
        """The latest draft, or else the latest reply of the agent that speaks for the fleet."""
        return self._speaker.answer if self._speaker else self._draft

    def spend_of(self, agent: Agent) -> Spend:
        """What an agent that has finished cost, with the calls that auto mode's classifier made for it."""
        by_agent = self._trial.tally.spend_by_agent
        names = [name for name in by_agent if owner(name) == agent.name] if agent.settings.auto else [agent.name]
        spend = Spend()
        for name in names:
            spend.add(by_agent[name].usage, by_agent[name].usd)
        return spend

    async def spent(self) -> int:
        """The tokens that the whole trial has used so far."""
        return await current().steps.keep("spent", None, self._trial.tally.tokens)

    def account(self, name: str, value: float | Sequence[tuple[float, float]] | None) -> None:
        """Set a figure of this trial's, for `compare`, `export` and the report. A curve is named `y/x`."""
        self._trial.accounts[ACCOUNT + name] = value

    def flag(self, name: str) -> None:
        """Count a reason to doubt this trial. `compare` warns of it."""
        self._trial.tally.counts[f"flag:{name}"] += 1

    def _new_name(self, name: str, parent: Agent | None) -> str:
        if not re.fullmatch(r"\w[\w.-]{0,63}", name):
            raise ValueError(f"an agent's name takes up to 64 letters, digits, dots and dashes, not `{name}`")
        name = f"{parent.name}/{name}" if parent else name
        if name in self._names or name == FLEET:
            raise ValueError(f"this trial already has an agent named `{name}`")
        if len(self._names) >= MAX_AGENTS or name.count("/") >= MAX_DEPTH:
            raise ValueError(f"a trial has at most {MAX_AGENTS:,} agents, nested {MAX_DEPTH} deep")
        self._names.add(name)
        return name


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


async def _answer(agent: Agent, messages: Sequence[str | Message]) -> Ended | None:
    """A user can reply to an answer that was cut off or refused."""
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
