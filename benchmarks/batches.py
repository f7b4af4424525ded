"""Peak memory of a run whose 100,000 calls all wait in batches at once."""

import json
import multiprocessing
import tempfile
from pathlib import Path

from benchmarks.peers import write_study
from benchmarks.scale import timed
from tests.support.server import Say
from tests.support.studies import add
from tests.support.vendors.batches import BatchServer

PADDING = "Take your time over this sum. " * 33


def _serve(calls, pipe):
    """No batch ends until the server holds every call. It has a process of its own, so that its memory is not counted."""
    server = BatchServer(lambda seen: Say(f"{PADDING}The answer is {add(seen)}.", output=90), keep=False)
    server.is_held = True

    def release_once_all_are_in(batch):
        server.is_held = sum(server.sizes) < calls

    server.after_create = release_once_all_are_in
    pipe.send(server.url)
    pipe.recv()
    pipe.send(server.sizes)


def main(calls=100_000):
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=_serve, args=(calls, theirs), daemon=True)
    process.start()
    try:
        with tempfile.TemporaryDirectory() as folder:
            write_study(folder, f"{ours.recv()}/v1", calls, 64, 0, system=PADDING)
            study = json.loads(Path(folder, "study.yaml").read_text())
            study["model"]["batch"] = True
            Path(folder, "study.yaml").write_text(json.dumps(study))
            found, _, cpu, memory = timed("run", folder)
        ours.send("done")
        sizes = ours.recv()
    finally:
        process.kill()
    assert (found["arms"]["control"]["mean"], found["arms"]["control"]["scored"], sum(sizes)) == (1, calls, calls)
    print(
        f"{calls:,} calls of 1 KB each way, in {len(sizes)} batches: CPU {cpu:.0f} s, peak {memory:.0f} MB", flush=True
    )
