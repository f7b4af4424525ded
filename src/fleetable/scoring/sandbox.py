"""The sandbox in which a scorer runs its own commands."""

import re
import shlex
from typing import NamedTuple

from fleetable.core.outcomes import Unavailable
from fleetable.sandbox.process import ProcessResult
from fleetable.sandbox.workspace import Workspace
from fleetable.scoring.runner_output import missing_runner, ran_no_test


class RunOfTests(NamedTuple):
    finished: ProcessResult
    ran_no_test: bool
    """Whether the test runner said that it found no test, or skipped them all."""


class ScoringSandbox:
    """A throwaway copy of a trial's workspace. A relative path starts from its working folder."""

    def __init__(self, workspace: Workspace, preamble: str) -> None:
        self._workspace = workspace
        self._preamble = preamble

    async def exec(self, script: str, seconds: float | None = None) -> ProcessResult:
        """Run a shell script, by default for at most `sandbox.seconds`. It finds the answer in $FLEETABLE_ANSWER."""
        return await self._workspace.shell(f"{self._preamble}\n{script}", seconds)

    async def run_tests(self, script: str, seconds: float | None = None) -> RunOfTests:
        """Run a script as `exec` does. It raises `Unavailable` if the script's test runner is not installed."""
        finished = await self.exec(script, seconds)
        await self._check_runner(script, finished)
        return RunOfTests(finished, ran_no_test(finished.text))

    async def read(self, path: str) -> bytes:
        """The contents of a file. It raises `FileNotFoundError` if there is no such file to read."""
        finished = await self._workspace.run(["cat", "--", self._workspace.backend.inner_path(path)])
        if finished.killed:
            raise OSError(f"{path} can't be read: the reader {finished.killed}")
        if finished.status:
            raise FileNotFoundError(finished.text.strip())
        return finished.output

    async def write(self, path: str, content: bytes) -> None:
        """Create or replace a file, and the folders above it."""
        script = 'mkdir -p -- "$(dirname -- "$1")" && cat > "$1"'
        finished = await self._workspace.run(
            ["/bin/sh", "-c", script, "sh", self._workspace.backend.inner_path(path)], content
        )
        if finished.status:
            raise OSError(f"{path} can't be written: {finished.summary}")

    async def _check_runner(self, script: str, finished: ProcessResult) -> None:
        """The agent's code can print anything, so this looks whether the runner is really missing."""
        if not finished.status or not (missing := missing_runner(finished.text)):
            return
        name, probe = missing
        if re.search(rf"\b{re.escape(name)}\b", script) and (await self.exec(shlex.join(probe))).status:
            raise Unavailable(f"the tests can't run, since the sandbox has no `{name}`")
