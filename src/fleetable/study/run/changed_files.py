"""Warns when a file that the study's code read, and that nothing froze, is no longer what its trials saw."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from fleetable.core.hashing import digest_path
from fleetable.journal.marks import queue_mark, read_marks
from fleetable.runtime.runtime import Runtime
from fleetable.study.spec.arms import Arm
from fleetable.study.spec.design import Design
from fleetable.study.spec.unfrozen import OPENED, only_read

log = logging.getLogger(__name__)

MAX_LISTED = 10


class ChangedFiles:
    """The journal keeps each file's digest by arm, so the warning lasts for as long as that arm's trials are used."""

    def __init__(self, runtime: Runtime, design: Design, arms: Sequence[Arm]) -> None:
        self._writer = runtime.writer
        self._root = design.folder.root
        self._opened = design.folder.code.opened
        self._arms = {arm.id for arm in arms}
        self._frozen = {Path(name) for arm in arms for name in arm.settings.files()}
        with runtime.store.connect() as connection:
            self._stored: dict[str, str | None] = read_marks(connection, OPENED)
        self._noted: Counter[str] = Counter()

    def note(self, arm: Arm) -> None:
        """Record the files that have been opened so far, now that one of this arm's trials has ended."""
        fresh = self._opened.files[self._noted[arm.id] :]
        self._noted[arm.id] += len(fresh)
        for name, digest in fresh:
            key = f"{arm.id} {name}"
            is_news = key not in self._stored or digest is None
            if is_news and self._frozen.isdisjoint([Path(name), *Path(name).parents]):
                self._stored[key] = digest
                queue_mark(self._writer, OPENED, key, digest)

    def warn(self) -> None:
        seen = only_read(self._stored, self._arms)
        changed = sorted(name for name, digests in seen.items() if digests != {self._now(name)})
        if changed:
            more = f" and {len(changed) - MAX_LISTED} more" if len(changed) > MAX_LISTED else ""
            log.warning(
                "%s changed after the study's code read it, so recorded trials may be stale. "
                "To run them again, list it under `files:` in study.yaml, and run `fleetable freeze`.",
                ", ".join(changed[:MAX_LISTED]) + more,
            )

    def _now(self, name: str) -> str:
        try:
            return digest_path(self._root / name)
        except OSError:
            return ""
