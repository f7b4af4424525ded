"""A workspace that holds a commit of a repository. It is made, and brought up to date, when a command needs it."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from fleetable.core.files import write_whole
from fleetable.core.folder import Folder
from fleetable.core.items import Row
from fleetable.sandbox import live_files
from fleetable.sandbox.git import Repository
from fleetable.sandbox.project.setups import Setups
from fleetable.sandbox.project.workspace import ProjectWorkspace
from fleetable.sandbox.settings import SandboxSettings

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


def with_history(settings: SandboxSettings, repository: Repository, inner: str = HISTORY) -> SandboxSettings:
    """Let commands read a repository's objects at this path."""
    return settings.model_copy(update={"mounts": settings.mounts | {inner: str(repository.path / "objects")}})


def history_path(settings: SandboxSettings, repository: Repository, inner: str = HISTORY) -> str:
    return inner if settings.is_isolated else str(repository.path / "objects")


class Checkout(ProjectWorkspace):
    """The `.git` in it is for the agent's own `git diff` and `git log`. The host reads nothing there."""

    def __init__(
        self,
        settings: SandboxSettings,
        folder: Folder,
        home: Path,
        row: Row,
        repository: Repository,
        head: Callable[[], str],
        setups: Setups | None = None,
    ) -> None:
        settings = with_history(settings, repository).model_copy(update={"snapshots": False})
        super().__init__(settings, folder, home, row, "", setups=setups)
        self._repository = repository
        self._head = head
        self._index = home / "index"
        self._base = home / "base"
        self._pending = home / "pending"

    async def commit(self, message: str, author: str) -> Changeset | None:
        """Commit what was changed here on top of its base. It returns None if nothing was."""
        if not self.exists:
            return None
        if not self.is_live:
            await self.settle()
        await self._catch_up()
        base = self._base.read_text()
        async with self._files_for_git() as folder:
            tree = await self._repository.tree_of(folder, self._index, self.never_committed())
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
        if not self.is_live:
            await self.close(keep=True)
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
                await self._start()
            else:
                await self._create()
        self._ready = True

    async def _start(self) -> None:
        """The files come first, since the set-up depends on them."""
        if not self.exists:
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
        repository = self._repository
        # The agent's own index holds the base alone, so that `git diff` shows its work and `git checkout` undoes it.
        index = self._index if tree == base else None
        async with self._files_for_git() as folder:
            await repository.check_out(tree, folder, self._index)
            objects = history_path(self.settings, repository)
            await repository.show_history(folder, base, objects, index, self.never_committed())
        write_whole(self._base, base)
        self._pending.unlink()

    @asynccontextmanager
    async def _files_for_git(self) -> AsyncIterator[Path]:
        """Open a folder with the agent's files, in which nothing changes while git works there.

        A running agent could swap a folder for a link, and so lead git to the host's files. Git then gets a private
        copy, and what it changes in that is passed on.
        """
        if not (self.is_live and self.exists):
            yield self.path
            return
        private = self._home / "private"
        private.mkdir(exist_ok=True)
        await self._on_disk(_mirror, self.path, private, {".git", *self.installation.made_in_project})
        before = await self._on_disk(live_files.listing, private)
        yield private
        after = await self._on_disk(live_files.listing, private)
        if ".git" in after:
            await self._on_disk(live_files.remove, self.path, [".git"])
        await self._on_disk(live_files.pass_on, private, self.path, before, after)


def _mirror(source: Path, target: Path, left_out: set[str]) -> None:
    live_files.pass_on(source, target, live_files.listing(target), live_files.listing(source, left_out.__contains__))
