"""A workspace that holds a commit of a repository. It is made, and brought up to date, when a command needs it."""

import shutil
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from fleetable.core.files import write_whole
from fleetable.core.folder import Folder
from fleetable.core.items import Row
from fleetable.sandbox.files import remove
from fleetable.sandbox.git import Repository
from fleetable.sandbox.settings import SandboxSettings
from fleetable.sandbox.workspace import Workspace

REPOSITORY = ".repository"
"""Among a trial's workspaces."""
HISTORY = "/fleetable-history"
_NEWEST = "newest"


class Work(NamedTuple):
    commit: str
    base: str
    paths: list[str]


class Checkout(Workspace):
    """Its `.git` is for the agent's own `git diff` and `git log`. The host keeps its own index, and reads nothing there."""

    def __init__(
        self,
        settings: SandboxSettings,
        folder: Folder,
        home: Path,
        row: Row,
        repository: Repository,
        head: Callable[[], str],
    ) -> None:
        mounts = settings.mounts | {HISTORY: str(repository.path / "objects")}
        super().__init__(settings.model_copy(update={"snapshots": False, "mounts": mounts}), folder, home, row, "")
        self._repository, self._head = repository, head
        self._index, self._base, self._pending = (home / name for name in ("index", "base", "pending"))

    async def commit(self, message: str, author: str) -> Work | None:
        """What was changed here, as a commit on top of its base."""
        if not self.exists:
            return None
        await self._catch_up()
        base, tree = self._base.read_text(), await self._repository.tree_of(self.path, self._index)
        if not (paths := await self._repository.changed(base, tree)):
            return None
        return Work(await self._repository.commit(tree, [base], message, author), base, paths)

    async def update(self, unlanded: Work | None) -> list[str]:
        """Move to the newest head, with that work on top of it. Gives the files that now hold conflict markers.

        Only the intent is written here, so a crash at any point loses nothing.
        """
        if not self.exists:
            return []
        head = self._head()
        tree, conflicts = await self._repository.merge(head, unlanded.commit) if unlanded else (_NEWEST, [])
        write_whole(self._pending, f"{tree} {head}")
        self._ready = False
        return conflicts

    @asynccontextmanager
    async def for_a_moment(self) -> AsyncIterator[None]:
        await self.discard()
        try:
            await self.prepare()
            yield
        finally:
            await self.discard()

    async def _prepare(self) -> None:
        async with self._repository.preparing:  # a thousand at once would only take more memory
            if self.exists:
                await self._catch_up()
                await self.backend.start()
            else:
                await self._create()
        self._ready = True

    async def _start(self) -> None:
        """A new workspace gets its files here, before its set-up runs."""
        write_whole(self._pending, f"{_NEWEST} {_NEWEST}")
        await self._catch_up()
        await super()._start()

    async def _catch_up(self) -> None:
        if not self._pending.exists():
            return
        tree, base = self._pending.read_text().split()
        if tree == _NEWEST:
            tree = base = self._head()
            write_whole(self._pending, f"{tree} {base}")
        await self._repository.check_out(tree, self.path, self._index)
        await self._on_disk(self._show_history, base)
        write_whole(self._base, base)
        self._pending.unlink()

    def _show_history(self, base: str) -> None:
        remove(own := self.path / ".git")
        for part in ("refs", "objects/info"):
            (own / part).mkdir(parents=True)
        objects = HISTORY if self.settings.is_isolated else self._repository.path / "objects"
        (own / "objects/info/alternates").write_text(f"{objects}\n")
        (own / "HEAD").write_text(f"{base}\n")
        for source in (self._index, self._repository.path / "shallow"):
            if source.exists():
                shutil.copyfile(source, own / source.name)
