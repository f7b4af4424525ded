"""The base of a sandbox whose files are on another machine."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, dataclass_transform

from fleetable.sandbox.process import ProcessResult
from fleetable.sandbox.settings import SandboxSettings


class RemoteProcess(Protocol):
    """A process that keeps running. `asyncio.subprocess.Process` has this shape."""

    @property
    def stdin(self) -> Any:
        """It has `write(data)`."""

    @property
    def stdout(self) -> Any:
        """It has `await read(size)`, which gives no bytes once the process has ended."""

    def kill(self) -> None: ...


@dataclass_transform(kw_only_default=True)
class RemoteSandbox:
    """One machine, made anew for each workspace. Its annotated fields are the keys of `sandbox.options`.

    An exception from a method loses the trial as a `sandbox_error`. Raise `Stopped` to pause the run instead.
    """

    is_remote: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        dataclass(kw_only=True, eq=False)(cls)

    async def start(self, settings: SandboxSettings) -> None:
        """Bring the machine up with the settings' `image`, `network` and limits on memory and processes."""

    async def exec(self, argv: Sequence[str]) -> ProcessResult:
        """Run a program to its end. The caller sets its folder, variables, input and time limit."""
        raise NotImplementedError("it has no method `exec`")

    async def spawn(self, argv: Sequence[str]) -> RemoteProcess:
        """Start a program and keep its input and output open. Only a harness needs this."""
        raise NotImplementedError("it has no method `spawn`")

    async def read(self, path: str) -> bytes:
        """The contents of the file at an absolute path."""
        raise NotImplementedError("it has no method `read`")

    async def write(self, path: str, content: bytes) -> None:
        """Create or replace the file at an absolute path. Its folder exists."""
        raise NotImplementedError("it has no method `write`")

    async def stop(self) -> None:
        """Give the machine back. This is also called after a `start` that failed."""
