"""Errors that are a message for the user, not a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path


class FleetableError(Exception):
    """The base of every error that fleetable raises on purpose."""

    exit_status = 2

    def _render_traceback_(self) -> list[str]:
        """A notebook shows this in place of a traceback."""
        return [f"{type(self).__name__}: {self}"]


class InputError(FleetableError):
    """A file or an argument is wrong. The message says where, and what to do."""

    def __init__(self, problem: str, file: Path | str | None = None, line: int | None = None) -> None:
        place = f"{file}:{line}" if file and line else file
        super().__init__(f"{place}: {problem}" if place else problem)
        self.problem = problem
        self.file = file
        self.line = line


class Stopped(FleetableError):
    """A run stopped early and lost nothing. Running it again goes on from there."""

    exit_status = 3


class BudgetSpent(Stopped):
    """A cap would be passed by the next call."""


def suggest(word: str, known: Iterable[str]) -> str:
    """Name the nearest of `known`, or list them when none is near."""
    names = {name.casefold(): name for name in known}
    if near := get_close_matches(word.casefold(), names, n=1):
        return f"Did you mean `{names[near[0]]}`?"
    return f"Choose from: {shorten(', '.join(names.values()), 400)}." if names else ""


def shorten(text: str, limit: int) -> str:
    """Cut a text to at most `limit` characters, with an ellipsis where it was cut."""
    return text if len(text) <= limit else text[: limit - 1] + "…"


def describe(error: BaseException) -> str:
    """Describe in one line an exception that came from code other than ours."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, FleetableError):
        return str(error)
    return shorten(f"{type(error).__name__}: {error}".removesuffix(": "), 2000)
