"""One process, within limits on time and output."""

import asyncio
import contextlib
import os
import signal
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fleetable.core.prompts import clip
from fleetable.sandbox.errors import SandboxError

MAX_OUTPUT = 8_000_000
_DRAIN_SECONDS = 1


class Command(NamedTuple):
    """A process to start on this machine."""

    argv: Sequence[str]
    env: Mapping[str, str] | None = None
    cwd: Path | None = None
    pass_fds: tuple[int, ...] = ()


class ProcessResult(NamedTuple):
    """How a process ended, and what it printed."""

    status: int
    """Its exit status."""
    output: bytes
    """Standard output and standard error, as they came."""
    killed: str = ""
    """Which limit ended it, in words."""

    @property
    def text(self) -> str:
        """The output, as text."""
        return self.output.decode(errors="replace")

    @property
    def summary(self) -> str:
        """How it ended, and then both ends of its output."""
        return f"{self.killed or f'exit status {self.status}'}\n{clip(self.text.strip(), 2000)}".strip()


class Pipes(NamedTuple):
    """The two ends of a process that keeps running."""

    write: Callable[[bytes], object]
    output: asyncio.StreamReader
    """Standard output and standard error, in lines of at most `MAX_OUTPUT` bytes."""


class _Watch(asyncio.SubprocessProtocol):
    def __init__(self) -> None:
        self.output = bytearray()
        self.over = asyncio.Event()
        self.closed = asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if len(self.output) <= MAX_OUTPUT:
            self.output += data
        if len(self.output) > MAX_OUTPUT:
            self.over.set()

    def process_exited(self) -> None:
        self.over.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()


async def run(command: Command, seconds: float, stdin: bytes = b"") -> ProcessResult:
    """Run a process to its end. Its whole group is ended afterwards, so that no child holds the output open."""
    transport, watch = await asyncio.get_running_loop().subprocess_exec(
        _Watch,
        *command.argv,
        stdin=asyncio.subprocess.PIPE if stdin else asyncio.subprocess.DEVNULL,
        stderr=asyncio.subprocess.STDOUT,
        env=command.env,
        cwd=command.cwd,
        pass_fds=command.pass_fds,
        start_new_session=True,
    )
    try:
        if stdin:
            pipe: Any = transport.get_pipe_transport(0)
            pipe.write(stdin)
            pipe.write_eof()
        in_time = await _within(watch.over, seconds)
    finally:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(transport.get_pid(), signal.SIGKILL)
        try:
            await _within(watch.closed, _DRAIN_SECONDS)
        finally:
            transport.close()
    killed = killed_because(None if in_time else seconds, len(watch.output))
    status = transport.get_returncode()
    return ProcessResult(-signal.SIGKILL if status is None or killed else status, bytes(watch.output), killed)


def killed_because(timed_out_after: float | None, output_size: int) -> str:
    """The limit that a process passed, in words. It is empty if there is none."""
    if output_size > MAX_OUTPUT:
        return f"wrote more than {MAX_OUTPUT:,} bytes"
    return "" if timed_out_after is None else f"timed out after {timed_out_after:g} s"


@contextlib.asynccontextmanager
async def spawn(command: Command) -> AsyncIterator[Pipes]:
    """Start a process, and end its whole group when the block is left."""
    try:
        running = await asyncio.create_subprocess_exec(
            *command.argv,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            env=command.env,
            cwd=command.cwd,
            pass_fds=command.pass_fds,
            start_new_session=True,
            limit=MAX_OUTPUT,
        )
    except OSError as error:
        raise SandboxError(f"the sandbox can't start: {error}") from None
    assert running.stdin
    assert running.stdout
    try:
        yield Pipes(running.stdin.write, running.stdout)
    finally:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(running.pid, signal.SIGKILL)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(running.communicate(b""), 5)


async def _within(event: asyncio.Event, seconds: float) -> bool:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()
