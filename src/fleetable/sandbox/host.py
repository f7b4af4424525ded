"""No sandbox: commands run as the user, and can reach all that the user can."""

import os
from collections.abc import Sequence
from functools import cache

from fleetable.sandbox.backend import Backend
from fleetable.sandbox.process import Command


@cache
def _lifeline() -> int:
    """The reading end of a pipe whose other end closes when this process dies, however it dies."""
    return os.pipe()[0]


class Host(Backend):
    """Runs the commands on this machine, with all its programs and no isolation."""

    async def start(self) -> None:
        self.workdir = str(self.root / "work")

    def inner_path(self, path: str) -> str:
        inner = next((inner for inner in self.writable if f"{path}/".startswith(f"{inner}/")), None)
        return str(self.writable[inner]) + path.removeprefix(inner) if inner else path

    def command(self, argv: Sequence[str]) -> Command:
        home = str(self.root / "tmp")
        env = {"PATH": os.environ.get("PATH", os.defpath), "HOME": home, "TMPDIR": home, **self.environment()}
        watchdog = f'(read -r _ <&{_lifeline()}; kill -9 0) >/dev/null 2>&1 & exec "$@"'
        return Command(["bash", "-c", watchdog, "bash", *argv], env, self.root / "work", (_lifeline(),))
