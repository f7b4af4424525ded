"""The CPU time of `Study.frame()` at 100,000 trials, in a process that has imported pandas, as a notebook has.

Two scripted trials are copied to fill the journal.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import pandas  # noqa: F401

from benchmarks.evidence import fill
from fleetable import Study
from tests.support.server import ScriptedServer
from tests.support.studies import Bench, add, sums

TRIALS = 100_000
ROUNDS = 3


def cpu_of_frame(study):
    started = time.process_time()
    frame = study.frame()
    seconds = time.process_time() - started
    assert len(frame) == frame["scores.numeric"].count() == frame["question"].count() == TRIALS
    return seconds


def main():
    program = Path(sys.executable).with_name("fleetable")
    server = ScriptedServer(add)
    with tempfile.TemporaryDirectory() as root:
        for arms in (2, 10):
            others = {f"arm-{number}": {"system": str(number)} for number in range(1, arms)}
            bench = Bench(Path(root) / str(arms), server.model("chat"), items=sums(1), arms=others)
            fill(bench, program, 0, TRIALS // arms)
            seconds = statistics.median(cpu_of_frame(Study(bench.path)) for _ in range(ROUNDS))
            print(f"{arms} arms on {TRIALS // arms:,} items: {seconds:.2f} s")
    server.close()
