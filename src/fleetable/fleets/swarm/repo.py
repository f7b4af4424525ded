"""What one swarm works on: its repository, its queue and its checkouts."""

import os
import re
import tempfile
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Self

from fleetable.agent.trial import workspaces_of
from fleetable.fleets.swarm.queue import MergeQueue
from fleetable.fleets.team import Team
from fleetable.sandbox.checkout import REPOSITORY, Checkout
from fleetable.sandbox.files import remove
from fleetable.sandbox.git import Repository, printable

_TEST = re.compile(r"(^|[/_.-])(tests?|spec)([/_.-]|$)", re.IGNORECASE)
_SWAYS_PYTHON = ("conftest.py", "pytest.ini", "sitecustomize.py", "unittest.py", "pytest.py", "unittest", "pytest")


class SwarmRepo:
    def __init__(self, team: Team, repository: Repository, start: str, files: list[str]) -> None:
        self.team, self.repository, self.start, self.files = team, repository, start, files
        self._state = MergeQueue(start)
        self.queue = team.share("queue", self._state)

    @classmethod
    async def open(cls, team: Team, source: str, commit: str) -> Self:
        """From a commit of another repository, or else from the study's `workspace`."""
        trial = team._trial
        repository = Repository(workspaces_of(trial.runtime.folder.state, trial.log.trial) / REPOSITORY)

        async def begin() -> tuple[str, list[str]]:
            remove(repository.path)
            await repository.create()
            if source:
                start = await repository.fetch(trial.runtime.folder.path(source).resolve(), commit)
            else:
                with tempfile.TemporaryDirectory() as empty:
                    seed = trial.workspace().seed or Path(empty)
                    tree = await repository.tree_of(seed.resolve(), repository.path / "index")
                start = await repository.commit(tree, [], "Start", "fleetable")
            await repository.run("update-ref", "refs/heads/main", start)
            return start, printable(await repository.run("ls-tree", "-r", "-z", "--name-only", start)).split("\0")

        return cls(team, repository, *await team.record(begin, name="begin"))

    def head(self) -> str:
        """For effects alone, since it runs ahead of a fleet that is catching up."""
        return self._state.head

    def checkout(self, name: str, head: Callable[[], str] | None = None) -> Checkout:
        trial = self.team._trial
        home = self.repository.path.with_name(name)
        made = Checkout(
            trial.settings.sandbox, trial.runtime.folder, home, trial.item.row, self.repository, head or self.head
        )
        trial.put_workspace(made)
        return made


def guard(files: Sequence[str], check: str, patterns: Sequence[str], *, tests: bool) -> Callable[[str], bool]:
    """Says whether a path is protected. With `tests`, so are the check's own scripts, and the tests that were there."""
    programs = re.findall(r"(?:^|[;&|(\n])\s*(?:(?:ba)?sh\s+)?([\w./-]+)", check)
    scripts = [word for word in re.findall(r"[\w./-]+", check) if re.search("check|verify", word, re.IGNORECASE)]
    named = {os.path.normpath(word) for word in programs + scripts} | ({"Makefile"} if "make" in programs else set())
    own = {file for file in files if tests and (_TEST.search(file) or file in named or file.partition("/")[0] in named)}
    globs = [os.path.normpath(pattern).lstrip("/") for pattern in patterns]

    def is_protected(path: str) -> bool:
        parts = PurePosixPath(path)
        if path in own or (tests and (parts.name == "conftest.py" or parts.parts[0] in _SWAYS_PYTHON)):
            return True
        return any(fnmatchcase(str(place), glob) for place in (parts, *parts.parents[:-1]) for glob in globs)

    return is_protected
