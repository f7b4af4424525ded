"""The class that users extend to write an environment."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, TypeVar

from fleetable.core.items import Row
from fleetable.runtime.runtime import Runtime

T = TypeVar("T")


class Environment:
    """Something with state that agents act on. Each trial gets an instance of its own.

    Methods marked `@fleetable.tool` are its tools. Every method that a subclass defines may be plain or async, and
    they run one at a time. The keys beside `kind` in the study go to the constructor.
    """

    can_replay: bool = True
    """Whether a resumed trial may run its recorded calls again. Turn it off if they reach beyond the instance."""
    epoch: int = 0
    """The trial's epoch, from which `start` can seed what should differ between repeats."""
    episode_ended: bool = False
    fleetable_runtime: Runtime
    """It is set before `start`, and is no part of the public interface."""

    def start(self, item: Row) -> str | Awaitable[str | None] | None:
        """Set up for this item. Text that is returned is the opening message, in place of the item's input."""
        return None

    def tool_schemas(self) -> Sequence[Mapping[str, Any]] | Awaitable[Sequence[Mapping[str, Any]]]:
        """Describe further tools, each by `name`, `description` and `parameters`. It is called after `start`."""
        return ()

    def call_tool(self, name: str, arguments: dict[str, Any]) -> Any:
        """Run one of the tools of `tool_schemas`, and return its result."""
        raise NotImplementedError

    def state(self) -> Any:
        """Return the final state, as JSON can hold it. It is recorded, and scorers read it as `trial.state`."""
        return None

    def snapshot(self) -> Any:
        """Return all that `restore` needs, as JSON can hold it. If it is defined, it is stored after every call."""
        raise NotImplementedError

    def restore(self, snapshot: Any) -> Awaitable[None] | None:
        """Go back to a snapshot. It is called after `start`, on a fresh instance."""
        raise NotImplementedError

    def close(self) -> Awaitable[None] | None:
        """Release what `start` took. It is called however the trial ends, also if `start` failed."""
        return None

    def end_episode(self) -> None:
        """End the agents' work once the current tool returns. No further call reaches the instance."""
        self.episode_ended = True

    async def per_run(self, open_resource: Callable[[], AbstractAsyncContextManager[T]]) -> T:
        """Open something once for all the trials of a run, such as a server. It is closed when the run ends.

        Trials share it if they pass the same function, so give one of the module's own, and no lambda or method.
        """
        runtime = self.fleetable_runtime
        return await runtime.shared(open_resource, lambda: runtime.cleanup.enter_async_context(open_resource()))

    @classmethod
    def check_installed(cls) -> None:
        """Raise `InputError` if something that it needs is missing. It is called before a run starts."""


def defines(kind: type[Environment], method: str) -> bool:
    """Say whether a subclass has its own version of one of these methods."""
    return getattr(kind, method) is not getattr(Environment, method)
