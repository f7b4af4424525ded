"""Says whether two formulas are equal, within a limit on the work that it may take."""

import atexit
import json
import signal
import subprocess
import sys
import threading
from contextlib import suppress

CPU_SECONDS = 10.0
"""The limit for one comparison. It counts CPU time, so a busy machine changes no score."""


class FormulaComparer:
    """Keeps one worker process, and starts another when a formula has ended it."""

    def __init__(self) -> None:
        self._worker: subprocess.Popen[str] | None = None
        self._turn = threading.Lock()
        atexit.register(self.close)

    def equal(self, target: str, answer: str) -> bool | None:
        """Give None if the comparison passes the limit."""
        with self._turn:
            worker = self._worker = self._worker or _start()
            assert worker.stdin
            assert worker.stdout
            with suppress(BrokenPipeError):
                print(json.dumps([target, answer]), file=worker.stdin, flush=True)
            if reply := worker.stdout.readline():
                return json.loads(reply)
            status = worker.wait()
            self.close()
        if status == -signal.SIGPROF:
            return None
        raise RuntimeError(f"the process that compares formulas ended with status {status}")

    def close(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            worker.kill()
            worker.communicate()


def _start() -> "subprocess.Popen[str]":
    command = [sys.executable, "-P", "-m", "fleetable.scoring.formula_worker", str(CPU_SECONDS)]
    # In a session of its own, it is not ended by the Ctrl-C that lets a run finish its work.
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, start_new_session=True)
