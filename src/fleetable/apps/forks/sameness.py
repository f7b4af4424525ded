"""Whether calls that ran again left the state that they had left the first time."""

import re
import stat
from collections.abc import Iterator
from pathlib import Path

from fleetable.core.errors import shorten
from fleetable.sandbox.files import readable, walk
from fleetable.sandbox.project.workspace import LEFTOVERS

LARGEST_COMPARED = 1_000_000
_CLOCK_TICK = 0.02
"""A file's times come from a coarse clock, which may be this many seconds behind."""
_NOT_COMPARED = frozenset({".git", *(name.strip("*/") for name in LEFTOVERS)})
_VARIES = re.compile(
    r"""
      (?<![\d.]) (?:\d{1,4}m)? \d{1,9} (?:\.\d{1,9})? \ ? (?:[mnµu]?s|secs?|seconds?) \b   # a duration
    | (?<!\d) \d\d:\d\d (?::\d\d (?:[.,]\d{1,9})?)? (?!\d)                                 # a time of day
    | \b \d{4}-\d\d-\d\d                                                                   # a date
    | \b (?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)\ )? (?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec) \ {1,2} \d\d? \b
    | \b 0x[0-9a-f]{9,16} \b                                                               # an address in memory
    """,
    re.VERBOSE,
)


def first_difference(recorded: str, again: str) -> str:
    """Quote the first line that differs in more than its times and addresses. It is empty if none does."""
    lines = recorded.split("\n"), again.split("\n")
    for before, after in zip(*lines, strict=False):
        if before != after and _VARIES.sub("", before) != _VARIES.sub("", after):
            return f"{shorten(after, 100)!r} in place of {shorten(before, 100)!r}"
    if len(lines[0]) != len(lines[1]):
        return f"{len(lines[1]):,} lines in place of {len(lines[0]):,}"
    return ""


def differing_files(origin: Path, rebuilt: Path, moment: float) -> Iterator[str]:
    """Compare the text files that the recorded trial's agents wrote before this moment, and never touched again."""
    for ready in origin.glob("*/ready"):
        name = ready.parent.name
        final, again = origin / name / "files/work", rebuilt / name / "files/work"
        if not (final.is_dir() and again.is_dir()):
            continue
        set_up = ready.stat().st_mtime
        now = dict(walk(again))
        for path, info in walk(final):
            is_settled = set_up <= info.st_mtime and info.st_ctime < moment - _CLOCK_TICK
            if not (is_settled and path in now and _is_compared(path)):
                continue
            if all(stat.S_ISREG(one.st_mode) and one.st_size <= LARGEST_COMPARED for one in (info, now[path])):
                with readable(final / path, info), readable(again / path, now[path]):
                    before, after = (final / path).read_bytes(), (again / path).read_bytes()
                after = after.replace(rebuilt.name.encode(), origin.name.encode())
                if b"\0" not in before and first_difference(before.decode("latin-1"), after.decode("latin-1")):
                    yield path


def _is_compared(path: str) -> bool:
    return not any(part in _NOT_COMPARED or part.endswith(".egg-info") for part in Path(path).parts)
