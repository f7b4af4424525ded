"""A Python environment of the user's, and the folders that a sandbox must show for it to work there."""

import json
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from fleetable.core.errors import InputError
from fleetable.core.folder import Folder

_PARTS = ("bin", "lib", "lib64", "ssl", "pyvenv.cfg")
"""These are shown of a prefix, and not all of it, since the settings of a package manager may hold a token."""
_SECONDS = 60
_INSPECT = """
import json, sys
finders = [module for name, module in list(sys.modules.items()) if name.startswith("__editable__")]
packages = [path for finder in finders for path in getattr(finder, "MAPPING", {}).values()]
print(json.dumps({"base": sys.base_prefix, "path": sys.path, "packages": packages}))
"""
"""An editable install either adds its source folder to `sys.path`, or has setuptools' finder map each package."""


class Venv(NamedTuple):
    root: Path
    shown: list[Path]
    """The files and folders to show read-only, each at its own path, since scripts and links name them by it."""


def find_venv(name: str, folder: Folder) -> Venv:
    """Ask the environment's own Python where its interpreter and its editable packages are."""
    return folder.once(("venv", name), lambda: _inspect(folder.path(name).resolve(), folder.root.resolve()))


def _inspect(root: Path, study: Path) -> Venv:
    python = root / "bin" / "python"
    if not python.is_file():
        raise InputError("`venv` should name a virtual or conda environment, and this has no working bin/python.", root)
    try:
        asked = subprocess.run([python, "-I", "-c", _INSPECT], capture_output=True, check=True, timeout=_SECONDS)
        found = json.loads(asked.stdout.strip().rpartition(b"\n")[2])
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        raise InputError(
            f"this Python doesn't start ({type(error).__name__}). Make the `venv` again.", python
        ) from None
    prefixes = (root, Path(found["base"]), python.resolve().parent.parent)
    shown = {prefix / part for prefix in prefixes for part in _PARTS} | {link.parent for link in _links(python)}
    for entry in map(Path, found["path"]):
        if not any(map(entry.is_relative_to, shown)):
            shown.update(_importable(entry))
    shown.update(path for package in found["packages"] for path in (Path(package), Path(f"{package}.py")))
    return Venv(root, _to_mount(shown, study))


def _links(path: Path) -> Iterator[Path]:
    """The path, and each one that it leads through."""
    yield path
    while path.is_symlink():
        path = Path(os.path.normpath(path.parent / path.readlink()))
        yield path


def _importable(source: Path) -> list[Path]:
    """A project's folder holds its data and its keys too, so only its modules and packages are shown."""
    return [*source.glob("*.py"), *(marker.parent for marker in source.glob("*/__init__.py"))]


def _to_mount(paths: set[Path], study: Path) -> list[Path]:
    """Leave out what each sandbox has already, and what lies within another of the paths."""
    kept = {path for path in paths if path.exists() and not path.is_relative_to("/usr") and path.parent != Path("/")}
    for path in kept:
        if study.is_relative_to(path.resolve()):
            raise InputError("the `venv` needs this folder, which holds the study's targets. Move the study out.", path)
    return sorted(path for path in kept if kept.isdisjoint(path.parents))
