"""What the agents of one trial share."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from fleetable.agent.environments.settings import EnvironmentSettings
from fleetable.agent.episodes import Episodes
from fleetable.agent.rebuild import Rebuild
from fleetable.agent.settings import AgentSettings
from fleetable.agent.tools.tool import ToolResult
from fleetable.core.files import write_whole
from fleetable.core.images import Image
from fleetable.core.items import Item
from fleetable.journal.allowance import Allowance
from fleetable.journal.steps import TrialLog
from fleetable.runtime.runtime import Runtime
from fleetable.runtime.tally import Tally
from fleetable.sandbox.snapshots import Snapshot
from fleetable.sandbox.workspace import Workspace

MAIN = "main"
"""This is the name of a trial's first agent, and of the workspace that is scored."""

FLEET = "fleet"
"""This starts the name of the steps that a fleet's own code takes."""
GATEWAY = "gateway-"
"""This starts the name of each conversation that comes through `team.gateway()`."""
ACCOUNT = "fleet:"
"""This starts the name of a fleet's own figure among a trial's counts."""
OUTSIDE = "@"
"""This starts the name of a caller that is no part of the fleet, such as a judge or a simulated user."""

USER = f"{OUTSIDE}user"
"""This starts the name of a simulated user's steps."""

SCORING = f"{OUTSIDE}score"
"""This starts the name of a scorer's steps, which are no part of the trial's own accounts."""

DISTURBANCES = ("interrupted", "rerun", "memory_lost", "withheld")
"""These flags say that an agent met something which an unbroken run would not have shown it."""
WENT_ON = "agent_lost"
"""This flag says that a fleet went on after it had lost an agent, so its later steps rest on that loss."""


def workspaces_of(state: Path, trial: str) -> Path:
    return state / "workspaces" / trial


class TrialState:
    """A trial while it runs: its journal, its accounts, its allowance of tokens and its workspaces."""

    def __init__(self, runtime: Runtime, log: TrialLog, settings: AgentSettings, item: Item) -> None:
        self.runtime = runtime
        self.folder = runtime.folder
        """The folder from which its workspaces start, also while it is scored."""
        self.log = log
        self.settings = settings
        self.item = item
        self.tally = Tally(step for step in log.recorded.values() if not step.agent.startswith(SCORING))
        used = sum(tokens for agent, tokens in self.tally.by_agent.items() if not agent.startswith(OUTSIDE))
        self.allowance = Allowance(settings.limits.trial_tokens, used=used)
        self.arm = ""
        self.epoch = 0
        self.episodes = Episodes(log)
        self.environment: EnvironmentSettings | None = None
        """The study's environment. `run_episode` sets it, with the names of its tools in `only`."""
        self.scored_episode = MAIN
        self.user_said: list[str] = []
        """The user's own words. What one agent tells another is not among them."""
        self.images: tuple[Image, ...] = ()
        """The images in the item's opening messages."""
        self.answer_so_far = ""
        """What stands as the answer if the fleet ended early. `run_fleet` sets it."""
        self.seconds = 0.0
        """The model and tool time on the fleet's longest path. `run_fleet` sets it."""
        self.accounts: dict[str, Any] = {}
        self.has_host_effects = False
        """Whether a tool outside the sandbox may have changed something that only lives as long as this run."""
        self.after_turn: list[Callable[[Any], Awaitable[None]]] = []
        """Each new agent's `after_turn` starts as this."""
        self.rebuild: Rebuild | None = None
        """It is set while a fork brings back the files of a recorded trial."""
        self._workspaces: dict[str, Workspace] = {}
        self._snapshots: defaultdict[str, list[Snapshot]] = defaultdict(list)
        if settings.sandbox.snapshots:
            for snapshot in _recorded_snapshots(log):
                self._snapshots[snapshot.workspace].append(snapshot)

    @property
    def home(self) -> Path:
        """The folder that holds this trial's workspaces."""
        return workspaces_of(self.runtime.folder.state, self.log.trial)

    def flag(self, name: str) -> None:
        """Count a reason to doubt this trial, of which `compare` warns."""
        self.tally.counts[f"flag:{name}"] += 1

    def note_host_effect(self, *, was_replayed: bool) -> None:
        """The journal gives a call's result back, but not what the call left in a tool's memory."""
        self.has_host_effects = True
        if was_replayed:
            self.note_memory_lost()

    def note_memory_lost(self) -> None:
        self.tally.counts["flag:memory_lost"] = 1

    def workspace(self, name: str = MAIN) -> Workspace:
        if name not in self._workspaces:
            folder, settings = self.folder, self.settings
            home = self.home / name
            self._workspaces[name] = Workspace(
                settings.sandbox, folder, home, self.item.row, settings.workspace, self._snapshots[name]
            )
        return self._workspaces[name]

    def snapshots_of(self, name: str) -> list[Snapshot]:
        """The snapshots that an earlier run took of this workspace."""
        return self._snapshots[name]

    @property
    def workspaces(self) -> list[Workspace]:
        return list(self._workspaces.values())

    async def end_background(self) -> None:
        for workspace in self.workspaces:
            await workspace.end_background()

    def put_workspace(self, workspace: Workspace) -> None:
        self._workspaces[workspace.name] = workspace

    def choose_workspace(self, name: str) -> None:
        write_whole(self._choice, name)

    def scored_workspace(self) -> Workspace:
        return self.workspace(self._choice.read_text() if self._choice.exists() else MAIN)

    @property
    def _choice(self) -> Path:
        return self.home / ".scored"

    @property
    def has_workspace(self) -> bool:
        return bool(self._workspaces)

    async def close(self, *, keep: bool) -> None:
        """With `keep`, the trial is unfinished, and a later run goes on in its workspaces."""
        await self.episodes.close()
        for workspace in self._workspaces.values():
            await workspace.close(keep=keep)


def _recorded_snapshots(log: TrialLog) -> Iterator[Snapshot]:
    for step in log.recorded.values():
        if step.kind == "tool" and step.state == "done":
            result = msgspec.json.decode(step.result, type=ToolResult)
            if result.snapshot:
                yield result.snapshot
