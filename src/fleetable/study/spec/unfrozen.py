"""The journal's memory of the files that a study's code opened, and that nothing froze."""

from collections import defaultdict
from collections.abc import Iterable

from sqlalchemy import Connection

from fleetable.journal.marks import read_marks
from fleetable.study.spec.arms import Arm

OPENED = "opened"
"""Each of these marks is named by an arm's id and a file, and holds the file's digest."""


def unfrozen_reads(connection: Connection, arms: Iterable[Arm]) -> dict[str, set[str | None]]:
    """The files that these arms' code read and that nothing froze, each with the digests that it was seen to have."""
    return only_read(read_marks(connection, OPENED), {arm.id for arm in arms})


def only_read(marks: dict[str, str | None], arms: set[str]) -> dict[str, set[str | None]]:
    """A file that was also written, as a log is, has no digest, and is left out."""
    seen: defaultdict[str, set[str | None]] = defaultdict(set)
    for key, digest in marks.items():
        arm, _, name = key.partition(" ")
        if arm in arms:
            seen[name].add(digest)
    return {name: digests for name, digests in seen.items() if None not in digests}
