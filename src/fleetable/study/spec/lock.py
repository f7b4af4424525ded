"""study.lock: what all arms share, by content."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fleetable.core.errors import InputError, shorten
from fleetable.core.files import read_text, write_whole
from fleetable.core.hashing import digest
from fleetable.core.templates import is_template
from fleetable.study.spec.arms import differences
from fleetable.study.spec.design import Design

FORMAT = 1
MAX_BYTES = 100_000_000
MAX_LISTED = 12


@dataclass(frozen=True)
class Lock:
    settings: dict[str, Any]
    files: dict[str, str]
    items: int
    data: str

    @property
    def version(self) -> str:
        """Rewording the question starts no new version, so it can't clear the count of arms tried."""
        return digest(self.settings | {"question": ""}, self.files, self.data)

    def changes_since(self, old: "Lock") -> list[str]:
        changes = [
            f"`{key}`: {_show(a)} → {_show(b)}" for key, (a, b) in differences(self.settings, old.settings).items()
        ]
        if self.data != old.data:
            count = f"{old.items:,} → {self.items:,} items" if old.items != self.items else "rows were edited"
            changes.append(f"the data set {self.settings['dataset']['path']}: {count}")
        for name, (before, after) in differences(self.files, old.files).items():
            changes.append(f"{name}: {'edited' if before and after else 'now used' if after else 'no longer used'}")
        return changes[:MAX_LISTED] + [f"and {len(changes) - MAX_LISTED} more"] * (len(changes) > MAX_LISTED)


def _show(value: Any) -> str:
    return "unset" if value is None else shorten(json.dumps(value, ensure_ascii=False), 100)


def path_of(design: Design) -> Path:
    return design.file.path.with_name("study.lock")


def current(design: Design) -> Lock:
    names = list(design.settings.files())
    files = design.folder.digests(name for name in names if not is_template(name))
    if templates := list(filter(is_template, names)):
        for item in design.all_items:
            files |= design.files_of(templates, item)
    # By rows, not bytes: saving the same table again, or in another order, changes nothing.
    data = digest(sorted(item.digest for item in design.all_items))
    return Lock(design.settings.frozen(), dict(sorted(files.items())), len(design.all_items), data)


def stored(design: Design) -> Lock | None:
    if not (path := path_of(design)).exists():
        return None
    try:
        found = json.loads(read_text(path, MAX_BYTES))
        if found["format"] > FORMAT:
            raise InputError("a newer fleetable wrote this lock. Upgrade fleetable.", path)
        return Lock(dict(found["settings"]), dict(found["files"]), int(found["items"]), str(found["data"]))
    except (ValueError, LookupError, TypeError, RecursionError):
        raise InputError(
            "the lock can't be read. Restore it from git, or delete it and run `fleetable freeze`.", path
        ) from None


def write(design: Design, lock: Lock) -> None:
    write_whole(
        path_of(design),
        json.dumps({"format": FORMAT, "version": lock.version, **vars(lock)}, indent=2, ensure_ascii=False) + "\n",
    )


def verify(design: Design, *, create: bool = False) -> Lock:
    now, before = current(design), stored(design)
    if before and (changes := now.changes_since(before)):
        listed = "".join(f"\n  - {change}" for change in changes)
        remedy = f"Undo that, or accept it as a new version with `fleetable freeze {design.file.path.parent}`. Old results stay."
        raise InputError(f"the study's frozen inputs changed:{listed}\n{remedy}", path_of(design))
    if create and not before:
        write(design, now)
    return now
