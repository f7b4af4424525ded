"""The paths that a worker may not change, so that no change can land by weakening the check."""

import os
import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

_TEST = re.compile(r"(^|[/_.-])(tests?|spec)([/_.-]|$)", re.IGNORECASE)
_SWAYS_PYTHON = ("conftest.py", "pytest.ini", "sitecustomize.py", "unittest.py", "pytest.py", "unittest", "pytest")


def protection(files: Sequence[str], check: str, patterns: Sequence[str], *, tests: bool) -> Callable[[str], bool]:
    """Return a test of whether a path is protected. With `tests`, so are the check's scripts and the present tests."""
    globs = [os.path.normpath(pattern).lstrip("/") for pattern in patterns]
    of_the_check = _files_of_check(files, check)

    def is_protected(path: str) -> bool:
        parts = PurePosixPath(path)
        if tests and (path in of_the_check or parts.name == "conftest.py" or parts.parts[0] in _SWAYS_PYTHON):
            return True
        return any(fnmatchcase(str(place), glob) for place in (parts, *parts.parents[:-1]) for glob in globs)

    return is_protected


def _files_of_check(files: Sequence[str], check: str) -> set[str]:
    programs = re.findall(r"(?:^|[;&|(\n])\s*(?:(?:ba)?sh\s+)?([\w./-]+)", check)
    scripts = [word for word in re.findall(r"[\w./-]+", check) if re.search("check|verify", word, re.IGNORECASE)]
    named = {os.path.normpath(word) for word in programs + scripts}
    if "make" in programs:
        named.add("Makefile")
    return {file for file in files if _TEST.search(file) or file in named or file.partition("/")[0] in named}
