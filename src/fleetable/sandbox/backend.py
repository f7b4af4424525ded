"""What a kind of sandbox must do, and the choice among the kinds."""

import shutil
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from fleetable.core.errors import InputError
from fleetable.core.folder import Folder
from fleetable.core.outcomes import Ended
from fleetable.core.remote import ELSEWHERE
from fleetable.sandbox import process
from fleetable.sandbox.process import Command, Pipes, ProcessResult
from fleetable.sandbox.settings import AUTO, SANDBOXES, SandboxSettings

WORKDIR = "/workspace"
OPT_OUT = "To run commands on this machine with no protection, set `sandbox: {kind: none}`."

# The first byte shows that the sandbox came up. No command can fake the opposite, and so void its own trial.
_STARTED = ("/bin/sh", "-c", 'printf "\\0"; exec "$@"', "sh")


@dataclass
class Backend(ABC):
    """The sandbox of one workspace. `root/work` is the working folder, and `root/tmp` is /tmp and the home."""

    shell: ClassVar[Sequence[str]] = ("bash", "-c")
    program: ClassVar[str] = ""
    """The program that must be installed on this machine, if there is one."""

    settings: SandboxSettings
    folder: Folder
    root: Path
    image: str = ""
    writable: dict[str, Path] = field(default_factory=dict)
    """More folders, by their path inside."""
    workdir: str = WORKDIR

    @abstractmethod
    def command(self, argv: Sequence[str]) -> Command:
        """The host's command that runs `argv` inside."""

    async def populate(self) -> None:
        """Add the image's own files to a new, empty workspace."""
        return

    async def start(self) -> None:
        """Called before the first command, and again after files were put in from outside."""
        return

    async def inherit(self, other: "Backend") -> None:
        """Start from what another sandbox changed outside its folders."""
        return

    async def close(self, *, keep: bool) -> None:
        """With `keep`, a later run will go on in this sandbox."""
        return

    def inner_path(self, path: str) -> str:
        """What commands call one of the `writable` folders, or a file in it."""
        return path

    def environment(self) -> dict[str, str]:
        return {"LANG": "C.UTF-8", "TERM": "dumb", "PAGER": "cat", "PYTHONDONTWRITEBYTECODE": "1", **self.settings.env}

    def mounts(self) -> dict[str, Path]:
        return {inner: self.folder.path(outer).resolve() for inner, outer in self.settings.mounts.items()}

    async def run(self, argv: Sequence[str], seconds: float, stdin: bytes = b"") -> ProcessResult:
        try:
            finished = await process.run(self.command([*_STARTED, *argv]), seconds, stdin)
        except OSError as error:
            raise Ended("sandbox_error", f"the sandbox can't start: {error}") from None
        before, started, output = finished.output.partition(b"\0")
        if not started:
            raise Ended(
                "sandbox_error",
                f"the sandbox didn't start: {before.decode(errors='replace').strip() or finished.killed}",
            )
        return finished._replace(output=output)

    def spawn(self, argv: Sequence[str]) -> AbstractAsyncContextManager[Pipes]:
        """Start a process inside and keep its pipes open. It is ended when the block is left."""
        return process.spawn(self.command(argv))


def backend_class(settings: SandboxSettings, folder: Folder) -> type[Backend]:
    if settings.is_isolated and (cluster := ELSEWHERE.get()):
        return cluster.backend
    kind = _first_installed(settings) if settings.kind == AUTO else settings.kind
    found = SANDBOXES.load(kind, folder)
    if not (isinstance(found, type) and issubclass(found, Backend)):
        raise InputError(f"`sandbox.kind`: {kind} should be a subclass of fleetable.Backend.")
    if found.program and not shutil.which(found.program):
        raise InputError(f"This study runs commands in {kind}, which is not installed. Install it. {OPT_OUT}")
    return found


def _first_installed(settings: SandboxSettings) -> str:
    if sys.platform == "linux" and not settings.image:
        return "bubblewrap"
    return "podman" if shutil.which("podman") and not shutil.which("docker") else "docker"
