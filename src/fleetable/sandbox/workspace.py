"""A private folder and the sandbox around it, made when the first command needs them."""

import asyncio
import errno
import shlex
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, TypeVar

from fleetable.core.folder import Folder
from fleetable.core.items import Row
from fleetable.core.prompts import clip
from fleetable.core.remote import CURRENT_CLUSTER
from fleetable.core.templates import render
from fleetable.core.threads import call
from fleetable.sandbox.backend import Backend
from fleetable.sandbox.errors import DiskFull, SandboxError, stop_if_disk_is_full
from fleetable.sandbox.files import copy_into, remove
from fleetable.sandbox.kinds import backend_class
from fleetable.sandbox.process import ProcessResult
from fleetable.sandbox.resident import ResidentShell
from fleetable.sandbox.settings import SandboxSettings
from fleetable.sandbox.snapshots import Snapshot, Snapshots

T = TypeVar("T")

ANSWER = "/fleetable/answer.txt"
MAX_SCRIPT = 100_000
"""The longest script, in bytes. Linux takes 128 KiB in one argument."""


def refusal_of(script: str) -> str:
    """Say why no shell can take this script, or nothing if one can."""
    if len(script.encode()) > MAX_SCRIPT or "\0" in script:
        return f"A command can't hold a null byte or pass {MAX_SCRIPT:,} bytes. Write a file."
    return ""


class Workspace:
    def __init__(
        self,
        settings: SandboxSettings,
        folder: Folder,
        home: Path,
        row: Row,
        seed: str,
        recorded: Iterable[Snapshot] = (),
    ) -> None:
        self.settings = settings
        self.name = home.name
        self.lock = asyncio.Lock()
        """A caller holds this from a command's start until its step is committed, so commands keep their order."""
        self.preamble = ""
        """Each script starts with this line of shell."""
        self.refusal = ""
        """If this is set, each script fails with it."""
        self._resident = ResidentShell()
        self._folder = folder
        self._home = home
        self._row = row
        self._seed = seed
        self._root = home / "files"
        self._snapshots = Snapshots(self.name, self._root, home / "objects", recorded) if settings.snapshots else None
        self._backend: Backend | None = None
        self._ready = False
        self._preparing = asyncio.Lock()

    @property
    def path(self) -> Path:
        """The working folder, on this machine."""
        return self._root / "work"

    @property
    def seed(self) -> Path | None:
        """The folder that this workspace starts as a copy of, if there is one."""
        return self._folder.path(name) if (name := render(self._seed, self._row)) else None

    @property
    def exists(self) -> bool:
        """Whether this run or an earlier one has made the workspace and set it up."""
        return (self._home / "ready").exists()

    @property
    def backend(self) -> Backend:
        if self._backend is None:
            image = render(self.settings.image, self._row)
            self._backend = backend_class(self.settings, self._folder)(self.settings, self._folder, self._root, image)
        return self._backend

    def as_left(self) -> Path | None:
        """The working folder as the agents left it. If no command ever ran, it is made now, since a scorer may write."""
        if not self.path.exists() and self.seed:
            copy_into(self.seed, self.path)
        return self.path if self.path.exists() else None

    async def run(self, argv: Sequence[str], stdin: bytes = b"", seconds: float | None = None) -> ProcessResult:
        await self.prepare()
        joins_background = self._resident.is_running and self.backend.isolates_commands
        run = self._resident.run if joins_background else self.backend.run
        return self._unless_disk_is_full(await run(argv, seconds or self.settings.seconds, stdin))

    async def shell(self, script: str, seconds: float | None = None) -> ProcessResult:
        if refusal := self.refusal or refusal_of(script):
            return ProcessResult(2, refusal.encode())
        await self.prepare()
        return await self.run([*self.backend.shell, self.preamble + script], b"", seconds)

    @property
    def allows_background(self) -> bool:
        """A snapshot can't hold a process, and a sandbox on another machine only has its files brought back."""
        return not (self.settings.snapshots or CURRENT_CLUSTER.get() or self.settings.is_remote(self._folder))

    async def start_in_background(self, script: str, log: str) -> int | None:
        """Start a script that runs until the workspace is closed or copied. Return its process id, if it started."""
        await self.prepare()
        return await self._resident.launch(self.backend, [*self.backend.shell, self.preamble + script], log)

    @property
    def has_background(self) -> bool:
        return self._resident.is_running

    async def end_background(self) -> None:
        await self._resident.close()

    async def snapshot(self) -> Snapshot | None:
        return await self._on_disk(self._snapshots.take) if self._snapshots and self._ready else None

    async def restore_from(self, other: Path) -> bool:
        """Make the files those of the last recorded snapshot, if the ended workspace at `other` has their contents."""
        snapshots = self._snapshots
        if not (snapshots and await self._on_disk(snapshots.gather, other / "objects", other / "files")):
            return False
        await self._on_disk(snapshots.restore)
        await self._on_disk((self._home / "ready").touch)
        return True

    async def prepare(self) -> None:
        """Make the workspace, or take up one that an earlier run left, as of its last recorded step."""
        if not self._ready:
            async with self._preparing:
                if not self._ready:
                    await self._prepare()

    async def _prepare(self) -> None:
        if self._snapshots and self._snapshots.number:
            await self._on_disk(self._snapshots.restore)
        elif self._snapshots or not self.exists:
            await self._create()
        await self.backend.start()
        self._ready = True

    async def copy(self, name: str, files: dict[str, list[Path]]) -> "Workspace":
        """Make a copy with more files in it. They are keyed by their folder inside, and "" is the working folder."""
        settings = self.settings.model_copy(update={"snapshots": False})
        copy = Workspace(settings, self._folder, self._home.with_name(name), self._row, self._seed)
        await copy.prepare_from(self, files)
        return copy

    async def prepare_from(self, original: "Workspace", files: dict[str, list[Path]]) -> None:
        """Make this workspace as a copy of another, with more files in it."""
        self.backend.writable = {inner: self._home / f"extra-{n}" for n, inner in enumerate(files) if inner}
        if original.exists:
            await original.end_background()  # nothing may change the files while the host reads them
            await self.discard()
            self.preamble = original.preamble
            self.backend.layers = original.backend.layers
            await self._on_disk(copy_into, original.backend.root, self._root)
            await self.backend.inherit(original.backend)
        else:
            await self._create()
        for inner, sources in files.items():
            for source in sources:
                await self._on_disk(copy_into, source, self.backend.writable.get(inner, self.path))
        await self._start()
        self._ready = True

    @asynccontextmanager
    async def throwaway(
        self, name: str, answer: str, files: dict[str, list[Path]] | None = None
    ) -> AsyncIterator[tuple["Workspace", str]]:
        """Open a temporary copy to run a check in. It comes with a line of shell that says where the answer is."""
        copy = await self.copy(name, {"/fleetable": []} | (files or {}))
        try:
            path = copy.backend.inner_path(ANSWER)
            await copy.run(["/bin/sh", "-c", 'cat > "$1"', "sh", path], answer.encode(errors="replace"))
            yield copy, f"export FLEETABLE_ANSWER={shlex.quote(path)}"
        finally:
            await copy.discard()

    async def close(self, *, keep: bool) -> None:
        """Close the sandbox. Its files stay, for scoring again and for people to read. With `keep`, a later run goes on."""
        await self.end_background()
        if self._backend:
            await self._backend.close(keep=keep)
        self._ready = False
        if self._snapshots and not keep:
            await self._on_disk(self._snapshots.prune)

    async def discard(self) -> None:
        """Close the sandbox and remove its files."""
        await self.close(keep=False)
        await self._on_disk(remove, self._home)

    async def _create(self) -> None:
        await self._on_disk(remove, self._home)
        for part in ("work", "tmp"):
            await self._on_disk((self._root / part).mkdir, 0o755, True)
        await self.backend.populate()
        if self.seed:
            await self._on_disk(copy_into, self.seed, self.path)
        await self._start()
        if script := render(self.settings.setup, self._row):
            finished = self._unless_disk_is_full(await self.backend.set_up(script))
            if finished.status:
                problem = finished.killed or f"exit status {finished.status}"
                raise SandboxError(f"`sandbox.setup` failed ({problem}): {clip(finished.text.strip(), 1000)}")
        await self._on_disk((self._home / "ready").touch)

    async def _start(self) -> None:
        for folder in self.backend.writable.values():
            folder.mkdir(exist_ok=True)
        await self.backend.start()

    def _unless_disk_is_full(self, finished: ProcessResult) -> ProcessResult:
        stop_if_disk_is_full(self._home, finished.status, finished.output, self.settings.file_mb << 20)
        return finished

    async def _on_disk(self, function: Callable[..., T], *arguments: Any) -> T:
        try:
            return await call(function, *arguments)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise DiskFull.at(self._home) from None
            raise SandboxError(f"the workspace can't be read or written: {error}") from None
