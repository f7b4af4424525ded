"""Runs a workspace's commands in a `RemoteSandbox`.

The folder on this machine stays the true copy: what changed in it goes out before a command, and what the command
changed comes back with its result. So snapshots, checkouts and scorers work as they do with any other sandbox, and a
resumed run needs nothing from the machine that it had before.
"""

import asyncio
import contextlib
import logging
import os
import shlex
import signal
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from fleetable.core.errors import FleetableError, InputError
from fleetable.core.outcomes import Ended
from fleetable.core.plugin import with_options
from fleetable.core.settings import key_at_fault
from fleetable.core.threads import call
from fleetable.core.user_code import describe_with_place
from fleetable.sandbox.archive import pack, unpack
from fleetable.sandbox.backend import ANY_SHELL, Backend
from fleetable.sandbox.errors import SandboxError
from fleetable.sandbox.files import copy_into
from fleetable.sandbox.mirror import MAX_BYTES, Change, Mirror
from fleetable.sandbox.process import MAX_OUTPUT, Command, Pipes, ProcessResult, killed_because
from fleetable.sandbox.remote import RemoteProcess, RemoteSandbox
from fleetable.sandbox.settings import SANDBOXES

log = logging.getLogger(__name__)

SYNC = "/fleetable-sync"
"""The folder on the other machine through which files travel."""
TRANSFER_SECONDS = 300
"""How long a request to the other machine may take, beyond its command's own time."""


@dataclass
class RemoteBackend(Backend):
    """A machine is started by the first command, and given back when the workspace closes."""

    shell = ANY_SHELL

    def __post_init__(self) -> None:
        self._machine: RemoteSandbox | None = None
        self._mirrors: dict[str, Mirror] = {}
        self._mounts_are_stale = True
        self._lock = asyncio.Lock()

    def command(self, argv: Sequence[str]) -> Command:
        raise SandboxError("a remote sandbox has no command line on this machine")

    async def start(self) -> None:
        self._mounts_are_stale = True

    async def set_up(self, script: str) -> ProcessResult:
        """Keep the script and the files that it starts from, because each later machine must be set up alike."""
        await call(copy_into, self.root / "work", self._setup / "work")
        finished = await super().set_up(script)
        (self._setup / "script").write_text(script, "utf-8")
        return finished

    async def run(self, argv: Sequence[str], seconds: float, stdin: bytes = b"") -> ProcessResult:
        async with self._connected() as machine:
            return await self._run_in_workspace(machine, argv, seconds, stdin)

    @contextlib.asynccontextmanager
    async def spawn(self, argv: Sequence[str]) -> AsyncIterator[Pipes]:
        """What the process changes in the workspace comes back with the next command."""
        in_workdir = ["/bin/sh", "-c", 'cd "$0" && exec "$@" 2>&1', self.workdir]
        async with self._connected() as machine, asyncio.timeout(TRANSFER_SECONDS):
            await self._run_in_workspace(machine, ["true"], self.settings.seconds)
            process = await machine.spawn([*in_workdir, *self._with_environment(argv)])
        output = asyncio.StreamReader(limit=MAX_OUTPUT)
        reading = asyncio.create_task(_forward(process, output))
        try:
            yield Pipes(process.stdin.write, output)
        finally:
            reading.cancel()
            with contextlib.suppress(ProcessLookupError):
                process.kill()

    async def close(self, *, keep: bool) -> None:
        machine = self._machine
        self._machine = None
        if machine is None:
            return
        try:
            await asyncio.wait_for(machine.stop(), TRANSFER_SECONDS)
        except Exception as error:  # the files are here already, so the trial has lost nothing
            log.warning("A %s sandbox may still be running: %s", self.settings.kind, describe_with_place(error))

    @property
    def _setup(self) -> Path:
        return self.root / "setup"

    @contextlib.asynccontextmanager
    async def _connected(self) -> AsyncIterator[RemoteSandbox]:
        """The machine, for one user at a time. It is given back after a failure, since its state is then unknown."""
        async with self._lock:
            try:
                yield self._machine or await self._connect()
            except BaseException as error:
                await self.close(keep=False)
                if isinstance(error, Ended | FleetableError) or not isinstance(error, Exception):
                    raise
                problem = f"the sandbox {self.settings.kind} failed: {describe_with_place(error)}"
                raise SandboxError(problem) from None

    async def _connect(self) -> RemoteSandbox:
        try:
            machine = with_options(SANDBOXES.load(self.settings.kind, self.folder), self.settings.options)
        except ValueError as error:
            raise InputError(f"`{key_at_fault('sandbox.options', error)}`: {error}") from None
        self._machine = machine
        self._mirrors = {}
        self._mounts_are_stale = True
        async with asyncio.timeout(self.settings.setup_seconds):
            await machine.start(self.settings.model_copy(update={"image": self.image}))
            await _checked(machine, ["mkdir", "-p", SYNC])
        if (self._setup / "script").exists():
            await self._repeat_setup(machine)
        return machine

    async def _repeat_setup(self, machine: RemoteSandbox) -> None:
        """It starts from the same files as the first time, so nothing that an agent wrote can make it fail."""
        argv = [*self.shell, (self._setup / "script").read_text("utf-8")]
        await self._send(machine, {self.workdir: self._setup / "work"})
        finished, _ = await self._execute(machine, argv, self.settings.setup_seconds, [self.workdir])
        if finished.status:
            raise SandboxError(f"`sandbox.setup` failed on a new machine: {finished.summary}")
        del self._mirrors[self.workdir]

    async def _run_in_workspace(
        self, machine: RemoteSandbox, argv: Sequence[str], seconds: float, stdin: bytes = b""
    ) -> ProcessResult:
        folders = {self.workdir: self.root / "work", **self.writable}
        await self._send(machine, folders, stdin)
        finished, changes = await self._execute(machine, argv, seconds, list(folders))
        for inner in folders:
            own = [change for change in changes if change.path.startswith(f"{inner}/")]
            relative = [change._replace(path=change.path.removeprefix(f"{inner}/")) for change in own]
            await call(self._mirrors[inner].apply, relative)
        return finished

    async def _send(self, machine: RemoteSandbox, folders: Mapping[str, Path], stdin: bytes = b"") -> None:
        """Put what changed here where the next command's script will find it."""
        changes = [] if self.workdir in self._mirrors else [Change(self.workdir)]
        mounts = self.mounts() if self._mounts_are_stale else {}
        self._mounts_are_stale = False
        for inner, source in {**folders, **mounts}.items():
            changes += await call(self._changes_in, inner, source)
        removed = b"".join(os.fsencode(change.path) + b"\0" for change in changes if not change.mode)
        archive = await call(pack, [change for change in changes if change.mode]) if changes else b""
        async with asyncio.timeout(TRANSFER_SECONDS):
            for name, content in {"remove": removed, "request.tar": archive, "stdin": stdin}.items():
                if content:
                    await machine.write(f"{SYNC}/{name}", content)

    def _changes_in(self, inner: str, source: Path) -> list[Change]:
        if source.is_file():
            info = source.stat()
            return [Change(inner, info.st_mode, info.st_mtime_ns, source.read_bytes())]
        mirror = self._mirrors.setdefault(inner, Mirror(source))
        return [change._replace(path=f"{inner}/{change.path}") for change in mirror.changes()]

    async def _execute(
        self, machine: RemoteSandbox, argv: Sequence[str], seconds: float, folders: Sequence[str]
    ) -> tuple[ProcessResult, list[Change]]:
        """The command's result, and what it changed in the folders, with removals first."""
        values = {"sync": SYNC, "workdir": self.workdir, "folders": shlex.join(folders)}
        values |= {"seconds": f"{seconds:f}", "limit": str(MAX_OUTPUT + 1)}
        header = "".join(f"{name}={shlex.quote(value)}\n" for name, value in values.items())
        script = header + files("fleetable.sandbox").joinpath("remote_command.sh").read_text("utf-8")
        started = time.monotonic()
        async with asyncio.timeout(seconds + TRANSFER_SECONDS):
            size = await _checked(machine, ["/bin/sh", "-c", script, "sh", *self._with_environment(argv)])
            took = time.monotonic() - started
            if int(size.split()[-1]) > MAX_BYTES:
                raise SandboxError(f"one command changed more than {MAX_BYTES:,} bytes of files")
            reply = await call(unpack, await machine.read(f"{SYNC}/reply.tar"))

        status = int(reply.pop("status").content)
        output = reply.pop("output").content
        outdated = [os.fsdecode(path) for path in reply.pop("outdated").content.split(b"\0") if path]
        removed = [Change(path) for path in reversed(outdated) if path not in reply]
        timed_out = status == 128 + signal.SIGKILL and took >= seconds
        killed = killed_because(seconds if timed_out else None, len(output))
        return ProcessResult(-signal.SIGKILL if killed else status, output, killed), [*removed, *reply.values()]

    def _with_environment(self, argv: Sequence[str]) -> list[str]:
        variables = {"HOME": "/tmp", **self.environment()}
        return ["env", *(f"{name}={value}" for name, value in variables.items()), *argv]


async def _checked(machine: RemoteSandbox, argv: Sequence[str]) -> str:
    finished = await machine.exec(argv)
    if finished.status:
        needs = "It needs GNU coreutils, findutils and tar, and the right to make folders in /"
        raise SandboxError(f"files can't travel to or from the remote sandbox. {needs}: {finished.summary}")
    return finished.text


async def _forward(process: RemoteProcess, output: asyncio.StreamReader) -> None:
    try:
        while chunk := await process.stdout.read(65_536):
            output.feed_data(chunk)
        output.feed_eof()
    except Exception as error:  # a broken connection is not the process's doing
        output.set_exception(SandboxError(f"the remote sandbox failed: {describe_with_place(error)}"))
