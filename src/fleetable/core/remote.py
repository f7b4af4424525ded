"""Other machines, which take a share of the work while a cluster is open."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Protocol

from fleetable.core.folder import Folder
from fleetable.core.threads import call


class RemoteExecutor(Protocol):
    places: int
    backend: Any
    """A kind of sandbox that runs there."""

    async def call(self, function: Callable[..., Any], *arguments: Any) -> Any: ...


ELSEWHERE: ContextVar[RemoteExecutor | None] = ContextVar("elsewhere", default=None)


async def call_anywhere(function: Callable[..., Any], folder: Folder, *arguments: Any) -> Any:
    """The function must survive pickling. It gets the study's folder on whichever machine runs it."""
    return await (
        cluster.call(function, *arguments) if (cluster := ELSEWHERE.get()) else call(function, folder, *arguments)
    )
