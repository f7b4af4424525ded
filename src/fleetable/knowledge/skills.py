"""A folder of skills in the Agent Skills format. What other agents load, loads here; `lint` is the strict reader."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ruamel.yaml import YAML, YAMLError

from fleetable.core.errors import InputError
from fleetable.core.files import read_text
from fleetable.knowledge.resolver import RESOLVER, Route, read_routes

MANIFEST = "SKILL.md"
MAX_BYTES = 1_000_000
MAX_FRONT_MATTER = 20_000
MAX_FILES = 50_000

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_LITTER = ("__pycache__", "node_modules")


class Fault(NamedTuple):
    path: Path
    line: int | None
    kind: Literal["format", "dead link", "overlap", "unreachable"]
    text: str


@dataclass
class Skill:
    name: str
    description: str
    body: str
    path: Path
    front_matter: dict[str, Any]
    files: list[str]

    @property
    def folder(self) -> Path:
        return self.path.parent

    @property
    def hidden(self) -> bool:
        """Whether it is used only when the task or another skill names it."""
        return self.front_matter.get("disable-model-invocation") in ("true", "True", "TRUE")


@dataclass
class SkillLibrary:
    root: Path
    skills: dict[str, Skill] = field(default_factory=dict)
    resolver: Path | None = None
    routes: list[Route] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    """The faults that keep a skill from loading."""

    def find(self, name: str) -> Skill | None:
        wanted = name.strip().strip("/`").casefold()
        by_folder = (skill for skill in self.skills.values() if wanted in (skill.name.casefold(), skill.folder.name))
        return self.skills.get(name) or next(by_folder, None)


def load_library(root: Path) -> SkillLibrary:
    """Read a folder of skills. A broken one is an error, since leaving it out would spoil a comparison."""
    library = read_library(root)
    for fault in library.faults:
        raise InputError(fault.text, fault.path, fault.line)
    return library


def read_library(root: Path) -> SkillLibrary:
    """Read a folder that holds skills at any depth, or that is one itself, and note the faults."""
    if not root.is_dir():
        raise InputError("there is no such folder. Name a folder of skills.", root)
    library = SkillLibrary(root)
    files = sorted(_walk(root), key=lambda path: (len(path.parts), path))
    owned: dict[Path, list[str]] = {}
    manifests = [path for path in files if path.name.casefold() == MANIFEST.casefold()]
    homes = {path.parent for path in manifests}
    for path in files:
        home = next((parent for parent in reversed(path.parents) if parent in homes), None)
        if path.is_symlink() and not Path(os.path.realpath(path)).is_relative_to(root.resolve()):
            problem = "this link leads out of the folder, where the lock and the sandbox can't follow. Copy it in."
            library.faults.append(Fault(path, None, "dead link", problem))
        elif home and not (path.parent == home and path.name.casefold() == MANIFEST.casefold()):
            owned.setdefault(home, []).append(path.relative_to(home).as_posix())
    for path in manifests:
        if homes.isdisjoint(path.parent.parents):  # A manifest within another skill is one of that skill's files.
            _add(library, path, owned.get(path.parent, []))
    if not (library.skills or library.faults):
        library.faults.append(Fault(root, None, "format", f"there is no skill here. Each is a folder with {MANIFEST}."))
    library.resolver = next((p for p in files if p.parent == root and p.name.casefold() == RESOLVER.casefold()), None)
    library.routes = read_routes(library.resolver) if library.resolver else []
    return library


def _walk(root: Path) -> Iterator[Path]:
    count = 0
    for parent, folders, files in os.walk(root):
        folders[:] = [name for name in folders if not name.startswith((".git", ".fleetable")) and name not in _LITTER]
        links = [name for name in folders if os.path.islink(os.path.join(parent, name))]
        count += len(files) + 1
        if count > MAX_FILES:
            raise InputError(f"a folder of skills holds at most {MAX_FILES:,} files.", root)
        yield from (Path(parent, name) for name in files + links if not name.startswith("."))


def _add(library: SkillLibrary, path: Path, files: list[str]) -> None:
    try:
        front, body = _split(read_text(path, MAX_BYTES))
    except InputError as error:
        library.faults.append(Fault(path, 1, "format", error.problem))
        return
    name = front.get("name")
    description = front.get("description")
    name = name.strip() if isinstance(name, str) and name.strip() else path.parent.resolve().name
    if not isinstance(description, str) or not description.strip():
        library.faults.append(
            Fault(path, 1, "format", "it has no `description`. Say what it does, and when to use it.")
        )
    elif name in library.skills:
        library.faults.append(
            Fault(path, 1, "overlap", f"{library.skills[name].path} is named `{name}` too. Rename one.")
        )
    else:
        library.skills[name] = Skill(name, " ".join(description.split()), body.strip(), path, front, sorted(files))


def _split(text: str) -> tuple[dict[str, Any], str]:
    if not (found := _FRONT_MATTER.match(text[:MAX_FRONT_MATTER].replace("\N{NO-BREAK SPACE}", " "))):
        raise InputError("it should start with `name:` and `description:` between two lines of `---`.")
    # Authors write `description: Use when: …` with no quotes, and other agents accept that.
    quoted = re.sub(r"(?m)^([\w-]+):[ \t]+([^\s\"'|>].*)$", r"\1: >-\n  \2", found[1])
    for front in (found[1], quoted):
        try:
            if isinstance(data := YAML(typ="base", pure=True).load(front), dict):
                return {str(key).casefold(): value for key, value in data.items()}, text[found.end() :]
        except (YAMLError, RecursionError, TypeError):
            continue
    raise InputError("its front matter is not YAML lines of `key: value`. Check the quotes and the indentation.")
