"""A search runs on a thread, so that a page need not wait for an index that is behind, or for a detector."""

import threading
import time
from collections.abc import Callable, Iterator
from functools import cached_property

from sqlalchemy import Connection

from fleetable.core.errors import describe
from fleetable.servers.viewer.flags import run_detectors
from fleetable.servers.viewer.rest import rest_after
from fleetable.servers.viewer.search.index import SearchIndex
from fleetable.servers.viewer.snapshot import Cells, Snapshot
from fleetable.servers.viewer.snippets import folded
from fleetable.study.spec.reading import reading

WAIT_SECONDS = 0.8
"""After this wait, the first page shows what has been found so far, and fills in as more is."""
KEPT = 4

Hit = str | int | None
"""A hit is a trial's id, or the row of an item with all of its trials. None is a miss."""
SearchFunction = Callable[[Snapshot, Connection, str], Iterator[Hit]]
"""The function yields for each thing that it reads, so that it can be stopped."""


def by_detector(snapshot: Snapshot, connection: Connection, name: str) -> Iterator[Hit]:
    detector = {name: snapshot.layout.detectors[name]}
    for trial in snapshot.layout.places:
        yield trial if run_detectors(detector, snapshot.design, connection, trial) else None


class Search:
    def __init__(self, snapshot: Snapshot, find: SearchFunction, text: str, earlier: "Search | None") -> None:
        self.snapshot = snapshot
        self.started = time.monotonic()
        self.problem = ""
        self.not_before = 0.0
        self.done = threading.Event()
        self.stopped = False
        self.is_first = earlier is None
        self.hits: dict[Hit, None] = {}
        self._shown = earlier.hits if earlier else self.hits
        """While it reads a running study again, pages show what it found the last time."""
        threading.Thread(target=self._run, args=(find, text), daemon=True).start()

    def cells(self) -> Cells:
        return self._final_cells if self.done.is_set() else self._cells()

    @cached_property
    def _final_cells(self) -> Cells:
        return self._cells()

    def _cells(self) -> Cells:
        hits = list(self._shown)
        found = self.snapshot.layout.cells(hit for hit in hits if isinstance(hit, str))
        rows = [hit for hit in hits if isinstance(hit, int)]
        for cells in found.values():
            cells[rows] = True
        return found

    def _run(self, find: SearchFunction, text: str) -> None:
        try:
            with reading(self.snapshot.design) as connection:
                for hit in find(self.snapshot, connection, text):
                    self.hits[hit] = None
                    if self.stopped:
                        break
        except Exception as error:
            self.problem = describe(error)
        self._shown = self.hits
        self.not_before = rest_after(self.started)
        self.done.set()


class Searches:
    """The latest few searches are kept, so that paging and sorting their results reads nothing again."""

    def __init__(self, index: SearchIndex) -> None:
        self._index = index
        self._lock = threading.Lock()
        self._kept: dict[tuple[SearchFunction, str], Search] = {}

    def by_text(self, snapshot: Snapshot, connection: Connection, text: str) -> Iterator[Hit]:
        wanted = folded(text)
        yield from (row for row, cells in enumerate(snapshot.layout.row_texts) if wanted in cells)
        self._index.catch_up(snapshot, connection)
        yield from self._index.trials(text)

    def of(self, snapshot: Snapshot, find: SearchFunction, text: str) -> Search:
        with self._lock:
            search = self._kept.pop((find, text), None)
            if search and search.snapshot.layout is not snapshot.layout:
                search.stopped = True
                search = None
            is_due = search and search.done.is_set() and time.monotonic() >= search.not_before
            if search is None or (is_due and search.snapshot is not snapshot):
                search = Search(snapshot, find, text, search)
            self._kept[find, text] = search
            if len(self._kept) > KEPT:
                self._kept.pop(next(iter(self._kept))).stopped = True
        search.done.wait(search.started + WAIT_SECONDS - time.monotonic())
        return search
