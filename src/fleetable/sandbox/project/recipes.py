"""How a project installs its dependencies, as its own lock and project files tell."""

import json
import re
import shlex
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from fleetable.sandbox import live_files

MAX_MANIFEST = 2_000_000

_MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg", "Pipfile", "package.json", "Cargo.toml")
_LOCKS = (
    *("uv.lock", "poetry.lock", "Pipfile.lock", "go.mod", "go.sum", "Cargo.lock"),
    *("package-lock.json", "npm-shrinkwrap.json", "pnpm-lock.yaml", "yarn.lock"),
)
_REQUIREMENTS = re.compile(
    r"requirements([-_](dev|tests?|testing))?\.txt|(dev|tests?)[-_]requirements\.txt"
    r"|requirements/(dev|tests?|testing)\.txt|tests?/requirements\.txt"
)
_FOR_TESTING = ("test", "tests", "testing", "dev")
"""Extras and dependency groups of these names are installed."""
_PIP = ".venv/bin/python -m pip install --quiet"


class Recipe(NamedTuple):
    language: str
    source: str
    """The file that decided it."""
    commands: list[str]
    installer: str = ""
    """These lines of shell first fetch the tool that the commands use, into ~/.local/bin."""
    variables: tuple[str, ...] = ()
    """Every later command gets these, as NAME=VALUE."""


def names_dependencies(path: str) -> bool:
    """Whether a change to this file calls for a new set-up."""
    return Path(path).name in _MANIFESTS or is_lock(path) or fnmatchcase(path, "*requirements*.txt")


def is_lock(path: str) -> bool:
    """Whether an installer keeps this file in step with the dependencies."""
    return Path(path).name in _LOCKS


def find_recipes(root: Path) -> list[Recipe]:
    """A recipe for each language that has a project file in this folder."""
    return list(filter(None, (find(root) for find in (_python, _node, _go, _rust))))


def _python(root: Path) -> Recipe | None:
    project = _toml(root, "pyproject.toml")
    extras = [name for name in _FOR_TESTING if name in _table(project, "project", "optional-dependencies")]
    groups = [name for name in _FOR_TESTING if name in _table(project, "dependency-groups")]
    if (root / "uv.lock").exists():
        options = [*(f"--extra {name}" for name in extras), *(f"--group {name}" for name in groups)]
        sync = " ".join(["uv sync --quiet --no-cache", *options])
        # `uv run` would otherwise reach for the network, to build the project again.
        return Recipe("Python", "uv.lock", [sync], _from_pypi("uv"), ("UV_NO_SYNC=1",))
    if (root / "poetry.lock").exists() or _table(project, "tool", "poetry", "dependencies"):
        install = " ".join(["poetry install --no-cache", *(f"--extras {name}" for name in extras)])
        commands = [f"{install} || (poetry lock && {install})"]
        return Recipe("Python", "Poetry's files", commands, _from_pypi("poetry"), ("POETRY_VIRTUALENVS_IN_PROJECT=1",))
    if (root / "Pipfile").exists():
        return Recipe(
            "Python", "Pipfile", ["pipenv install --dev"], _from_pypi("pipenv"), ("PIPENV_VENV_IN_PROJECT=1",)
        )
    return _pip(root, project, extras, groups)


def _from_pypi(tool: str) -> str:
    """The tool stays, since a project's instructions and checks use it, as in `uv run pytest`."""
    home = f"~/.local/share/installers/{tool}"
    install = f"python3 -m venv {home}\n{home}/bin/pip install --quiet {tool}"
    return f"{install}\nmkdir -p ~/.local/bin\nln -sf {home}/bin/{tool} ~/.local/bin"


def _pip(root: Path, project: dict[str, Any], extras: list[str], groups: list[str]) -> Recipe | None:
    sources = []
    wanted = []
    if "project" in project or "build-system" in project:
        sources.append("pyproject.toml")
    elif (root / "setup.py").exists():
        sources.append("setup.py")
    if sources:
        if "project" not in project:  # Only running setup.py would tell, and pip passes over an extra that is missing.
            extras = list(_FOR_TESTING)
        wanted += ["-e", f".[{','.join(extras)}]" if extras else "."]
    for path in sorted([*root.glob("*.txt"), *root.glob("*/*.txt")]):
        if _REQUIREMENTS.fullmatch(name := str(path.relative_to(root))):
            sources.append(name)
            wanted += ["-r", name]
    for group in groups:
        wanted += _requirements_of_group(_table(project, "dependency-groups"), group)
    if not wanted:
        return None
    if any(root.glob("test*")):  # Many projects leave their test runner to tox or CI.
        wanted.append("pytest")
    source = " and ".join(sources) or "pyproject.toml"
    return Recipe("Python", source, ["python3 -m venv .venv", f"{_PIP} {shlex.join(wanted)}"])


def _requirements_of_group(groups: dict[str, Any], name: str) -> Iterator[str]:
    """pip reads groups itself only from version 25.1 on."""
    others = {other: entries for other, entries in groups.items() if other != name}
    entries = groups.get(name)
    for entry in entries if isinstance(entries, list) else []:
        if isinstance(entry, str):
            yield entry
        elif isinstance(entry, dict):
            yield from _requirements_of_group(others, str(entry.get("include-group")))


def _node(root: Path) -> Recipe | None:
    """The lock is not held to, since an agent without the network can add a dependency but can't lock it."""
    if not (root / "package.json").exists():
        return None
    manager = str(_json(root, "package.json").get("packageManager", "")).partition("+")[0]
    if (root / "pnpm-lock.yaml").exists():
        source, name, install = "pnpm-lock.yaml", "pnpm", "pnpm install --no-frozen-lockfile"
    elif (root / "yarn.lock").exists():
        source, name, install = "yarn.lock", "yarn", "yarn install"
    else:
        is_locked = (root / "package-lock.json").exists()
        command = "npm install --no-audit --no-fund" + ("" if is_locked else " --no-package-lock")
        return Recipe("Node", "package-lock.json" if is_locked else "package.json", [command, "rm -rf ~/.npm"])
    package = manager if manager.startswith(f"{name}@") else name
    if name == "yarn" and (root / ".yarnrc.yml").exists():  # from version 2 on, Yarn has another name on npm
        package = f"@yarnpkg/cli-dist@{manager.partition('@')[2] or 'latest'}"
    installer = f"npm install --global --prefix ~/.local --no-audit --no-fund {shlex.quote(package)}\nrm -rf ~/.npm"
    return Recipe("Node", source, [install], installer)


def _go(root: Path) -> Recipe | None:
    """The tests are built and not run. That fills the build cache, or each check would compile the standard library."""
    if not (root / "go.mod").exists():
        return None
    if (root / "vendor").exists() or (root / "go.work").exists():
        return Recipe("Go", "go.mod", ["go test -exec=true ./... || true"])
    return Recipe("Go", "go.mod", ["go mod download", "go test -mod=mod -exec=true ./... || true"])


def _rust(root: Path) -> Recipe | None:
    return Recipe("Rust", "Cargo.toml", ["cargo fetch"]) if (root / "Cargo.toml").exists() else None


def _toml(root: Path, name: str) -> dict[str, Any]:
    """A file that is missing or broken reads as empty. The installer will say what is wrong with it."""
    with suppress(ValueError):
        return tomllib.loads(live_files.read(root, name, MAX_MANIFEST).decode("utf-8-sig"))
    return {}


def _json(root: Path, name: str) -> dict[str, Any]:
    with suppress(ValueError):
        return _table(json.loads(live_files.read(root, name, MAX_MANIFEST)))
    return {}


def _table(value: Any, *keys: str) -> dict[str, Any]:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}
