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
"""The name of the repository's folder, beside a trial's workspaces."""
HISTORY = "/fleetable-history"
"""Where commands can read the repository's objects."""
_NEWEST = "newest"


class Changeset(NamedTuple):
    """What was changed in a checkout: a commit, the commit that it is based on, and the paths that differ."""

    commit: str
    base: str
    paths: list[str]


class Checkout(Workspace):
    """The `.git` in it is for the agent's own `git diff` and `git log`. The host reads nothing there."""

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
        self._repository = repository
        self._head = head
        self._index = home / "index"
        self._base = home / "base"
        self._pending = home / "pending"

    async def commit(self, message: str, author: str) -> Changeset | None:
        """Commit what was changed here on top of its base. It returns None if nothing was."""
        if not self.exists:
            return None
        await self._catch_up()
        base = self._base.read_text()
        tree = await self._repository.tree_of(self.path, self._index)
        paths = await self._repository.changed(base, tree)
        if not paths:
            return None
        return Changeset(await self._repository.commit(tree, [base], message, author), base, paths)

    async def update(self, unlanded: Changeset | None) -> list[str]:
        """Move to the newest head, with that work on top of it, and return the files that now hold conflict markers.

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
    async def temporary(self) -> AsyncIterator[None]:
        """Make the checkout afresh, and remove it when the block is left."""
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
        own = self.path / ".git"
        remove(own)
        for part in ("refs", "objects/info"):
            (own / part).mkdir(parents=True)
        objects = HISTORY if self.settings.is_isolated else self._repository.path / "objects"
        (own / "objects/info/alternates").write_text(f"{objects}\n")
        (own / "HEAD").write_text(f"{base}\n")
        for source in (self._index, self._repository.path / "shallow"):
            if source.exists():
                shutil.copyfile(source, own / source.name)
