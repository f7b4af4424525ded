"""Other machines, which take a share of the work while a cluster is open."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Protocol

from fleetable.core.folder import Folder
from fleetable.core.threads import call


class RemoteExecutor(Protocol):
    places: int
    """How many pieces of work its machines can run at once."""
    backend: Any
    """The `Backend` class whose commands run on those machines."""

    async def call(self, function: Callable[..., Any], *arguments: Any) -> Any: ...


CURRENT_CLUSTER: ContextVar[RemoteExecutor | None] = ContextVar("cluster", default=None)


async def call_anywhere(function: Callable[..., Any], folder: Folder, *arguments: Any) -> Any:
    """Call a function on the open cluster, or else here. It must survive pickling, and gets the study's folder first."""
    cluster = CURRENT_CLUSTER.get()
    if cluster:
        return await cluster.call(function, *arguments)
    return await call(function, folder, *arguments)
