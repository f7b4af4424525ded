"""The driver's view of a worker."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

from fleetable.journal.budget import Cost
from fleetable.sandbox.mirror import Mirror

Pauses = dict[tuple[str, str], float]
"""The seconds for which each endpoint has asked to be left alone."""


@dataclass(eq=False)
class Node:
    """One worker process."""

    lease: str
    actor: Any
    alive: bool = True
    busy: int = 0
    """How many requests it is working on."""
    asked: int = 0
    """How often it has been chosen."""
    spent: Cost = field(default_factory=Cost)
    pauses: Pauses = field(default_factory=dict)
    mounts: dict[str, tuple[Mirror, asyncio.Lock]] = field(default_factory=dict)
    fenced: asyncio.Event = field(default_factory=asyncio.Event)
    """It is set once a dead worker's lease has ended."""


class Nodes(Protocol):
    """What a sandbox needs of the cluster."""

    def tries(self) -> Iterator[int]: ...

    async def idlest(self) -> Node: ...

    async def ask(self, node: Node, method: str, *arguments: Any) -> Any: ...
