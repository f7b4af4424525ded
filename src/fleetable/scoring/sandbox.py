"""The sandbox in which a scorer runs its own commands."""

from fleetable.sandbox.process import ProcessResult
from fleetable.sandbox.workspace import Workspace


class ScoringSandbox:
    """A throwaway copy of a trial's workspace. A relative path starts from its working folder."""

    def __init__(self, workspace: Workspace, preamble: str) -> None:
        self._workspace = workspace
        self._preamble = preamble

    async def exec(self, script: str, seconds: float | None = None) -> ProcessResult:
        """Run a shell script, by default for at most `sandbox.seconds`. It finds the answer in $FLEETABLE_ANSWER."""
        return await self._workspace.shell(f"{self._preamble}\n{script}", seconds)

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
