"""A shell that stays in a sandbox, so that the processes which it starts outlive their command."""

import asyncio
import base64
import shlex
import signal
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress

from fleetable.sandbox.backend import Backend
from fleetable.sandbox.process import MAX_OUTPUT, Pipes, ProcessResult, killed_because

GRACE_SECONDS = 10
"""The shell has this long to answer, beyond its command's own time."""

_PRELUDE = "exec 2>/dev/null\n"
_END_ALL_AT_EXIT = "trap 'kill -9 $started' EXIT\n"
_LAUNCH = '{command} </dev/null >"{log}" 2>&1 & started="$started $!"; echo "= $!"\n'
# The output goes to a file, because a process that the command leaves behind would hold a pipe open.
_RUN = """file=$(mktemp -p /dev/shm); exec 3>"$file" 4<"$file"; rm "$file"
printf %s '{stdin}' | base64 -d | timeout -s KILL {seconds:f} {command} >&3 2>&3 3>&- 4<&-
status=$?; head -c {limit} <&4 | base64 -w 65536; echo "= $status"
"""
_ENDED = ProcessResult(-signal.SIGKILL, b"", "the sandbox's shell ended, and all background processes with it")


class ResidentShell:
    """It starts with the first background process. An agent may kill it, and the next one then starts another."""

    def __init__(self) -> None:
        self._stack = AsyncExitStack()
        self._pipes: Pipes | None = None

    @property
    def is_running(self) -> bool:
        return self._pipes is not None and not self._pipes.output.at_eof()

    async def launch(self, backend: Backend, argv: Sequence[str], log: str) -> int | None:
        """Start a process whose output goes to the file `log`, and return its id in the sandbox."""
        if not self.is_running:
            await self.close()
            self._pipes = await self._stack.enter_async_context(backend.spawn(["/bin/sh", "-s"]))
            self._pipes.write(_PRELUDE.encode())
            if not backend.keeps_processes:
                self._pipes.write(_END_ALL_AT_EXIT.encode())
        reply = await self._ask(_LAUNCH.format(command=shlex.join(argv), log=log), 0)
        return reply.status if reply else None

    async def run(self, argv: Sequence[str], seconds: float, stdin: bytes) -> ProcessResult:
        """Run a command beside the background processes, where it can see them and reach their ports."""
        encoded = base64.b64encode(stdin).decode()
        started = time.monotonic()
        reply = await self._ask(
            _RUN.format(stdin=encoded, seconds=seconds, command=shlex.join(argv), limit=MAX_OUTPUT + 1), seconds
        )
        if reply is None:
            return _ENDED
        timed_out = reply.status == 128 + signal.SIGKILL and time.monotonic() - started >= seconds
        killed = killed_because(seconds if timed_out else None, len(reply.output))
        return ProcessResult(-signal.SIGKILL if killed else reply.status, reply.output, killed)

    async def close(self) -> None:
        self._pipes = None
        await self._stack.aclose()

    async def _ask(self, script: str, seconds: float) -> ProcessResult | None:
        """Send a script that answers in lines of base64, and then `= NUMBER`. Any other answer ends the shell."""
        assert self._pipes
        reply = None
        try:
            with suppress(TimeoutError, ValueError):
                async with asyncio.timeout(seconds + GRACE_SECONDS):
                    self._pipes.write(script.encode())
                    reply = await _read_reply(self._pipes.output)
        finally:
            if reply is None:
                await self.close()
        return reply


async def _read_reply(lines: asyncio.StreamReader) -> ProcessResult | None:
    output = bytearray()
    while len(output) <= MAX_OUTPUT + 1 and (line := await lines.readline()):
        if line.startswith(b"= "):
            return ProcessResult(int(line.removeprefix(b"= ")), bytes(output))
        output += base64.b64decode(line)
    return None
