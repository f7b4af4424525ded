"""The paths that a worker may not change, so that no change can land by weakening the check."""

import os
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from fleetable.fleets.swarm.weakening import can_compare
from fleetable.sandbox.project.briefing import listed

_TEST = re.compile(r"(^|[/_.-])(tests?|spec)([/_.-]|$)", re.IGNORECASE)
_SWAYS_PYTHON = ("conftest.py", "pytest.ini", "sitecustomize.py", "unittest.py", "pytest.py", "unittest", "pytest")


class Protection:
    def __init__(self, files: Sequence[str], check: str, patterns: Sequence[str], *, tests: bool) -> None:
        """With `tests`, the check's scripts and the tests among `files` are protected too."""
        self.covers_tests = tests
        self._globs = [os.path.normpath(pattern).lstrip("/") for pattern in patterns]
        self._scripts = _scripts_of_check(files, check) if tests else set()
        self._tests = {file for file in files if _TEST.search(file)} if tests else set()
        self._rust = {file for file in files if file.endswith(".rs")} - self._tests if tests else set()

    def covers(self, path: str) -> bool:
        return path in self._tests or self._is_fixed(path)

    def allows_additions(self, path: str) -> bool:
        """Whether this is a file of tests, to which a worker may add more."""
        return path in self._tests and can_compare(path) and not self._is_fixed(path)

    def may_hold_tests(self, path: str) -> bool:
        """Whether this is a file of code that may have its tests inside it, as is usual in Rust."""
        return path in self._rust

    def describe(self) -> str:
        fixed = [*self._globs, *sorted(self._scripts)]
        if not self.covers_tests:
            return f"You may not change: {listed(fixed)}." if fixed else ""
        fixed.append("the tests' present data files")
        if any(file.endswith(".py") for file in self._tests):
            fixed += ["pytest.ini", "any conftest.py"]
        return f"You may not change: {listed(fixed)}. You may add tests, also to existing files, but not alter, skip or remove one."

    def _is_fixed(self, path: str) -> bool:
        parts = PurePosixPath(path)
        sways_python = parts.name == "conftest.py" or parts.parts[0] in _SWAYS_PYTHON
        if path in self._scripts or (self.covers_tests and sways_python):
            return True
        return any(fnmatchcase(str(place), glob) for place in (parts, *parts.parents[:-1]) for glob in self._globs)


def _scripts_of_check(files: Sequence[str], check: str) -> set[str]:
    programs = re.findall(r"(?:^|[;&|(\n])\s*(?:(?:ba)?sh\s+)?([\w./-]+)", check)
    scripts = [word for word in re.findall(r"[\w./-]+", check) if re.search("check|verify", word, re.IGNORECASE)]
    named = {os.path.normpath(word) for word in programs + scripts}
    if "make" in programs:
        named.add("Makefile")
    return {file for file in files if file in named or file.partition("/")[0] in named}
