"""A grown harness's history. It only grows: a rollback is one more version."""

import difflib
from typing import Any, Literal

import msgspec
from msgspec import Struct
from sqlalchemy import Connection

from fleetable.core.errors import InputError
from fleetable.journal.marks import put_marks, read_marks
from fleetable.study.spec.design import Design
from fleetable.study.spec.reading import reading

FORMAT = 1
_KIND = "harness versions"

Status = Literal["start", "accepted", "rejected", "rollback"]


class Figures(Struct):
    """Means over a split's items. What is unknown is None."""

    items: int
    score: float | None
    calls: float | None
    tokens: float | None
    usd: float | None


class Version(Struct, kw_only=True):
    number: int
    parent: int | None
    status: Status
    source: str
    reason: str
    """Why the edit was made, in its author's words."""
    verdict: str = ""
    """Why it was accepted or rejected. The optimiser reads this, so it tells nothing of a gate item."""
    edit: str = ""
    """The optimiser's code, if it could not be applied. `source` is then the parent's."""
    author: str = ""
    changed: list[str] = []
    window: list[str] = []
    figures: dict[str, Figures] = {}
    basis: str = ""
    """The digest of the study and the control that the figures hold for."""
    arm: str = ""
    """The id of the arm that its trials belong to, if it ran."""
    optimiser_tokens: int | None = 0
    optimiser_usd: float | None = 0.0
    created: float = 0
    format: int


def load_versions(connection: Connection) -> list[Version]:
    found = list(read_marks(connection, _KIND).values())
    if any(entry["format"] > FORMAT for entry in found):
        raise InputError("A newer fleetable grew this study's harness. Upgrade fleetable.")
    return sorted(msgspec.convert(found, list[Version]), key=lambda version: version.number)


def put_version(connection: Connection, version: Version) -> None:
    put_marks(connection, _KIND, {str(version.number): version})


def current_version(versions: list[Version]) -> Version:
    """The last version that was not rejected."""
    return next(version for version in reversed(versions) if version.status != "rejected")


def read_versions(design: Design) -> list[dict[str, Any]]:
    """Every version of the study's harness, oldest first, as plain data. A study that never grew one has none.

    Each has the fields of `Version`, a unified `diff` against its parent, and `current`. `figures` has `train` and
    `gate`, for the splits on which the version ran whole.
    """
    with reading(design) as connection:
        versions = load_versions(connection)
    return [
        msgspec.to_builtins(version)
        | {"diff": _diff(version, versions), "current": version is current_version(versions)}
        for version in versions
    ]


def _diff(version: Version, versions: list[Version]) -> str:
    before = "" if version.parent is None else versions[version.parent].source
    names = "nothing" if version.parent is None else f"version {version.parent}", f"version {version.number}"
    return "\n".join(difflib.unified_diff(before.splitlines(), version.source.splitlines(), *names, lineterm=""))
