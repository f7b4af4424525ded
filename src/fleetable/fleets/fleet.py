"""The `fleet` section of an arm."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, ClassVar

from pydantic import ConfigDict

from fleetable.agent.settings import AgentSettings
from fleetable.core.errors import InputError
from fleetable.core.folder import Folder, source_of
from fleetable.core.settings import Plugin

if TYPE_CHECKING:
    from fleetable.fleets.team import Team

MAX_WORKERS = 10_000


class Fleet(Plugin):
    group: ClassVar = "fleetable.fleets"
    builtin: ClassVar = {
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
        "*.py": "fleetable.fleets.fleet:Custom",
    }
    needs_model: ClassVar[bool] = True

    def prepare(self, folder: Folder, settings: AgentSettings) -> None:
        """Find faults in the settings before a run starts."""

    async def run(self, team: "Team") -> str:
        raise NotImplementedError


class Solo(Fleet):
    async def run(self, team: "Team") -> str:
        return await team.converse(team.agent())


class Custom(Fleet):
    """A user's async function of a `Team`. Further keys are its keyword arguments."""

    model_config = ConfigDict(extra="allow")
    needs_model: ClassVar = False

    def files(self) -> Iterator[str]:
        yield from source_of(self.kind)

    def prepare(self, folder: Folder, settings: AgentSettings) -> None:
        if not folder.check_call(self.kind, self.group, "team", self.model_extra or {}):
            raise InputError(f"the fleet {self.kind} should be an `async def`.")

    async def run(self, team: "Team") -> str:
        answer = await team.folder.function(self.kind, self.group)(team, **self.model_extra or {})
        if not isinstance(answer, str):
            raise TypeError(f"the fleet returned a {type(answer).__name__}, not text")
        return answer


def refuse_followups(fleet: Fleet, settings: AgentSettings) -> None:
    if getattr(settings, "followups", None):
        raise InputError(f"A `{fleet.kind}` has no one agent to send `followups` to. Remove them.")
