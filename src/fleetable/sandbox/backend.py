"""What a kind of sandbox must do when the workspace's files are on this machine."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from fleetable.core.folder import Folder
from fleetable.sandbox import process
from fleetable.sandbox.errors import SandboxError
from fleetable.sandbox.process import Command, Pipes, ProcessResult
from fleetable.sandbox.settings import SandboxSettings

WORKDIR = "/workspace"
OPT_OUT = "To run commands on this machine with no protection, set `sandbox: {kind: none}`."
ANY_SHELL = ("/bin/sh", "-c", 'exec "$(command -v bash || echo sh)" -c "$1"', "sh")
"""Runs a script with bash, or with sh in a small image that has no bash."""

# The first byte shows that the sandbox came up. No command can fake the opposite, and so void its own trial.
_STARTED = ("/bin/sh", "-c", 'printf "\\0"; exec "$@"', "sh")


@dataclass
class Backend(ABC):
    """The sandbox of one workspace. `root/work` is the working folder, and `root/tmp` is /tmp and the home."""

    shell: ClassVar[Sequence[str]] = ("bash", "-c")
    """The command line of the shell that runs a script."""
    program: ClassVar[str] = ""
    """The program that must be installed on this machine, if there is one."""
    isolates_commands: ClassVar[bool] = False
    """Whether each command gets processes and a network of its own, and so can't see those of another."""
    keeps_processes: ClassVar[bool] = False
    """Whether background processes go on after a run has stopped, for the next run to find."""

    settings: SandboxSettings
    """The arm's `sandbox` settings."""
    folder: Folder
    """The study's folder."""
    root: Path
    """The folder on this machine that holds the sandbox's files."""
    image: str = ""
    """The image to start from, filled in for the item."""
    writable: dict[str, Path] = field(default_factory=dict)
    """Further folders that commands may write to, by their path inside."""
    workdir: str = WORKDIR
    """The path by which commands reach the working folder."""
    layers: dict[str, Path] = field(default_factory=dict)
    """Shared folders, by their place under `root`. A command may write to them, but its changes end with it."""
    readable: dict[str, Path] = field(default_factory=dict)
    """Further files and folders that commands may read, by their path inside."""

    @abstractmethod
    def command(self, argv: Sequence[str]) -> Command:
        """The host's command that runs `argv` inside."""

    async def populate(self) -> None:
        """Add the image's own files to a new, empty workspace."""
        return

    async def start(self) -> None:
        """Get ready. This is called before the first command, and again after files were put in from outside."""
        return

    async def set_up(self, script: str) -> ProcessResult:
        """Run the `sandbox.setup` script, once, in a new workspace."""
        return await self.run([*self.shell, script], self.settings.setup_seconds)

    async def takes_layers(self) -> bool:
        """Whether this sandbox can mount `layers`."""
        return False

    async def inherit(self, other: "Backend") -> None:
        """Start from what another sandbox changed outside its folders."""
        return

    async def close(self, *, keep: bool) -> None:
        """Release what the sandbox holds. With `keep`, a later run will go on in this sandbox."""
        return

    def inner_path(self, path: str) -> str:
        """The path by which commands reach one of the `writable` folders, or a file in it."""
        return path

    def environment(self) -> dict[str, str]:
        """The environment variables that commands get."""
        return {"LANG": "C.UTF-8", "TERM": "dumb", "PAGER": "cat", "PYTHONDONTWRITEBYTECODE": "1", **self.settings.env}

    def mounts(self) -> dict[str, Path]:
        """The host's folders that commands may read, by their path inside."""
        named = {inner: self.folder.path(outer).resolve() for inner, outer in self.settings.mounts.items()}
        return self.readable | named

    async def run(self, argv: Sequence[str], seconds: float, stdin: bytes = b"") -> ProcessResult:
        """Run a command inside to its end."""
        try:
            finished = await process.run(self.command([*_STARTED, *argv]), seconds, stdin)
        except OSError as error:
            raise SandboxError(f"the sandbox can't start: {error}") from None
        before, started, output = finished.output.partition(b"\0")
        if not started:
            raise SandboxError(
                f"the sandbox didn't start: {before.decode(errors='replace').strip() or finished.killed}",
            )
        return finished._replace(output=output)

    def spawn(self, argv: Sequence[str]) -> AbstractAsyncContextManager[Pipes]:
        """Start a process inside and keep its pipes open. It is ended when the block is left."""
        return process.spawn(self.command(argv))
