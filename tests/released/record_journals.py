"""Records what a release stores, and what it then does with it.

    python -m tests.released.record_journals PYTHON NAME [CASE...]

PYTHON is an interpreter that has the release installed. The result goes to stored/NAME/CASE/.
"""

import asyncio
import json
import os
import shlex
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path

from tests.released import archive
from tests.released.cases import CASES, environment, fingerprint, make_repository, printed_values
from tests.support.server import ScriptedServer

STORED = Path(__file__).with_name("stored")
SETTLE_SECONDS = 3
"""How long the release gets to record the calls that were answered, before it is killed."""


class Recorder:
    """Runs one case with the release, in one folder."""

    def __init__(self, python, case, root, server):
        self.python, self.case, self.root, self.server = python, case, root, server

    def start(self, line):
        variables = {"PATH": os.environ["PATH"], "HOME": os.environ["HOME"]} | environment(self.server, self.root)
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        arguments = [self.python, "-m", "fleetable", *shlex.split(line)]
        return subprocess.Popen(arguments, cwd=self.root, env=variables, text=True, **pipes)

    def run(self, line):
        process = self.start(line)
        printed, errors = process.communicate()
        assert process.returncode == 0, f"`{line}` failed:\n{printed}{errors}"
        return printed.replace(str(self.root), archive.ROOT)

    def set_up(self):
        for name, text in self.case.files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text)
        if self.case.repository:
            make_repository(self.root / "app", self.case.repository)
        for line in self.case.setup:
            self.run(line)

    def kill_midway(self):
        """Gives the calls that were answered. Later ones are left in flight."""
        answered, is_waiting = [], threading.Event()

        async def answer_some(seen):
            if len(answered) == self.case.killed_after:
                is_waiting.set()
                await asyncio.Future()
            answered.append(fingerprint(seen))
            return self.case.answer(seen)

        self.server.script = answer_some
        process = self.start(self.case.work)
        while not is_waiting.wait(0.1):
            assert process.poll() is None, f"It ended after {len(answered)} calls:\n{process.communicate()[1]}"
        time.sleep(SETTLE_SECONDS)
        process.kill()
        process.communicate()
        return sorted(answered)

    def views(self):
        return {line: printed_values(self.run(line)) for line in self.case.views}

    def views_that_work(self):
        """Some commands have nothing to show of unfinished work, and say so."""
        found = {}
        for line in self.case.views:
            process = self.start(line)
            printed = process.communicate()[0].replace(str(self.root), archive.ROOT)
            if process.returncode == 0:
                found[line] = printed_values(printed)
        return found


@contextmanager
def recorder_for(python, case):
    with tempfile.TemporaryDirectory() as root, closing(ScriptedServer(case.answer)) as server:
        yield Recorder(python, case, Path(root).resolve(), server)


def record(python, case, folder):
    with recorder_for(python, case) as recorder:
        recorder.set_up()
        recorder.server.requests.clear()
        recorder.run(case.work)
        unbroken = sorted(map(fingerprint, recorder.server.requests))

    with recorder_for(python, case) as recorder:
        recorder.set_up()
        answered = recorder.kill_midway()
        half = archive.pack(recorder.root)

    with recorder_for(python, case) as recorder:
        archive.unpack(half, recorder.root)
        views_of_half = recorder.views_that_work()
        result = printed_values(recorder.run(case.work))
        remaining = sorted(map(fingerprint, recorder.server.requests))
        finished = archive.pack(recorder.root)
        views_of_finished = recorder.views()

    assert sorted(answered + remaining) == unbroken, "The kill lost or repeated a call, or the case is not repeatable."
    expected = {
        "calls": {"answered": answered, "remaining": remaining},
        "half": views_of_half,
        "finished": views_of_finished,
        "result": result,
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "half.txt").write_text(half, "utf-8")
    (folder / "finished.txt").write_text(finished, "utf-8")
    (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
    print(f"{folder.name}: killed after {len(answered)} calls, with {len(remaining)} to go")


def main(python, release, *names):
    for name in names or CASES:
        record(os.path.abspath(python), CASES[name], STORED / release / name)


if __name__ == "__main__":
    main(*sys.argv[1:])
