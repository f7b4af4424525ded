"""The forks that were begun in the viewer, each of which outlives the request that began it."""

import threading
from concurrent.futures import Future

from fleetable.apps.forks.fork import Fork
from fleetable.apps.forks.results import ForkResult
from fleetable.core.tasks import run_blocking


class BackgroundForks:
    """Each fork runs on a thread of its own. If the process ends, the same request takes it up again."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._begun: dict[str, tuple[Fork, Future[ForkResult]]] = {}

    def start(self, fork: Fork) -> None:
        """Start a fork, unless it is running. One that has ended finds its continuations in the journal."""
        with self._lock:
            if fork.id in self._begun and not self._begun[fork.id][1].done():
                return
            ending: Future[ForkResult] = Future()
            self._begun[fork.id] = fork, ending
        threading.Thread(target=_run, args=(fork, ending), name="fork", daemon=True).start()

    def of_trial(self, trial: str) -> dict[str, tuple[Fork, Future[ForkResult]]]:
        with self._lock:
            return {id: begun for id, begun in self._begun.items() if begun[0].origin.record.id == trial}


def _run(fork: Fork, ending: Future[ForkResult]) -> None:
    try:
        ending.set_result(run_blocking(fork.run()))
    except Exception as error:
        ending.set_exception(error)
