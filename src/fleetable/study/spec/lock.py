"""Freezing a study, and checking that its inputs are still the frozen ones."""

import json
from typing import Any

from fleetable.core.errors import InputError, shorten
from fleetable.core.hashing import digest
from fleetable.core.templates import is_template
from fleetable.study.spec.arms import differences
from fleetable.study.spec.data.images import image_files
from fleetable.study.spec.design import Design
from fleetable.study.spec.lock_file import NAME, Lock, read_lock, write_lock

MAX_LISTED = 12


def current(design: Design) -> Lock:
    """The lock that freezing the study now would write."""
    names = list(design.settings.files())
    files = design.folder.digests(name for name in names if not is_template(name))
    if templates := list(filter(is_template, names)):
        for item in design.all_items:
            files |= design.files_of(templates, item)
    for item in design.all_items:
        files |= design.folder.digests(image_files(design.settings.dataset, item.row))
    # By rows, not bytes: saving the same table again, or in another order, changes nothing.
    rows = [item.digest for item in design.all_items]
    rows += {example.digest for item in design.all_items for example in item.examples}
    data = digest(sorted(rows))
    provenance = design.provenance(*design.arms.values())
    return Lock(design.settings.frozen(), dict(sorted(files.items())), len(design.all_items), data, provenance)


def stored(design: Design) -> Lock | None:
    return read_lock(design.file.path.parent)


def write(design: Design, lock: Lock) -> None:
    write_lock(design.file.path.parent, lock)


def verify(design: Design, *, create: bool = False) -> Lock:
    """Refuse a study whose frozen inputs changed. With `create`, a study that has no lock is frozen now."""
    if design.spans_versions:  # it is no one version, so no lock holds for it
        return current(design)
    now, before = current(design), stored(design)
    if before and (changed := changes(before, now)):
        root = design.file.path.parent
        listed = "".join(f"\n  - {change}" for change in changed)
        remedy = f"Undo that, or accept it as a new version with `fleetable freeze {root}`. Old results stay."
        raise InputError(f"the study's frozen inputs changed:{listed}\n{remedy}", root / NAME)
    if create and not before:
        write(design, now)
    return now


def changes(old: Lock, new: Lock) -> list[str]:
    """Each frozen input that differs, in words. The versions of fleetable and of plug-ins are noted, not frozen."""
    found = []
    if old.provenance.prompts != new.provenance.prompts:
        found.append(f"the prompt version: {old.provenance.prompts} → {new.provenance.prompts}")
    for key, (before, after) in differences(new.settings, old.settings).items():
        found.append(f"`{key}`: {_show(before)} → {_show(after)}")
    if new.data != old.data:
        how = f"{old.items:,} → {new.items:,} items" if old.items != new.items else "rows were edited"
        found.append(f"the data set {new.settings['dataset']['path']}: {how}")
    for name, (before, after) in differences(new.files, old.files).items():
        found.append(f"{name}: {_file_change(before, after)}")
    if len(found) > MAX_LISTED:
        return [*found[:MAX_LISTED], f"and {len(found) - MAX_LISTED} more"]
    return found


def _file_change(before: str | None, after: str | None) -> str:
    if before and after:
        return "edited"
    return "now used" if after else "no longer used"


def _show(value: Any) -> str:
    return "unset" if value is None else shorten(json.dumps(value, ensure_ascii=False), 100)
