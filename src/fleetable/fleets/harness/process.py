"""A harness's process, in an empty sandbox of its own with no network. Its pipes are its only way out."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from functools import cache
from importlib.resources import files
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from fleetable.core.outcomes import Ended
from fleetable.fleets.team import Team
from fleetable.sandbox.process import MAX_OUTPUT, Pipes

_Count = Annotated[int, Meta(ge=1)]


class HarnessMessage(Struct):
    """A message from the harness: a request, or how it ended."""

    kind: Literal["ready", "ask", "tool", "agent", "answer", "crash", "loop"]
    text: str = ""
    system: str | None = None
    schema: dict[str, Any] | None = None
    max_tokens: _Count | None = None
    arguments: dict[str, Any] = {}
    tools: list[str] | None = None
    turns: _Count | None = None
    place: str = ""
    lines: list[str] = []
    functions: list[str] = []
    reached: str = ""


class HarnessProcess:
    def __init__(self, pipes: Pipes, seconds: float) -> None:
        self._write = pipes.write
        self._out = pipes.output
        self._seconds = seconds

    async def exchange(self, message: dict[str, Any]) -> HarnessMessage:
        """Send a message, and return the harness's next. Whatever goes wrong here is the harness's own doing."""
        self._write(msgspec.json.encode(message) + b"\n")
        try:
            line = await asyncio.wait_for(self._out.readline(), self._seconds)
            if not line:
                return HarnessMessage("crash", "its process died", place="no line")
            return msgspec.json.decode(line, type=HarnessMessage)
        except TimeoutError:
            return HarnessMessage("loop", f"it was silent for {self._seconds:g} s", place="no line")
        except msgspec.ValidationError as error:
            return HarnessMessage("crash", str(error).replace("$.", ""), place="a call to `env`")
        except (ValueError, RecursionError):
            return HarnessMessage(
                "crash", f"its message is broken, or past {MAX_OUTPUT:,} bytes", place="a call to `env`"
            )

    async def wait_until_ready(self) -> None:
        said = b""
        with contextlib.suppress(TimeoutError):
            while line := await asyncio.wait_for(self._out.readline(), self._seconds):
                if line.startswith(b'{"kind": "ready"'):
                    return
                said += line
        problem = said.decode(errors="replace").strip()[-1000:]
        raise Ended("sandbox_error", f"a harness needs `python3` in the sandbox, and it didn't start: {problem}")


@cache
def _inside() -> str:
    return files(__package__ or "").joinpath("inside.py").read_text("utf-8")


@contextlib.asynccontextmanager
async def start_harness(team: Team) -> AsyncIterator[HarnessProcess]:
    """It runs apart from the trial's workspace, where it could change what is scored without a step."""
    program = ["env", "PYTHONHASHSEED=0", "python3", "-c", _inside()]
    async with team.empty_sandbox() as sandbox, sandbox.backend.spawn(program) as pipes:
        process = HarnessProcess(pipes, sandbox.settings.seconds)
        await process.wait_until_ready()
        yield process
