"""A search reads through the journal's transcripts on a thread, so there is no index to keep up."""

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
from fleetable.servers.viewer.flags import run_detectors
from fleetable.servers.viewer.live import rest_after
from fleetable.servers.viewer.snapshot import Cells, Snapshot
from fleetable.study.spec.reading import reading

WAIT_SECONDS = 0.1
"""After this wait, a page shows what has been found so far, and fills in as more is."""
KEPT = 4

Hit = str | int | None
"""A hit is a trial's id, or the row of an item with all of its trials. None is a miss."""
SearchFunction = Callable[[Snapshot, Connection, str], Iterator[Hit]]
"""The function yields for each thing that it reads, so that it can be stopped."""


class _Turn(Struct):
    message: Message


def by_text(snapshot: Snapshot, connection: Connection, text: str) -> Iterator[Hit]:
    """Find the trials that hold a text, starting with what is quickest to read."""
    text = text.casefold()
    prompts = set()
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
        if says(body, Message):
            prompts.add(key)
        yield None
    for trial, inputs, result in all_turns(connection):
        yield trial if not prompts.isdisjoint(inputs.split()) or says(result, _Turn) else None


def by_detector(snapshot: Snapshot, connection: Connection, name: str) -> Iterator[Hit]:
    detector = {name: snapshot.layout.detectors[name]}
    for trial in snapshot.layout.places:
        yield trial if run_detectors(detector, snapshot.design, connection, trial) else None


class Search:
    def __init__(self, snapshot: Snapshot, find: SearchFunction, text: str, earlier: "Search | None") -> None:
        self.snapshot = snapshot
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
        hits = list(self._shown)
        found = self.snapshot.layout.cells(hit for hit in hits if isinstance(hit, str))
        rows = [hit for hit in hits if isinstance(hit, int)]
        for cells in found.values():
            cells[rows] = True
        return found

    def _run(self, find: SearchFunction, text: str) -> None:
        started = time.monotonic()
        try:
            with reading(self.snapshot.design) as connection:
                for hit in find(self.snapshot, connection, text):
                    self.hits[hit] = None
                    if self.stopped:
                        break
        except Exception as error:
            self.problem = describe(error)
        self._shown = self.hits
        self.not_before = rest_after(started)
        self.done.set()


class Searches:
    """The latest few searches are kept, so that paging and sorting their results reads nothing again."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: dict[tuple[SearchFunction, str], Search] = {}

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
        search.done.wait(WAIT_SECONDS)
        return search
