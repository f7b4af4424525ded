"""Questions that only the transcripts can answer. There is no index to keep up: a thread reads the journal through."""

import threading
import time
from collections.abc import Callable, Iterator

import msgspec
from msgspec import Struct
from sqlalchemy import Connection

from fleetable.core.errors import describe
from fleetable.core.items import cell_text
from fleetable.core.messages import Message
from fleetable.journal.browse import all_endings, all_messages, all_turns
from fleetable.servers.viewer.detecting import run_detectors
from fleetable.servers.viewer.live import rest_after
from fleetable.servers.viewer.snapshot import Cells, Snapshot
from fleetable.study.run.plan import reading

WAIT_SECONDS = 0.1
"""Then a page shows what has been found so far, and fills in as more is."""
KEPT = 4

Hit = str | int | None
"""A trial, the row of an item with all of its trials, or nothing."""
Scan = Callable[[Snapshot, Connection, str], Iterator[Hit]]
"""It yields for each thing that it reads, so that it can be stopped."""


class _Turn(Struct):
    message: Message


def by_text(snapshot: Snapshot, connection: Connection, text: str) -> Iterator[Hit]:
    """What is quickest to read comes first."""
    text, prompts = text.casefold(), set()
    in_json = msgspec.json.encode(text).decode()[1:-1]

    def says(body: bytes | None, kind: type[Message] | type[_Turn]) -> bool:
        """The JSON is looked at first, which is quick, but it also holds keys and figures that nobody said."""
        if not body or in_json not in body.decode().casefold():
            return False
        read = msgspec.json.decode(body, type=kind)
        message = read.message if isinstance(read, _Turn) else read
        calls = (f"{call.name} {call.arguments}" for call in message.tool_calls)
        return text in "\n".join([message.content, message.reasoning, *calls]).casefold()

    for trial, ending in all_endings(connection):
        yield trial if text in ending.casefold() else None
    for row, item in enumerate(snapshot.design.items):
        yield row if text in "\n".join([item.id, *map(cell_text, item.row.values())]).casefold() else None
    for key, body in all_messages(connection):
        prompts.update([key] * says(body, Message))
        yield None
    for trial, inputs, result in all_turns(connection):
        yield trial if not prompts.isdisjoint(inputs.split()) or says(result, _Turn) else None


def by_detector(snapshot: Snapshot, connection: Connection, name: str) -> Iterator[Hit]:
    detector = {name: snapshot.layout.detectors[name]}
    for trial in snapshot.layout.places:
        yield trial if run_detectors(detector, snapshot.design, connection, trial) else None


class Search:
    def __init__(self, snapshot: Snapshot, scan: Scan, text: str, earlier: "Search | None") -> None:
        self.snapshot, self.problem, self.not_before = snapshot, "", 0.0
        self.done, self.stopped = threading.Event(), False
        self.is_first = earlier is None
        self._hits: dict[Hit, None] = {}
        self._shown = earlier._hits if earlier else self._hits
        """While it reads a running study again, pages show what it found the last time."""
        threading.Thread(target=self._run, args=(scan, text), daemon=True).start()

    def cells(self) -> Cells:
        hits = list(self._shown)
        found = self.snapshot.layout.cells(hit for hit in hits if isinstance(hit, str))
        rows = [hit for hit in hits if isinstance(hit, int)]
        for cells in found.values():
            cells[rows] = True
        return found

    def _run(self, scan: Scan, text: str) -> None:
        started = time.monotonic()
        try:
            with reading(self.snapshot.design) as connection:
                for hit in scan(self.snapshot, connection, text):
                    self._hits[hit] = None
                    if self.stopped:
                        break
        except Exception as error:
            self.problem = describe(error)
        self._shown, self.not_before = self._hits, rest_after(started)
        self.done.set()


class Searches:
    """The latest few, so that paging and sorting their results reads nothing again."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: dict[tuple[Scan, str], Search] = {}

    def of(self, snapshot: Snapshot, scan: Scan, text: str) -> Search:
        with self._lock:
            search = self._kept.pop((scan, text), None)
            if search and search.snapshot.layout is not snapshot.layout:
                search.stopped, search = True, None
            is_due = search and search.done.is_set() and time.monotonic() >= search.not_before
            if search is None or (is_due and search.snapshot is not snapshot):
                search = Search(snapshot, scan, text, search)
            self._kept[scan, text] = search
            if len(self._kept) > KEPT:
                self._kept.pop(next(iter(self._kept))).stopped = True
        search.done.wait(WAIT_SECONDS)
        return search
