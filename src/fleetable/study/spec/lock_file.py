"""The file study.lock: what all arms share, by content, and the code that froze it."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fleetable.core.errors import InputError
from fleetable.core.files import read_text, write_whole
from fleetable.core.hashing import digest
from fleetable.core.prompts import LATEST
from fleetable.journal.provenance import UNRECORDED, Provenance

FORMAT = 2
NAME = "study.lock"
MAX_BYTES = 100_000_000


@dataclass(frozen=True)
class Lock:
    settings: dict[str, Any]
    files: dict[str, str]
    items: int
    data: str
    provenance: Provenance

    @property
    def version(self) -> str:
        """The study's version. Neither a reworded question nor an upgrade changes it.

        Both keep trials in use, so they must not clear the count of arms tried or of looks at the holdout.
        """
        return digest(self.settings | {"question": ""}, self.files, self.data)


def read_lock(root: Path) -> Lock | None:
    """The lock in a study's folder, if it has one."""
    path = root / NAME
    if not path.exists():
        return None
    try:
        found = json.loads(read_text(path, MAX_BYTES))
        if found["format"] > FORMAT or found.get("prompts", 1) > LATEST:
            raise InputError("a newer fleetable wrote this lock. Upgrade fleetable.", path)
        provenance = UNRECORDED if found["format"] == 1 else _provenance(found)
        return Lock(dict(found["settings"]), dict(found["files"]), int(found["items"]), str(found["data"]), provenance)
    except (ValueError, LookupError, TypeError, RecursionError):
        raise InputError(
            "the lock can't be read. Restore it from git, or delete it and run `fleetable freeze`.", path
        ) from None


def _provenance(found: dict[str, Any]) -> Provenance:
    if found["prompts"] not in range(1, LATEST + 1):
        raise ValueError("There is no such prompt version.")
    return Provenance.of(str(found["fleetable"]), int(found["prompts"]), dict(found["plugins"]))


def write_lock(root: Path, lock: Lock) -> None:
    content = {
        "format": FORMAT,
        "version": lock.version,
        **lock.provenance.as_json(),
        "settings": lock.settings,
        "files": lock.files,
        "items": lock.items,
        "data": lock.data,
    }
    write_whole(root / NAME, json.dumps(content, indent=2, ensure_ascii=False) + "\n")
