"""A workspace that holds a project, with what its set-up made. It is set up again when its dependencies change."""

import os
from collections.abc import Iterable
from pathlib import Path

import msgspec

from fleetable.core.events import announce
from fleetable.core.files import write_whole
from fleetable.core.folder import Folder
from fleetable.core.items import Row
from fleetable.core.prompts import prompt
from fleetable.sandbox import live_files, process
from fleetable.sandbox.errors import SandboxError
from fleetable.sandbox.process import ProcessResult
from fleetable.sandbox.project.setups import Installation, SetupFailed, Setups, equip
from fleetable.sandbox.settings import SandboxSettings
from fleetable.sandbox.snapshots import Snapshot
from fleetable.sandbox.workspace import Workspace

LEFTOVERS = (
    *("__pycache__/", "*.egg-info/", ".venv/", ".tox/", ".pytest_cache/", ".mypy_cache/", ".ruff_cache/"),
    *(".hypothesis/", ".coverage", "node_modules/", ".nyc_output/"),
)
"""Installers and test runners leave these behind, and not every project ignores them."""


class ProjectWorkspace(Workspace):
    """Without `setups` it runs `sandbox.setup` itself, like any workspace."""

    def __init__(
        self,
        settings: SandboxSettings,
        folder: Folder,
        home: Path,
        row: Row,
        seed: str,
        recorded: Iterable[Snapshot] = (),
        setups: Setups | None = None,
    ) -> None:
        super().__init__(settings, folder, home, row, seed, recorded)
        self.is_live = False
        """Whether an outside agent runs in it all the time. Its sandbox then keeps the set-up that it began with."""
        self.stands_alone = False
        """Whether it must be whole by itself, as a scored workspace must. It then gets copies, and no layers."""
        self._setups = setups
        self._record = home / "installation.json"
        self._tried_key = ""
        self._failure = ""

    @property
    def installation(self) -> Installation:
        """The set-up whose files are here."""
        if not self._record.exists():
            return Installation()
        return msgspec.json.decode(self._record.read_bytes(), type=Installation)

    def never_committed(self, project: str = "") -> list[str]:
        if not self._setups:
            return []
        return never_committed([*self._setups.at_first.made, *self.installation.made_in_project], project)

    async def shell(self, script: str, seconds: float | None = None) -> ProcessResult:
        await self.prepare()
        notice = ""
        if await self._dependencies_have_changed():
            await self._restart()
            notice = self._failure or prompt("project/set_up_again")
        finished = await super().shell(script, seconds)
        return finished._replace(output=f"[{notice}]\n".encode() + finished.output) if notice else finished

    async def start_in_background(self, script: str, log: str) -> int | None:
        if await self._dependencies_have_changed():
            await self._restart()
        return await super().start_in_background(script, log)

    async def copy(self, name: str, files: dict[str, list[Path]]) -> Workspace:
        """A check runs on the copy. It fails with the set-up's own words if the dependencies can't be installed."""
        if self._setups:
            await self.prepare()
            if self._failure or await self._dependencies_have_changed():
                await self._restart()
        copy = await super().copy(name, files)
        if self._failure:
            copy.refusal = self._failure
        return copy

    async def settle(self) -> None:
        """Get ready for git to read the files: nothing of the agent's runs, and the lock files match the dependencies."""
        await self.close(keep=True)
        if self.exists and await self._dependencies_have_changed():
            await self.prepare()
            await self.close(keep=True)

    async def _restart(self) -> None:
        await self.close(keep=True)
        await self.prepare()

    async def _prepare(self) -> None:
        is_taken_up = self.exists
        await super()._prepare()
        if is_taken_up and self._setups:
            await self._start()

    async def _start(self) -> None:
        is_new = await self._follow_dependencies(self._setups) if self._setups else False
        await super()._start()
        if is_new and self._setups and not self._setups.is_portable:
            await self._repeat_script(self.installation)

    async def _dependencies_have_changed(self) -> bool:
        if not self._setups or self.is_live:
            return False
        return await self._setups.key_of(self.path, self.installation.made_in_project) != self._tried_key

    async def _follow_dependencies(self, setups: Setups) -> bool:
        """Give this workspace the set-up that its files call for, and say whether that is another than it had."""
        present = wanted = self.installation
        if not (self.is_live and self.exists):
            self._tried_key = await setups.key_of(self.path, present.made_in_project)
            self._failure = ""
            try:
                wanted = await setups.installation(self._tried_key, self.path, present.made_in_project)
            except SetupFailed as failure:
                self._failure = prompt("project/set_up_failed", output=failure)
            if wanted.key == self._tried_key:
                await self._take_locks(setups, wanted)
        shared = [] if self.stands_alone else await setups.shared(wanted)
        is_new = wanted.key != present.key
        if is_new:
            await self._on_disk(live_files.remove, self._root, present.made)
            if wanted.key and setups.is_portable:
                await self._take_from(setups.sandbox(wanted.key), wanted, shared)
            write_whole(self._record, msgspec.json.encode(wanted))
        if wanted.key:
            self.backend.layers = {name: setups.sandbox(wanted.key).backend.root / name for name in shared}
        else:
            self.backend.layers = {}
        equip(self, wanted)
        return is_new

    async def _take_locks(self, setups: Setups, installation: Installation) -> None:
        """An agent without the network can add a dependency, but only the set-up can lock it."""
        if not (locks := setups.updated_locks(installation)):
            return
        source = setups.sandbox(installation.key).path
        await self._on_disk(live_files.copy, source, self.path, live_files.entries_of(source, locks))
        self._tried_key = await setups.key_of(self.path, self.installation.made_in_project)
        setups.reuse(installation, self._tried_key)
        announce(f"Set-up updated {', '.join(locks)}.")

    async def _take_from(self, sandbox: Workspace, installation: Installation, shared: list[str]) -> None:
        await self._on_disk(_copy_made, sandbox.backend.root, self._root, installation.made, installation.large)
        for name in installation.large:
            if name not in shared:
                await self._copy_large(sandbox.backend.root / name, self._root / name)
        if self.settings.uses_image:  # what set-up installed outside the folders needs a new container
            writable = self.backend.writable
            await self.backend.close(keep=False)
            self._backend = None
            self.backend.writable = writable
            await self.backend.inherit(sandbox.backend)

    async def _copy_large(self, source: Path, target: Path) -> None:
        """`cp` works on several cores at once, and shares blocks where the file system can. Nothing runs on either side."""
        command = process.Command(["cp", "-pPR", f"{source}/.", str(target)])
        finished = self._unless_disk_is_full(await process.run(command, self.settings.setup_seconds))
        if finished.status:
            raise SandboxError(f"what set-up made can't be copied: {finished.summary}")

    async def _repeat_script(self, installation: Installation) -> None:
        """Run the set-up here, and then put back those of the project's own files that it rewrites."""
        if not installation.script:
            return
        kept = live_files.entries_of(self.path, installation.rewritten)
        aside = self._home / "kept"
        for name in kept:
            (aside / name).parent.mkdir(parents=True, exist_ok=True)
        await self._on_disk(live_files.copy, self.path, aside, kept)
        finished = await self.backend.set_up(installation.script)
        await self._on_disk(live_files.copy, aside, self.path, kept)
        if finished.status:
            self._failure = prompt("project/set_up_failed", output=finished.summary)


def never_committed(made: Iterable[str], project: str = "") -> list[str]:
    """Patterns, as in .gitignore, for what set-up made in the project that lies in this subfolder."""
    inside = [Path(path) for path in dict.fromkeys(made) if Path(path).is_relative_to(project)]
    return [*LEFTOVERS, *(_as_pattern(path.relative_to(project)) for path in inside)]


def _copy_made(source: Path, target: Path, made: list[str], large: list[str]) -> None:
    """A large folder is left empty, to be mounted on or filled."""
    tops = set(made)
    on_the_way = {str(parent) for name in made for parent in Path(name).parents}

    def skip(name: str) -> bool:
        parent = os.path.dirname(name)
        if parent in large:
            return True
        return (parent or ".") in on_the_way and name not in on_the_way and name not in tops

    live_files.remove(target, made)
    live_files.copy(source, target, live_files.listing(source, skip))


def _as_pattern(path: Path) -> str:
    return "/" + "".join(f"\\{character}" if character in "\\*?[ " else character for character in str(path))
