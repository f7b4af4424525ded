"""What a model reads, by version. Work that began under one version goes on under it, so that its steps still match.

Version 1 is the wording of fleetable 0.1.0, and never changes. To change something for version 2:

- A prompt: leave `prompts/AREA/NAME.md` as it is, and write `prompts/v2/AREA/NAME.md`.
- A tool's description, schema or behaviour: write a second function, marked `@revises(the_first, version=2)`.
- Anything else, such as offering a further tool: ask `if prompt_version() >= 2`.

An upgrade finds the trials that a change reaches by replaying them. A replay sees every request, but it runs no
effect. So a change inside an effect, other than a revised tool, is declared in `study/run/upgrade.py`.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache
from importlib.resources import files
from string import Template
from types import MethodType
from typing import Any, TypeVar

from fleetable.core.known_secrets import scrub

F = TypeVar("F", bound=Callable[..., Any])

LATEST = 2

_chosen: ContextVar[int | None] = ContextVar("prompt_version", default=None)
_REVISIONS = "__fleetable_revisions__"
_revised_tools: set[tuple[str, int]] = set()


def prompt_version() -> int:
    """The version in force: that of the study or the journal at work, or else the latest."""
    return _chosen.get() or LATEST


@contextmanager
def using_prompts(version: int) -> Iterator[None]:
    """Put a version in force for this task, and for the tasks and threads that it starts."""
    before = _chosen.get()
    _chosen.set(version)
    try:
        yield
    finally:
        _chosen.set(before)  # `reset` would fail where one task opens a runtime and another closes it


def defaulting_to_prompts(version: int) -> AbstractContextManager[None]:
    """Like `using_prompts`, but a version that a caller has already chosen stays in force."""
    return using_prompts(_chosen.get() or version)


def prompt(name: str, /, **values: object) -> str:
    """Fill the prompt `area/name`. A value is never itself searched for placeholders."""
    return template(name, prompt_version()).substitute(values)


@cache
def template(name: str, version: int) -> Template:
    """The newest wording of a prompt up to this version."""
    folder = files("fleetable") / "prompts"
    revisions = (folder / f"v{number}/{name}.md" for number in range(version, 1, -1))
    file = next((file for file in revisions if file.is_file()), folder / f"{name}.md")
    return Template(file.read_text("utf-8").strip())


def revises(original: Callable[..., Any], *, version: int) -> Callable[[F], F]:
    """Mark a function as the form that a built-in tool takes from this version on. It gets the original's name."""

    def mark(revision: F) -> F:
        revision.__name__ = original.__name__
        vars(original).setdefault(_REVISIONS, {})[version] = revision
        _revised_tools.add((original.__name__, version))
        return revision

    return mark


def form_in_force(tool: Callable[..., Any]) -> Callable[..., Any]:
    """A tool's function or method, as the version in force has it."""
    revisions = getattr(tool, _REVISIONS, {})
    versions = [version for version in revisions if version <= prompt_version()]
    if not versions:
        return tool
    revision = revisions[max(versions)]
    return MethodType(revision, tool.__self__) if inspect.ismethod(tool) else revision


def tools_revised_between(one: int, other: int) -> set[str]:
    """The names of the tools, among those defined so far, whose form differs between two versions."""
    return {name for name, version in _revised_tools if min(one, other) < version <= max(one, other)}


def clip(text: str, limit: int) -> str:
    """Keep both ends of a long text: a command's first lines say what ran, and its last what went wrong."""
    text = scrub(text)  # Part of a secret would no longer be known as one.
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters left out]\n{text[len(text) - half :]}"
