"""A project is set up once for each state of its dependency files, with the network, in a sandbox of its own."""

import asyncio
import os
import re
import shlex
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec import Struct

from fleetable.core.events import announce
from fleetable.core.files import write_whole
from fleetable.core.folder import Folder
from fleetable.core.hashing import digest, digest_bytes
from fleetable.core.items import Row
from fleetable.core.setting_names import setting_name
from fleetable.core.templates import render
from fleetable.core.threads import call
from fleetable.sandbox import live_files
from fleetable.sandbox.errors import SandboxError
from fleetable.sandbox.project.devcontainer import find_devcontainer
from fleetable.sandbox.project.host_tools import registry_access, toolchain
from fleetable.sandbox.project.recipes import MAX_MANIFEST, Recipe, find_recipes, is_lock, names_dependencies
from fleetable.sandbox.settings import SandboxSettings
from fleetable.sandbox.workspace import Workspace

SETUPS = ".setups"
"""The name of the folder that holds them."""
LARGE = 100
"""A top-level folder that set-up filled with this many entries is shared, where the sandbox can do that."""
_DEEPEST_MANIFEST = 3
_FOR_INSTALLERS = {"PIP_NO_CACHE_DIR": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1", "GOFLAGS": "-modcacherw"}


class SetupFailed(Exception):
    """It holds how the script ended, and what it printed."""


class Installation(Struct):
    """What one set-up made. Paths start from its sandbox's root, so with `work/` or `tmp/`."""

    key: str = ""
    """The digest of the dependency files. It is empty where there was nothing to set up."""
    script: str = ""
    made: list[str] = []
    """The new files and folders, without what is inside those folders."""
    large: list[str] = []
    rewritten: list[str] = []
    """The project's own files that the script changed."""
    programs: list[str] = []
    """The folders that go on PATH, as words of shell."""
    toolchains: list[str] = []
    variables: list[str] = []

    @property
    def made_in_project(self) -> list[str]:
        return [path.removeprefix("work/") for path in self.made if path.startswith("work/")]


class ProjectEnvironment(Struct):
    """What was chosen and made for the commit that work starts from. It is recorded, so a resumed run has the same."""

    image: str = ""
    script: str = ""
    """A dev container's set-up commands."""
    is_set_up: bool = False
    made: list[str] = []
    shared: list[str] = []
    rewritten: list[str] = []


@dataclass
class Setups:
    """The set-ups of one trial or task. Call `first` in an effect, and then `adopt` with what it returned."""

    settings: SandboxSettings
    folder: Folder
    home: Path
    row: Row
    detect: bool
    """Whether to work out an image, a script and a toolchain from the project's files, where the settings name none."""
    register: Callable[[Workspace], None]
    """It is given each set-up's sandbox, which it must close when the work ends."""
    projects: Sequence[str] = ("",)
    """The folders of the workspace that are each the root of a project."""
    container_scope: str = ""
    """A container lasts for one trial. Where `home` lasts longer, this names the trial."""

    def __post_init__(self) -> None:
        self._script = render(self.settings.setup, self.row)
        self.settings = self.settings.model_copy(update={"setup": ""})
        self.at_first = ProjectEnvironment()
        self._sandboxes: dict[str, Workspace] = {}
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    @property
    def may_have_work(self) -> bool:
        return bool(self._script or self.detect)

    @property
    def is_portable(self) -> bool:
        """Whether what set-up made works in another workspace. If not, each workspace runs the script itself."""
        return self.settings.is_isolated and not self.settings.is_remote(self.folder)

    async def first(self, source: Path, *, must_work: bool = True) -> ProjectEnvironment:
        """Set up the files that the work starts from. With `must_work`, a failure is the user's to mend."""
        environment = ProjectEnvironment()
        if self.detect and not self._script and (found := await find_devcontainer(source, self.settings)):
            environment.image, environment.script = found
            self.adopt(environment)
        try:
            installation = await self.installation(await self.key_of(source), source)
        except SetupFailed as failure:
            if not must_work:
                return environment
            raise SandboxError(f"the set-up failed: {failure}\n{_remedy(environment)}") from None
        except SandboxError as error:
            if environment.image:
                raise SandboxError(f"{error.detail}\n{_remedy(environment)}") from None
            raise
        if installation.rewritten:
            announce(f"Set-up changed {', '.join(installation.rewritten)}, which no checkout or commit gets.")
        environment.rewritten = installation.rewritten
        environment.made = installation.made_in_project
        environment.is_set_up = bool(installation.script)
        environment.shared = [
            path.removeprefix("work/") for path in await self.shared(installation) if path.startswith("work/")
        ]
        return environment

    def adopt(self, environment: ProjectEnvironment) -> None:
        self.at_first = environment
        if environment.image:
            self.settings = self.settings.model_copy(update={"image": environment.image})
        self._script = self._script or environment.script

    async def key_of(self, source: Path, made: Collection[str] = ()) -> str:
        """The digest of all that a set-up of this folder depends on. `made` is what an earlier set-up left in it."""
        if not self.may_have_work:
            return ""
        files = await call(_dependency_files, source, set(made), self._script)
        if not (files or self._script):
            return ""
        return digest(files, self._script, self.settings.plain(), self.settings.uses_image and self.container_scope)

    async def installation(self, key: str, source: Path, made: Collection[str] = ()) -> Installation:
        """Return the set-up with this key. If there is none yet, it is made from the files in `source`."""
        if not key:
            return Installation()
        record = self._record(key)
        async with self._locks[key]:
            if not record.exists():
                write_whole(record, msgspec.json.encode(await self._set_up(key, source, set(made))))
        return msgspec.json.decode(record.read_bytes(), type=Installation)

    def updated_locks(self, installation: Installation) -> list[str]:
        """The lock files that follow a change of dependencies. One that set-up rewrote from the start is left alone."""
        return [name for name in installation.rewritten if is_lock(name) and name not in self.at_first.rewritten]

    def reuse(self, installation: Installation, key: str) -> None:
        """Let a set-up also serve the files with this key, which hold the lock files that it wrote."""
        if not (self._record(key).exists() or self._locks[key].locked()):
            write_whole(self._record(key), msgspec.json.encode(installation))

    def sandbox(self, key: str) -> Workspace:
        """The workspace in which a set-up ran."""
        if key not in self._sandboxes:
            env, mounts = registry_access() if self.is_portable else ({}, {})
            changes = {
                "network": self.settings.network or self.is_portable,
                "snapshots": False,
                "env": _FOR_INSTALLERS | env | self.settings.env,
                "mounts": mounts | self.settings.mounts,
            }
            settings = self.settings.model_copy(update=changes)
            self._sandboxes[key] = Workspace(settings, self.folder, self.home / key, self.row, "")
            self.register(self._sandboxes[key])
        return self._sandboxes[key]

    async def shared(self, installation: Installation) -> list[str]:
        """The folders that checkouts get as layers. With the network an agent installs things, and so needs copies."""
        if not installation.large or self.settings.network or self.settings.snapshots:
            return []
        return installation.large if await self.sandbox(installation.key).backend.takes_layers() else []

    def _record(self, key: str) -> Path:
        return self.home / key / "installation.json"

    async def _set_up(self, key: str, source: Path, made: set[str]) -> Installation:
        sandbox = self.sandbox(key)
        await sandbox.discard()
        await sandbox.prepare()
        try:
            files = await call(live_files.listing, source, made.__contains__)
            await call(live_files.copy, source, sandbox.path, files)
            installation = await self._choose(key, sandbox.path)
            before = await call(live_files.listing, sandbox.backend.root)
            if installation.script:
                await _run(sandbox, installation)
        finally:
            await sandbox.close(keep=True)
        await call(_note_what_was_made, installation, sandbox.backend.root, before, source)
        return installation

    async def _choose(self, key: str, root: Path) -> Installation:
        found: list[tuple[str, Recipe]] = []
        if self.detect:
            found = [(project, recipe) for project in self.projects for recipe in find_recipes(root / project)]
        installation = Installation(key, self._script)
        if self._script:
            announce(f"Setting up, with the network: {self._script}")
        elif found:
            installation.script = "\n".join(["set -e", *(_in_folder(*pair) for pair in found)])
            for _, recipe in found:
                installation.variables += recipe.variables
                announce(f"Setting up {recipe.language} from {recipe.source}: {'; '.join(recipe.commands)}")
        if self.is_portable and not self.settings.uses_image:
            roots = [await toolchain(language) for language in dict.fromkeys(recipe.language for _, recipe in found)]
            installation.toolchains = [str(root) for root in roots if root]
            installation.programs = [shlex.quote(f"{root}/bin") for root in installation.toolchains]
        return installation


def equip(workspace: Workspace, installation: Installation) -> None:
    """Show a workspace's sandbox the toolchains, and put the installed programs on its PATH."""
    mounts = {root: root for root in installation.toolchains} | workspace.settings.mounts
    workspace.backend.settings = workspace.settings = workspace.settings.model_copy(update={"mounts": mounts})
    exported = list(installation.variables)
    if installation.programs:
        exported.append(f'PATH={":".join(installation.programs)}:"$PATH"')
    workspace.preamble = f"export {' '.join(exported)}; " if exported else ""


def _remedy(environment: ProjectEnvironment) -> str:
    script, image = setting_name("sandbox.setup"), setting_name("sandbox.image")
    remedy = (
        f"Give {script} the commands that install this project's dependencies (or `true` for none),"
        f" or {image} an image that has its tools."
    )
    return f"{remedy} With either, the dev container is not used." if environment.image else remedy


async def _run(sandbox: Workspace, installation: Installation) -> None:
    started = time.monotonic()
    equip(sandbox, installation)
    await sandbox.backend.start()
    finished = await sandbox.shell(installation.script, sandbox.settings.setup_seconds)
    if finished.status:
        announce("Set-up failed.")
        raise SetupFailed(finished.summary)
    announce(f"Set-up took {time.monotonic() - started:.0f} s.")


def _in_folder(project: str, recipe: Recipe) -> str:
    installer = [recipe.installer, "PATH=~/.local/bin:$PATH"] if recipe.installer else []
    return "\n".join(["(", *installer, f"cd {shlex.quote(f'./{project}')}", *recipe.commands, ")"])


def _dependency_files(source: Path, made: set[str], script: str) -> dict[str, str]:
    """The digests of the lock and project files, and of any file that the user's own script names."""

    def skip(name: str) -> bool:
        own_name = os.path.basename(name)
        return name in made or own_name == "node_modules" or own_name[0] == "." or name.count("/") > _DEEPEST_MANIFEST

    names = [name for name in live_files.listing(source, skip) if names_dependencies(name)]
    words = {os.path.normpath(word) for word in re.findall(r"[\w./-]+", script)}
    names += [word for word in words if not word.startswith(("/", "..")) and made.isdisjoint(_with_parents(word))]
    contents = {name: live_files.read(source, name, MAX_MANIFEST) for name in sorted(names)}
    return {os.fsencode(name).hex(): digest_bytes(content) for name, content in contents.items() if content}


def _with_parents(path: str) -> list[str]:
    return [path, *map(str, Path(path).parents)]


def _note_what_was_made(
    installation: Installation, root: Path, before: dict[str, live_files.Entry], source: Path
) -> None:
    after = live_files.listing(root, lambda name: os.path.basename(name) == ".git" and os.path.dirname(name) in before)
    new = [name for name in after if name not in before and name.startswith(("work/", "tmp/"))]
    installation.made = sorted(name for name in new if os.path.dirname(name) in before)
    sizes = Counter("/".join(name.split("/")[:2]) for name in new)
    installation.large = [name for name in installation.made if sizes[name] >= LARGE]
    for name in sorted(before.keys() & after.keys()):
        own_name = name.removeprefix("work/")
        if before[name] != after[name] and _content(root, name) != _content(source, own_name):
            installation.rewritten.append(own_name)
    installation.programs[:0] = _program_folders(installation.made, after)


def _content(root: Path, name: str) -> bytes:
    return live_files.read(root, name, MAX_MANIFEST)


def _program_folders(made: list[str], files: Collection[str]) -> list[str]:
    """Virtual environments, node_modules and ~/.local hold programs that a developer's shell would find."""
    folders = []
    for name in made:
        if f"{name}/pyvenv.cfg" in files or name == "tmp/.local":
            folders.append(f"{name}/bin")
        elif f"{name}/.bin" in files:
            folders.append(f"{name}/.bin")
    places = {"work": '"$PWD"', "tmp": '"$HOME"'}
    return [f"{places[top]}/{shlex.quote(rest)}" for top, _, rest in (name.partition("/") for name in folders[::-1])]
