"""In a notebook, a run's progress is one line that is written over."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from fleetable.report.progress import describe_progress
from fleetable.study.run.progress import Progress, Watcher

log = logging.getLogger(__name__)

REDRAW_SECONDS = 0.5


def note(text: str) -> None:
    """A notebook shows the text. Elsewhere it is logged."""
    if "ipykernel" in sys.modules:
        print(text, file=sys.stderr, flush=True)
    else:
        log.info("%s", text)


@contextmanager
def showing_progress() -> Iterator[Watcher | None]:
    """Outside a notebook there is no watcher, since a library prints nothing unasked."""
    if "ipykernel" not in sys.modules:
        yield None
        return
    line = _Line()
    try:
        yield line.watch
    finally:
        line.draw(end="\n")


class _Line:
    def __init__(self) -> None:
        self._text = self._shown = ""
        self._started = self._drawn = 0.0

    def watch(self, progress: Progress) -> None:
        if not progress.total:
            return
        now = time.monotonic()
        self._started = self._started or now
        self._text = describe_progress(progress, now - self._started).ljust(len(self._text))
        if self._text != self._shown and now - self._drawn > REDRAW_SECONDS:
            self._drawn, self._shown = now, self._text
            self.draw()

    def draw(self, end: str = "") -> None:
        if self._text:
            print(f"\r{self._text}", end=end, file=sys.stderr, flush=True)
