"""The viewer keeps up with a study that is running or being edited."""

import logging
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fleetable.core.errors import FleetableError, describe
from fleetable.journal.browse import count_results, read_runs
from fleetable.journal.ledger import is_alive
from fleetable.journal.store import Store
from fleetable.servers.viewer.rest import QUICK_SECONDS, rest_after
from fleetable.servers.viewer.search.index import SearchIndex
from fleetable.servers.viewer.search.searches import Searches
from fleetable.servers.viewer.snapshot import Layout, Snapshot
from fleetable.study.analysis.labels import labels_path
from fleetable.study.spec.arms import CONTROL
from fleetable.study.spec.data.sources import data_paths
from fleetable.study.spec.design import Design

log = logging.getLogger(__name__)

_LATEST_RUNS = 16


class _Stamp(NamedTuple):
    files: object
    """While this stays the same, so does the design."""
    results: object


class LiveStudy:
    """A live study gives its latest snapshot at once, and makes the next on a thread. It is idle while no page asks."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._design = Design.load(path, [CONTROL])
        self._lock = threading.Lock()
        self._reading: threading.Thread | None = None
        self.running = False
        self.problem = ""
        self._stamp = self._take_stamp()
        self._files = self._stamp.files
        layout = Layout(self._design)
        started = time.monotonic()
        self.snapshot = Snapshot(layout)
        self._rest(started)
        self.index = SearchIndex(self._design)
        self.searches = Searches(self.index)

    def latest(self) -> Snapshot:
        with self._lock:
            is_free = not (self._reading and self._reading.is_alive()) and time.monotonic() >= self._not_before
            if is_free and (stamp := self._take_stamp()) != self._stamp:
                self._reading = threading.Thread(target=self._read, args=(stamp,), daemon=True)
                self._reading.start()
            reading = self._reading
        if reading and self._is_quick:
            reading.join(QUICK_SECONDS)
        if not self.running:  # Beside a run, the index catches up only when someone searches.
            self.index.prepare(self.snapshot)
        return self.snapshot

    def _take_stamp(self) -> _Stamp:
        design = self._design
        store = Store(design.folder.state, create=False)
        try:
            with store.connect() as connection:
                runs, counts = read_runs(connection), count_results(connection)
            # The arms' locks are left alone: a run that met us holding one would wait.
            alive = [run.id for run in runs[:_LATEST_RUNS] if is_alive(store, run.id)]
            self.running = bool(alive)
        finally:
            store.close()
        root = design.folder.root
        own = [
            design.file.path,
            root / "study.lock",
            *data_paths(design.settings.dataset, design.folder),
            *root.glob("arms/*"),
        ]
        # A new run may have read other files that an arm names.
        return _Stamp((_times(own), len(runs)), (runs, counts, alive, _times([labels_path(design)])))

    def _read(self, stamp: _Stamp) -> None:
        started = time.monotonic()
        try:
            layout = self.snapshot.layout if stamp.files == self._files else Layout(Design.load(self._path, [CONTROL]))
            self.snapshot = Snapshot(layout)
            self._design = layout.design
            self._files = stamp.files
            self.problem = ""
        except Exception as error:  # the last good snapshot stays, with this as a notice above it
            self.problem = describe(error)
            if not isinstance(error, FleetableError):
                log.warning("The study could not be read again. %s", self.problem)
        self._stamp = stamp
        self._rest(started)

    def _rest(self, started: float) -> None:
        self._is_quick = time.monotonic() - started < QUICK_SECONDS
        self._not_before = rest_after(started)


def _times(paths: list[Path]) -> dict[Path, tuple[int, int]]:
    found = {}
    for path in paths:
        with suppress(OSError):
            stat = path.stat()
            found[path] = (stat.st_mtime_ns, stat.st_size)
    return found
