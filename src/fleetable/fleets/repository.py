"""A trial's own git repository, from which its agents get checkouts."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from fleetable.agent.trial import TrialState
from fleetable.core.threads import call
from fleetable.fleets.heads import head_at, note_head
from fleetable.sandbox.checkout import REPOSITORY, Checkout, history_path, with_history
from fleetable.sandbox.files import copy_into, remove
from fleetable.sandbox.git import Repository
from fleetable.sandbox.project.setups import SETUPS, ProjectEnvironment, Setups

_FIRST_DATE = 1_735_689_600
"""With shared steps, a history that has no earlier commit starts on 1 January 2025."""


class TrialRepository(Repository):
    """`Team.repository` opens one. Its async methods, and those of its checkouts, are effects for `Team.record`."""

    def __init__(self, trial: TrialState) -> None:
        super().__init__(trial.home / REPOSITORY)
        self._trial = trial
        self.start = ""
        """The id of the commit that the work starts from."""
        self.files: list[str] = []
        """The paths in that commit."""
        self._setups: Setups | None = None

    async def fill(self, source: str, commit: str) -> tuple[str, list[str]]:
        """Start afresh from a commit of another repository, or else from the arm's `workspace`."""
        remove(self.path)
        if rebuild := self._trial.rebuild:  # Commits that were made again would have other ids than the recorded ones.
            await call(copy_into, rebuild.origin / REPOSITORY, self.path)
            await self.move_branch(self.start)
            return self.start, self.files
        await self.create()
        if source:
            start = await self.fetch(self._trial.runtime.folder.path(source).resolve(), f"{commit}:refs/start")
        else:
            with tempfile.TemporaryDirectory() as empty:
                seed = self._trial.workspace().seed or Path(empty)
                tree = await self.tree_of(seed.resolve(), self.path / "index")
            start = await self.commit(tree, [], "Start", "fleetable")
        await self.move_branch(start)
        return start, await self.files_in(start)

    async def _date_after(self, parents: Sequence[str]) -> str:
        """Agents read commits' ids. With shared steps the same work must get the same id, so the clock plays no part."""
        if not self._trial.log.sharing:
            return ""
        latest = int(await self.run("log", "-1", "--format=%ct", *parents)) if parents else _FIRST_DATE
        return f"@{latest + 1} +0000"

    def share_setups(self, *, detect: bool) -> Setups:
        """From now on, checkouts get a copy of one set-up, where each would run `sandbox.setup` itself."""
        trial = self._trial
        settings = with_history(trial.settings.sandbox, self)
        home = trial.home / SETUPS
        self._setups = Setups(settings, trial.runtime.folder, home, trial.item.row, detect, trial.put_workspace)
        return self._setups

    async def set_up_start(self) -> ProjectEnvironment:
        """Set up the commit that the work starts from. It follows `share_setups`."""
        setups = self._setups
        assert setups
        if not setups.may_have_work:
            return ProjectEnvironment()
        source, index = setups.home / "start", setups.home / "index"
        await self.check_out(self.start, source, index)
        await self.show_history(source, self.start, history_path(setups.settings, self), index)
        return await setups.first(source)

    async def move_branch(self, commit: str) -> None:
        """Point the branch `main` at a commit."""
        (self.path / "refs/heads/main.lock").unlink(missing_ok=True)  # Only a crash leaves one.
        await self.run("update-ref", "refs/heads/main", commit)

    def checkout(self, name: str, head: Callable[[], str]) -> Checkout:
        """Make the workspace of this name a checkout. A private agent of that name works in it, and `main` is scored.

        `head` returns the commit to hold. It is asked when the files are first needed, and after each `update`.
        """
        trial, log = self._trial, self.path / "checkouts" / name

        def noted_head() -> str:
            return head_at(log, trial.rebuild.moment) if trial.rebuild else note_head(log, head())

        settings = self._setups.settings if self._setups else trial.settings.sandbox
        checkout = Checkout(
            settings, trial.runtime.folder, trial.home / name, trial.item.row, self, noted_head, self._setups
        )
        trial.put_workspace(checkout)
        return checkout
