"""An outside agent as the whole fleet."""

from typing import ClassVar

from fleetable.agent.settings import AgentSettings
from fleetable.core.errors import InputError
from fleetable.core.folder import Folder
from fleetable.fleets.fleet import Fleet
from fleetable.fleets.program import Program
from fleetable.fleets.team import Team


class Command(Program, Fleet):
    """An outside agent's own command line runs in the sandbox, and reaches the arm's model through a gateway."""

    uses_agent_loop: ClassVar = False
    starts_afresh: ClassVar = True
    needs_local_sandbox: ClassVar = True

    @property
    def may_call_unseen(self) -> bool:
        return True

    def prepare(self, folder: Folder, settings: AgentSettings) -> None:
        self.check_can_run(folder, settings)
        if settings.tools or getattr(settings, "followups", None) or not settings.context.works_in_gateway:
            raise InputError(
                "An outside agent brings its own tools, and takes no follow-ups. Its `context` is full or cliff."
            )

    async def run(self, team: Team) -> str:
        return await team.run_program(self, team.agent() if team.environment_tools else None)
