"""What tools, the gate and its guard may know of the agent that makes a call."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from fleetable.access.identity import Identity
from fleetable.access.settings import Auto, Elevation
from fleetable.agent.conversation import Conversation
from fleetable.agent.episodes import Episodes
from fleetable.agent.limits import Limits
from fleetable.agent.rebuild import Rebuild
from fleetable.core.folder import Folder
from fleetable.core.items import Item
from fleetable.journal.steps import TrialLog
from fleetable.knowledge.settings import KnowledgeSettings
from fleetable.runtime.client import ModelClient
from fleetable.runtime.runtime import Runtime
from fleetable.runtime.tally import Tally
from fleetable.sandbox.settings import SandboxSettings
from fleetable.sandbox.workspace import Workspace


class Caller:
    """The base class of `Agent`. By it, a tool's parameter of that type is known without importing the loop."""


class ToolSettings(Protocol):
    """The part of an agent's settings that bears on its tools."""

    corpus: str
    skills: str
    knowledge: KnowledgeSettings | None
    sandbox: SandboxSettings
    policy: str
    elevation: Elevation | None
    auto: Auto | None

    @property
    def limits(self) -> Limits: ...

    @property
    def asks_people(self) -> bool: ...

    @property
    def elevation_seconds(self) -> float: ...


class TrialView(Protocol):
    """The part of a trial's state that bears on its tools."""

    runtime: Runtime
    log: TrialLog
    tally: Tally
    item: Item
    arm: str
    epoch: int
    episodes: Episodes
    user_said: list[str]
    rebuild: Rebuild | None

    @property
    def home(self) -> Path: ...

    def workspace(self, name: str) -> Workspace: ...

    def flag(self, name: str) -> None: ...

    def note_host_effect(self, *, was_replayed: bool) -> None: ...

    def note_memory_lost(self) -> None: ...


@dataclass(slots=True)
class ToolContext:
    """A built-in tool's parameter of this type is hidden from the model, and filled in by the gate."""

    identity: Identity
    settings: ToolSettings
    trial: TrialView
    conversation: Conversation
    client: ModelClient
    workspace_name: str
    episode_name: str
    """The agents of a trial that have the same name here share their environment's instance."""
    caller: Callable[[], Caller | None]
    """This gives the agent itself, for a user's or a fleet's function that asks for a `fleetable.Agent`.

    It is a weak reference, or each finished trial would stay in memory until the garbage collector found it.
    """
    called_by_code: bool = False
    """Whether the present call comes from a harness or a fleet's code, and not from the model."""

    @property
    def name(self) -> str:
        return self.identity.agent

    @property
    def runtime(self) -> Runtime:
        return self.trial.runtime

    @property
    def folder(self) -> Folder:
        return self.trial.runtime.folder

    @property
    def workspace(self) -> Workspace:
        return self.trial.workspace(self.workspace_name)
