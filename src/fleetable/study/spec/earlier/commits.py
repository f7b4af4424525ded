"""A study's files as a git commit has them. The user's work tree, index and branches are only read."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from fleetable.core.errors import InputError, shorten
from fleetable.core.folder import Folder
from fleetable.core.hashing import is_litter
from fleetable.core.opened_files import OpenedFiles


class Commit:
    """A commit of the repository that holds a folder."""

    def __init__(self, folder: Path, ref: str) -> None:
        try:
            self.repository = Path(_git(folder, "rev-parse", "--show-toplevel")).resolve()
        except _GitFailed as error:
            raise InputError(f"this is in no git repository that git will read ({error}).", folder) from None
        try:
            self.id = _git(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
        except _GitFailed:
            remedy = "Check the name, or fetch it. In CI, a checkout has only one commit unless it is told otherwise."
            raise InputError(f"git has no commit `{ref}`. {remedy}", self.repository) from None

    @cached_property
    def changed(self) -> list[Path]:
        """The tracked files that differ between the commit and the work tree."""
        return self._paths("diff", "--name-only", "-z", "--no-renames", "--no-relative", self.id, "--")

    def text(self, path: Path) -> str | None:
        """The text that the commit has in place of this file, if it has one."""
        try:
            return _git(self.repository, "show", f"{self.id}:{path.resolve().relative_to(self.repository)}")
        except _GitFailed:
            return None

    @contextmanager
    def checked_out(self, today: Folder) -> Iterator["FolderAtCommit"]:
        """All of the commit is checked out, since a study may name files anywhere in its repository."""
        with tempfile.TemporaryDirectory(prefix="fleetable-") as name:
            tree = Path(name).resolve() / self.id[:8]
            tree.mkdir()
            variables = {"GIT_INDEX_FILE": f"{name}/index"}
            settings = ("-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false")
            try:
                _git(self.repository, *settings, "read-tree", self.id, **variables)
                _git(self.repository, *settings, "checkout-index", "--all", f"--prefix={tree}/", **variables)
            except _GitFailed as error:
                raise InputError(f"git can't check out {self.id[:8]}: {error}", self.repository) from None
            yield FolderAtCommit(today, self.repository, tree, self._link_ignored(tree))

    def _link_ignored(self, tree: Path) -> list[Path]:
        """What git ignores has no past, so both sides get today's: downloaded data, builds and installed packages."""
        links = []
        for path in sorted(self._paths("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")):
            link = tree / path.relative_to(self.repository)
            if (
                not is_litter(link.relative_to(tree))
                and not os.path.lexists(link)
                and link.parent.resolve().is_relative_to(tree)
            ):
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(path)
                links.append(link)
        return links

    def _paths(self, *arguments: str) -> list[Path]:
        try:
            return [self.repository / name for name in _git(self.repository, *arguments).split("\0") if name]
        except _GitFailed as error:
            raise InputError(f"`git {arguments[0]}` failed: {error}", self.repository) from None


class FolderAtCommit(Folder):
    """A study's folder in a checkout. It shares today's journal."""

    def __init__(self, today: Folder, repository: Path, tree: Path, links: list[Path]) -> None:
        super().__init__(tree / today.root.resolve().relative_to(repository), today.state)
        self.tree = tree
        self.of_items: set[str] = set()
        """The names of the files that belong to items. These are today's, as the items are."""
        # Its code should read the checkout. What it reads of the work tree is noted.
        self.code.opened = OpenedFiles(today.root)
        self.code.opened.watch_all_of(repository)
        self._today = today
        self._repository = repository
        self._links = links

    def path(self, name: str) -> Path:
        todays = Path(os.path.normpath(self._today.root.resolve() / Path(name).expanduser()))
        if name in self.of_items or not todays.is_relative_to(self._repository):
            return self._today.path(name)
        path = self.tree / todays.relative_to(self._repository)
        if not path.exists():
            raise InputError(f"the commit has no `{name}`, which its study names.")
        self._copy_links_within(path)
        return path

    def _copy_links_within(self, folder: Path) -> None:
        """A folder's digest, and a sandbox that starts from it, would take a link for what it is."""
        for link in self._links:
            if folder in link.parents and link.is_symlink():
                source = link.readlink()
                link.unlink()
                if source.is_dir() and not source.is_symlink():
                    shutil.copytree(source, link, symlinks=True)
                else:
                    shutil.copy2(source, link, follow_symlinks=False)


class _GitFailed(Exception):
    """Its text is what git said."""


def _git(folder: Path, *arguments: str, **variables: str) -> str:
    """Run git with the user's own settings, unlike `sandbox.git`, since a checkout needs their filters, such as LFS."""
    try:
        done = subprocess.run(
            ["git", *arguments], cwd=folder, env=os.environ | variables, stdin=subprocess.DEVNULL, capture_output=True
        )
    except FileNotFoundError:
        raise InputError("This needs git. Install it.") from None
    if done.returncode:
        raise _GitFailed(shorten(" ".join(done.stderr.decode(errors="replace").split()), 300))
    return os.fsdecode(done.stdout).removesuffix("\n")
