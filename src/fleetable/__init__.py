"""Run fleets of LLM agents as controlled experiments. The names here are public; all others are private."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fleetable.core.version import __version__ as __version__

if TYPE_CHECKING:
    from fleetable.agent.loop import Agent
    from fleetable.agent.tools.function import tool
    from fleetable.agent.tools.tool import ToolError
    from fleetable.api.study import Study
    from fleetable.core.errors import FleetableError, InputError, Stopped
    from fleetable.core.messages import Message
    from fleetable.core.outcomes import Ended
    from fleetable.fleets.team import Team
    from fleetable.fleets.worlds.seat import Move, Seat
    from fleetable.fleets.worlds.stage import Stage
    from fleetable.fleets.worlds.world import World
    from fleetable.sandbox.backend import Backend
    from fleetable.scoring.trial import Score, Trial

__all__ = [
    "Agent",
    "Backend",
    "Ended",
    "FleetableError",
    "InputError",
    "Message",
    "Move",
    "Score",
    "Seat",
    "Stage",
    "Stopped",
    "Study",
    "Team",
    "ToolError",
    "Trial",
    "World",
    "tool",
]

_HOMES = {
    "agent.loop": ["Agent"],
    "agent.tools.function": ["tool"],
    "agent.tools.tool": ["ToolError"],
    "core.errors": ["FleetableError", "InputError", "Stopped"],
    "core.messages": ["Message"],
    "core.outcomes": ["Ended"],
    "fleets.team": ["Team"],
    "sandbox.backend": ["Backend"],
    "scoring.trial": ["Score", "Trial"],
    "api.study": ["Study"],
    "fleets.worlds.seat": ["Move", "Seat"],
    "fleets.worlds.stage": ["Stage"],
    "fleets.worlds.world": ["World"],
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that the command line starts at once."""
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
