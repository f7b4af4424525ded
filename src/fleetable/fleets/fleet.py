"""The `fleet` section of an arm."""

import inspect
from typing import ClassVar

from fleetable.agent.settings import AgentSettings
from fleetable.core.errors import InputError
from fleetable.core.folder import Folder
from fleetable.core.plugin import FunctionPlugin, Plugin
from fleetable.core.registry import Registry
from fleetable.fleets.team import Team

MAX_WORKERS = 10_000

FLEETS = Registry(
    "fleet",
    "fleetable.fleets",
    {
        "solo": "fleetable.fleets.fleet:Solo",
        "parallel": "fleetable.fleets.parallel:Parallel",
        "lead": "fleetable.fleets.lead:Lead",
        "forum": "fleetable.fleets.forum:Forum",
        "swarm": "fleetable.fleets.swarm.fleet:Swarm",
        "funnel": "fleetable.apps.funnel.fleet:Funnel",
        "harness": "fleetable.fleets.harness.fleet:Harness",
        "world": "fleetable.fleets.worlds.fleet:WorldFleet",
        "command": "fleetable.fleets.command:Command",
        "recorded": "fleetable.fleets.recorded:Recorded",
    },
)


class Fleet(Plugin):
    """How the agents of a trial are wired. A subclass's fields are the keys beside `kind`."""

    registry: ClassVar = FLEETS
    function_adapter: ClassVar = "fleetable.fleets.fleet:FunctionFleet"

    needs_model: ClassVar[bool] = True
    """Whether a study with this fleet must have a `model`."""
    is_one_agent: ClassVar[bool] = False
    """Whether the fleet is one plain agent and nothing else."""
    uses_agent_loop: ClassVar[bool] = True
    """Whether its agents take their turns in fleetable's loop, where detectors can watch and a resumed run goes on."""
    keeps_files: ClassVar[bool] = False
    """Whether it may keep files outside the journal even when nothing in its settings needs a sandbox."""
    starts_afresh: ClassVar[bool] = False
    """Whether a resumed trial begins again from its first files, and so needs none that an earlier run left."""
    depends_on_terms: ClassVar[bool] = False
    """Whether a price, a timeout or the retry count decides which calls it makes, so that a change runs it again."""
    ledgers: ClassVar[tuple[str, ...]] = ()
    """The viewer's tables that can be read from its steps: claims, findings, merges or moves."""

    @property
    def may_call_unseen(self) -> bool:
        """Whether it runs the user's own code, which may call a model without passing through fleetable."""
        return self.kind not in FLEETS.builtin

    def prepare(self, folder: Folder, settings: AgentSettings) -> None:
        """Find faults in the settings before a run starts."""

    async def run(self, team: Team) -> str:
        """Do one trial's work, and return its answer."""
        raise NotImplementedError(f"the fleet {self.kind} has no method `run`")


class Solo(Fleet):
    """One agent does all the work."""

    is_one_agent: ClassVar = True
    is_self_contained: ClassVar = True

    async def run(self, team: Team) -> str:
        return await team.converse(team.agent())


class FunctionFleet(Fleet, FunctionPlugin):
    """A user's async function of a `Team`."""

    needs_model: ClassVar = False

    def prepare(self, folder: Folder, settings: AgentSettings) -> None:
        self.check_call(folder, "team")
        if not inspect.iscoroutinefunction(self.function(folder)):
            raise InputError(f"the fleet {self.kind} should be an `async def`.")

    async def run(self, team: Team) -> str:
        return await self.function(team.folder)(team, **self.arguments)


def refuse_followups(fleet: Fleet, settings: AgentSettings) -> None:
    if getattr(settings, "followups", None):
        raise InputError(f"A `{fleet.kind}` has no one agent to send `followups` to. Remove them.")
