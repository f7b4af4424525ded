"""Where the CPU of a durable call goes, on the workloads of `overhead`.

A timer samples the main thread's stack, and each sample is weighed by the CPU that the thread has used since the last.
"""

import asyncio
import gc
import signal
import tempfile
import time
from collections import Counter
from contextlib import contextmanager

from benchmarks import peers
from benchmarks.loopback import loopback
from benchmarks.overhead import WORKLOADS

ROUNDS = 3
HTTP = "HTTP and the event loop, which the bare loop has too"
COMMITS = "SQLite and its synced commits, on their own thread"
COLLECTOR = "Python's garbage collector"
PARTS = {
    "The model's protocol, limiter and prices": ("models",),
    "Steps, reservations and accounts": ("journal", "runtime"),
    "The agent, its gate and its fleet": ("agent", "access", "fleets", "sandbox"),
    "Loading, identities, planning and records": ("study", "report"),
    "Scoring": ("scoring",),
}
PART_OF = {package: part for part, packages in PARTS.items() for package in packages}


def part_of(frame):
    """The innermost frame that belongs to a part decides, so `core` counts for its caller."""
    while frame:
        path = frame.f_code.co_filename
        if "/aiohttp/" in path:
            return HTTP
        if part := PART_OF.get(path.rpartition("/fleetable/")[2].partition("/")[0]):
            return part
        frame = frame.f_back
    return HTTP


@contextmanager
def sampling(seconds):
    last = time.thread_time()
    others = time.process_time() - last
    collecting_since = None

    def sample(_, frame):
        nonlocal last
        if collecting_since is None and frame.f_code is not sample.__code__:
            seconds[part_of(frame)] += time.thread_time() - last
            last = time.thread_time()

    def collecting(phase, _):
        """The collector's time is taken out of the sample in which it ran."""
        nonlocal last, collecting_since
        if phase == "start":
            collecting_since = time.thread_time()
        else:
            spent = time.thread_time() - collecting_since
            seconds[COLLECTOR] += spent
            last += spent
            collecting_since = None

    gc.callbacks.append(collecting)
    signal.signal(signal.SIGPROF, sample)
    signal.setitimer(signal.ITIMER_PROF, 0.001, 0.001)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        gc.callbacks.remove(collecting)
        seconds[COMMITS] += time.process_time() - time.thread_time() - others


async def measure(url, trials, at_once, turns):
    seconds = Counter()
    with tempfile.TemporaryDirectory() as folder:
        await peers.fleetable(folder, url, 1, at_once, turns)
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as folder, sampling(seconds):
            await peers.fleetable(folder, url, trials, at_once, turns)
    return seconds


def main():
    for label, shape in WORKLOADS.items():
        with loopback(shape[2]) as url:
            seconds = asyncio.run(measure(url, *shape))
        print(label)
        for part in (HTTP, COMMITS, *PARTS, COLLECTOR):
            print(f"  {seconds[part] / seconds.total():4.0%}  {part}", flush=True)
