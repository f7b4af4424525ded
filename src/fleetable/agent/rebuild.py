"""The effects that a fork runs again, so that its files are those of the recorded trial."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from fleetable.core.messages import Message
from fleetable.journal.steps import Step


class ToolRerun(NamedTuple):
    """A recorded tool call that may have left something behind. `run` makes it again, and returns its result."""

    step: Step
    tool: str
    run: Callable[[], Awaitable[Message]]
    in_sandbox: bool


class FleetRerun(NamedTuple):
    """An effect of a fleet's own code, which may have changed files."""

    step: Step
    run: Callable[[], Awaitable[object]]


@dataclass
class Rebuild:
    """A replay of the kept steps fills `reruns`. They run afterwards, one at a time and in the recorded order."""

    origin: Path
    """The folder that holds the recorded trial's workspaces."""
    reruns: list[ToolRerun | FleetRerun] = field(default_factory=list)
    moment: float = 0
    """When the step that is running again had ended."""
