"""How far a run has come, for whoever watches it."""

from collections.abc import Callable
from dataclasses import dataclass, field

from fleetable.agent.trial import TrialState
from fleetable.journal.budget import Cost


@dataclass
class Progress:
    total: int = 0
    done: int = 0
    lost: int = 0
    spent: Cost = field(default_factory=Cost)
    live: dict[str, TrialState] = field(default_factory=dict)
    """The trials that are running in this process, by id."""
    unit: str = "trials"
    """What is counted."""


Watcher = Callable[[Progress], None]
