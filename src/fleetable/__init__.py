"""Run fleets of LLM agents as controlled experiments. The names here are public; all others are private."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fleetable.core.version import __version__ as __version__

if TYPE_CHECKING:
    from fleetable.agent.context.policy import ContextPolicy
    from fleetable.agent.environments.browser import Browser
    from fleetable.agent.environments.environment import Environment
    from fleetable.agent.loop import Agent
    from fleetable.agent.tools.function import tool
    from fleetable.agent.tools.tool import ToolError
    from fleetable.api.comparison import Comparison
    from fleetable.api.jobs import research, scan, swarm, task
    from fleetable.api.study import Study
    from fleetable.core.errors import FleetableError, InputError, Stopped
    from fleetable.core.images import Image
    from fleetable.core.messages import Message
    from fleetable.core.outcomes import Ended, Unavailable
    from fleetable.core.settings import Settings
    from fleetable.core.templates import Template
    from fleetable.fleets.attempts import attempt
    from fleetable.fleets.fleet import Fleet
    from fleetable.fleets.peers import Peers
    from fleetable.fleets.program import Program
    from fleetable.fleets.shared import operation
    from fleetable.fleets.team import Team
    from fleetable.fleets.worlds.seat import Move, Seat
    from fleetable.fleets.worlds.stage import Stage
    from fleetable.fleets.worlds.world import World
    from fleetable.models.providers import Provider
    from fleetable.sandbox.backend import Backend
    from fleetable.sandbox.process import ProcessResult
    from fleetable.sandbox.remote import RemoteSandbox
    from fleetable.sandbox.settings import SandboxPath
    from fleetable.scoring.scorer import Scorer
    from fleetable.scoring.trial import Score, Trial

__all__ = [
    "Agent",
    "Backend",
    "Browser",
    "Comparison",
    "ContextPolicy",
    "Ended",
    "Environment",
    "Fleet",
    "FleetableError",
    "Image",
    "InputError",
    "Message",
    "Move",
    "Peers",
    "ProcessResult",
    "Program",
    "Provider",
    "RemoteSandbox",
    "SandboxPath",
    "Score",
    "Scorer",
    "Seat",
    "Settings",
    "Stage",
    "Stopped",
    "Study",
    "Team",
    "Template",
    "ToolError",
    "Trial",
    "Unavailable",
    "World",
    "attempt",
    "operation",
    "research",
    "scan",
    "swarm",
    "task",
    "tool",
]

_HOMES = {
    "agent.context.policy": ["ContextPolicy"],
    "agent.environments.browser": ["Browser"],
    "agent.environments.environment": ["Environment"],
    "agent.loop": ["Agent"],
    "agent.tools.function": ["tool"],
    "agent.tools.tool": ["ToolError"],
    "api.comparison": ["Comparison"],
    "api.jobs": ["research", "scan", "swarm", "task"],
    "api.study": ["Study"],
    "core.errors": ["FleetableError", "InputError", "Stopped"],
    "core.images": ["Image"],
    "core.messages": ["Message"],
    "core.outcomes": ["Ended", "Unavailable"],
    "core.settings": ["Settings"],
    "core.templates": ["Template"],
    "fleets.attempts": ["attempt"],
    "fleets.fleet": ["Fleet"],
    "fleets.peers": ["Peers"],
    "fleets.program": ["Program"],
    "fleets.shared": ["operation"],
    "fleets.team": ["Team"],
    "fleets.worlds.seat": ["Move", "Seat"],
    "fleets.worlds.stage": ["Stage"],
    "fleets.worlds.world": ["World"],
    "models.providers": ["Provider"],
    "sandbox.backend": ["Backend"],
    "sandbox.process": ["ProcessResult"],
    "sandbox.remote": ["RemoteSandbox"],
    "sandbox.settings": ["SandboxPath"],
    "scoring.scorer": ["Scorer"],
    "scoring.trial": ["Score", "Trial"],
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that the command line starts at once."""
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
