"""The coworker keeps a private copy of each repository, pushes to its remote, and may reach its forge."""

import asyncio
import base64
import os
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp

from fleetable.apps.coworker.forge import Forge
from fleetable.apps.coworker.jobs import Change, State
from fleetable.apps.coworker.settings import Author, Repo
from fleetable.core.errors import InputError
from fleetable.core.folder import Folder
from fleetable.core.hashing import digest
from fleetable.core.network import ca_bundle
from fleetable.sandbox.git import Merged, Repository
from fleetable.sandbox.project.changes import diffstat

_PROXY_VARIABLES = ("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY")
_TO_CONNECT = ("HOME", "SSH_AUTH_SOCK", "GIT_SSH_COMMAND", "GIT_SSL_CAINFO", *_PROXY_VARIABLES)
_LEAVE_FILES = "--receive-pack=git -c receive.denyCurrentBranch=refuse receive-pack"


class Remote:
    def __init__(self, repo: Repo, author: Author, folder: Folder, http: aiohttp.ClientSession) -> None:
        self.repo = repo
        self._author = author
        self.forge = Forge(repo, http) if repo.forge else None
        self._url = str(folder.path(repo.url).resolve()) if repo.is_local else repo.url
        self.git = Repository(folder.state / "repos" / f"{digest(self._url)}.git")
        self._fetching = asyncio.Lock()
        self._created = False
        self._env = {name: value for name, value in os.environ.items() if name.upper() in _TO_CONNECT}
        if bundle := ca_bundle():
            self._env.setdefault("GIT_SSL_CAINFO", bundle)
        if token := repo.token():  # not in the URL or the arguments, which others can read
            header = "Authorization: Basic " + base64.b64encode(f"x-access-token:{token}".encode()).decode()
            self._env |= {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "http.extraHeader", "GIT_CONFIG_VALUE_0": header}

    async def base(self) -> tuple[str, str]:
        """Return the branch that changes start from, and its commit."""
        name = self.repo.base
        if not name:
            first = (await self._list("--symref", "--", self._url, "HEAD")).partition("\t")[0]
            name = first.removeprefix("ref: refs/heads/") if first.startswith("ref: ") else "HEAD"
        commit = await self.tip(name)
        if not commit:
            raise InputError(f"{self.repo.url} has no commit on `{name}`. Name the branch to start from as its base.")
        return name, commit

    async def tip(self, branch: str) -> str | None:
        """Fetch a branch, if it is there."""
        ref = "HEAD" if branch == "HEAD" else f"refs/heads/{branch}"
        own = f"refs/fetched/{digest(branch)}"
        if ref not in (await self._list("--", self._url, ref)).split():
            return None
        async with self._fetching:
            (self.git.path / f"{own}.lock").unlink(missing_ok=True)  # a fetch was killed
            await self.git.fetch(self._url, f"+{ref}:{own}", self._env)
            return await self.git.run("rev-parse", own)

    async def state_of(self, change: Change) -> State:
        if self.forge and change.number:
            return (await self.forge.pull(change.number)).state
        if change.state != "pushed" or not (base := await self.tip(change.base)):
            return change.state
        # If merging would change nothing, it is merged. That also holds once it was squashed or rebased.
        if (await self.git.merge(base, change.start)).tree == await self.git.run("rev-parse", f"{base}^{{tree}}"):
            return "merged"
        return "pushed" if await self.tip(change.branch) else "closed"

    async def check_out(self, commit: str, folder: Path) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            await self.git.check_out(commit, folder, Path(scratch) / "index")

    async def commit(self, folder: Path, start: str, parents: list[str], message: str, exclude: Sequence[str]) -> str:
        """Commit a folder's files. Return an empty string if they are still those of the tree that they started from."""
        if folder.is_symlink() or not folder.is_dir():  # an agent made that, and a link could lead anywhere
            return ""
        async with self._index_of(start) as index:
            tree = await self.git.tree_of(folder, index, exclude)
        if not await self.git.changed(start, tree):
            return ""
        return await self.git.commit(tree, parents, message, self._author.name, self._author.email)

    async def left_out(self, folder: Path, commit: str, exclude: Sequence[str]) -> list[str]:
        """List what a folder holds beyond this commit of it, and beyond what matches `exclude`."""
        async with self._index_of(commit) as index:
            return await self.git.untracked(folder, index, exclude)

    async def merged(self, ours: str, theirs: str) -> Merged:
        return await self.git.merge(ours, theirs)

    async def conflicts_of(self, change: Change, commit: str) -> tuple[str, list[str]]:
        """Return the base's commit, and the files in which this commit of the branch conflicts with it."""
        base = await self.tip(change.base) or ""
        await self.tip(change.branch)  # this fetches the commit
        return base, (await self.git.merge(commit, base)).conflicts

    async def has_markers(self, commit: str, files: list[str]) -> bool:
        return bool(files and await self.git.run("grep", "-lE", "^(<{7}|>{7}) ", commit, "--", *files, ok=1))

    async def files_between(self, before: str, after: str) -> list[str]:
        return await self.git.changed(before, after)

    async def files_of(self, change: Change, commit: str) -> list[str]:
        """List the files that merging this commit of the branch would change."""
        base = await self.tip(change.base)
        await self.tip(change.branch)  # this fetches the commit
        return await self.git.changed(await self.git.run("merge-base", base or "", commit), commit)

    async def diffstat(self, change: Change, commit: str) -> str:
        """What merging this commit of the branch would change."""
        return await diffstat(self.git, await self.tip(change.base) or change.start, commit)

    async def push(self, commit: str, branch: str) -> None:
        """Push a commit to a branch, never with force."""
        options = ["--quiet"]
        if self.repo.is_local:
            options.append(_LEAVE_FILES)
        await self.git.run("push", *options, "--", self._url, f"{commit}:refs/heads/{branch}", env=self._env)

    @asynccontextmanager
    async def _index_of(self, tree: str) -> AsyncIterator[Path]:
        with tempfile.TemporaryDirectory() as scratch:
            index = Path(scratch) / "index"
            await self.git.run("read-tree", tree, env={"GIT_INDEX_FILE": str(index)})
            yield index

    async def _list(self, *arguments: str) -> str:
        async with self._fetching:
            if not self._created:
                await self.git.create()
                self._created = True
        return await self.git.run("ls-remote", *arguments, env=self._env)
