"""The versions of a study that its journal holds, and their arms."""

import json
from collections import defaultdict
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, select

from fleetable.core.errors import InputError
from fleetable.core.folder import Folder
from fleetable.core.prompts import using_prompts
from fleetable.core.settings import validated
from fleetable.core.templates import is_template
from fleetable.journal import schema
from fleetable.study.spec import lock, lock_file
from fleetable.study.spec.arms import CONTROL, Arm
from fleetable.study.spec.design import Design
from fleetable.study.spec.earlier.arms import measured_as_today, placed, spanning
from fleetable.study.spec.earlier.commits import Commit
from fleetable.study.spec.reading import reading
from fleetable.study.spec.settings import ArmNotes, StudySettings

_SHORTEST_PREFIX = 6


class StoredArm(NamedTuple):
    id: str
    identity: dict[str, Any]


class Version(NamedTuple):
    number: int
    """Versions count from 1, in the order of their first runs."""
    id: str
    started: float
    arms: dict[str, StoredArm]
    """The arms that ran on it, by name. Of one that was edited, this is the last."""


def read_versions(connection: Connection) -> list[Version]:
    """Runs on the holdout and across versions are recorded under a suffix, and are left out."""
    table = schema.arms
    query = select(table).where(~table.c.version.contains(":")).order_by(table.c.started)
    starts: dict[str, float] = {}
    arms: defaultdict[str, dict[str, StoredArm]] = defaultdict(dict)
    for row in connection.execute(query):
        starts.setdefault(row.version, row.started)
        arms[row.version][row.name] = StoredArm(row.id, msgspec.json.decode(row.settings))
    return [Version(number, id, started, arms[id]) for number, (id, started) in enumerate(starts.items(), 1)]


def across_versions(design: Design, earlier: int | str | None, later: int | str | None = None) -> Design:
    """Each arm that both versions have, with the one of `earlier` as its baseline. By default `later` is today's.

    With neither version, this is the design itself.
    """
    if earlier is None:
        if later is not None:
            raise InputError("`version` needs `against`, to name the version to compare it with.")
        return design
    if design.holdout:
        raise InputError("The holdout is for today's version only. Leave out `holdout` or `against`.")
    if later is None:
        lock.verify(design)
    with reading(design) as connection:
        versions = read_versions(connection)
    before = _find(versions, str(earlier), design)
    after = None if later is None else _find(versions, str(later), design)
    names = [name for name in (after.arms if after else design.arms) if name in before.arms]
    if not names:
        raise InputError(
            "the two versions have no arm in common. `fleetable versions` lists their arms.", design.folder.root
        )
    if after == before:
        raise InputError(f"Both are version {before.number}. Name two versions.")
    arms = {}
    for name in sorted(names, key=lambda name: name != CONTROL):
        baseline = placed(_restored(design, name, before), f"{name}@{before.number}")
        if after:
            arm = placed(_restored(design, name, after), f"{name}@{after.number}", baseline.name)
        else:
            arm = placed(design.arms[name], name, baseline.name)
        arms |= {baseline.name: baseline, arm.name: arm}
    arms.setdefault(CONTROL, design.arms[CONTROL])
    return spanning(design, arms.values())


def _find(versions: list[Version], name: str, design: Design) -> Version:
    """A version goes by its number, by the start of its id, or by a git commit that has its lock."""
    for version in versions:
        if name == str(version.number) or (len(name) >= _SHORTEST_PREFIX and version.id.startswith(name)):
            return version
    id = _version_at(name, design)
    if found := next((version for version in versions if version.id == id), None):
        return found
    problem = f"the version that `{name}` froze never ran here." if id else f"there is no version `{name}`."
    raise InputError(f"{problem} `fleetable versions` lists those that ran.", design.folder.root)


def _version_at(ref: str, design: Design) -> str | None:
    try:
        return json.loads(Commit(design.folder.root, ref).text(design.folder.root / lock_file.NAME) or "")["version"]
    except (InputError, ValueError, LookupError, TypeError):
        return None


class _FilesGone(Folder):
    """An earlier version's code may be gone or changed, and reading its trials doesn't need it."""

    def defines_class(self, file: str, name: str) -> bool:
        return False


def _restored(design: Design, name: str, version: Version) -> Arm:
    """An arm from its identity. It can be read and scored, but not run, since the journal doesn't hold its files."""
    id, identity = version.arms[name]
    data = {key: value for key, value in identity.items() if key not in ("files", "replicate", "dataset")}
    data["scorers"] = ["exact"]  # today's scorers and items take the place of these
    if "task" not in data:
        data["dataset"] = identity["dataset"] | {"path": design.settings.dataset.path}
    try:
        with using_prompts(design.prompts), _FilesGone(design.folder.root).as_current():
            settings = measured_as_today(validated(StudySettings, data), design.settings)
    except InputError as error:
        raise InputError(f"The arm {name} of version {version.number} can't be read here: {error}") from None
    notes = ArmNotes(note=f"As it was in version {version.number}.")
    return Arm(
        name, notes, settings, identity, list(filter(is_template, settings.trial_files())), known_as=id, can_run=False
    )
