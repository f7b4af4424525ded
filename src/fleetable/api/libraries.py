"""Tells the code that any Python in this environment can import from the code that only this process can."""

import subprocess
import sys
import sysconfig
from functools import cache
from pathlib import Path
from typing import Any

from fleetable.core.hashing import digest_path

_FIND = "import importlib.util, sys; sys.exit(importlib.util.find_spec(sys.argv[1]) is None)"


def top_level(module: str) -> str:
    return module.partition(".")[0]


def file_of(module: str) -> Path | None:
    file = getattr(sys.modules.get(module), "__file__", None)
    return Path(file) if file else None


def is_installed(module: str) -> bool:
    """Whether `fleetable run` could import this module from any folder. An editable install counts."""
    if module == "__main__" or module not in sys.modules:
        return False
    return _is_released(module) or _is_found_afresh(top_level(module))


def import_of(value: Any) -> tuple[str, str] | None:
    """The module and the name by which an installed object is imported. The shortest module is its public home."""
    module, name = getattr(value, "__module__", None), getattr(value, "__name__", None)
    if not (isinstance(module, str) and isinstance(name, str) and is_installed(module)):
        return None
    parts = module.split(".")
    homes = (".".join(parts[:length]) for length in range(1, len(parts) + 1))
    return next(((home, name) for home in homes if getattr(sys.modules.get(home), name, None) is value), None)


def edit_mark(module: str) -> str:
    """A comment that changes when a module of an editable install does, so that what imports it runs again."""
    file = file_of(module)
    return "" if file is None or _is_released(module) else f"  # {file.name} is {digest_path(file)[:8]}"


def _is_released(module: str) -> bool:
    file = file_of(module)
    if top_level(module) == "fleetable" or file is None:
        return True
    return "site-packages" in file.parts or "dist-packages" in file.parts or _is_standard(file)


def _is_standard(file: Path) -> bool:
    return file.is_relative_to(sysconfig.get_path("stdlib"))


@cache
def _is_found_afresh(package: str) -> bool:
    """`-E` and `-P` leave out PYTHONPATH and the working folder."""
    return subprocess.run([sys.executable, "-E", "-P", "-c", _FIND, package], capture_output=True).returncode == 0
