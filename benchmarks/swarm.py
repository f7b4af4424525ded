"""Scripted workers, with real git, sandboxes and checks, on a repository of 200 files."""

import asyncio
import os
import re
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import median

import msgspec

from fleetable.fleets.claims import Claims
from fleetable.fleets.shared import apply, recorded_changes
from fleetable.journal.records import read_steps
from fleetable.study.spec.design import Design
from fleetable.study.spec.reading import reading
from tests.support.server import Say, ScriptedServer, call, in_order
from tests.support.studies import Bench, sums

FILES, FAILING, CONFLICTING = 200, 10, 10
TEST = """
import glob, runpy, time, unittest

class All(unittest.TestCase):
    def test_each_module_gives_its_own_name_and_none_is_taken_twice(self):
        until = time.monotonic() + 1
        while True:
            found = {path: runpy.run_path(path) for path in glob.glob("src/*.py")}
            self.assertEqual([path for path, module in found.items() if module["name"]() != path], [])
            self.assertLess(sum("PORT" in module for module in found.values()), 2)
            if time.monotonic() > until:
                return
"""
CHECK = "python3 -m unittest"
SETUP = "for p in $(seq 20); do mkdir -p deps/$p; for n in $(seq 100); do echo installed > deps/$p/$n; done; done"
"""It downloads nothing, so that a slow set-up can't hide what each further worker costs."""


def module(path, extra=""):
    return f"def name():\n    return {path!r}\n{extra}"


def change(worker, good):
    """After the good ones: some that fail, some that conflict with a good one, and one that fails only beside a good one."""
    extra, path = worker - good, f"src/new{worker}.py"
    if worker <= CONFLICTING or FAILING < extra <= FAILING + CONFLICTING:
        path = f"src/old{worker if extra <= 0 else extra - FAILING}.py"
        return path, module(path, f"OWNER = {worker}\n")
    return path, module(
        "wrong" if 0 < extra <= FAILING else path, "PORT = 1\n" * (extra in (0, FAILING + CONFLICTING + 1))
    )


def run(folder, script, n, check=CHECK, **settings):
    server = ScriptedServer(script, keep=False)
    fleet = {"kind": "swarm", "n": n, "check": check}
    bench = Bench(
        Path(folder), server.model(), sums(1), fleet=fleet, workspace="start", limits={"turns": 1000}, **settings
    )
    bench.write("start/test_all.py", TEST)
    for number in range(1, FILES):
        bench.write(f"start/src/old{number}.py", module(f"src/old{number}.py"))
    started = time.perf_counter()
    _, status, usage = os.wait4((process := bench.start()).pid, 0)
    assert status == 0, process.stderr.read()
    server.close()
    return bench, time.perf_counter() - started, usage


def many(good):
    n = good + FAILING + CONFLICTING + 1
    clashing = asyncio.Barrier(2 * CONFLICTING)

    async def script(seen):
        worker = int(re.search(r"You are worker-(\d+)", seen.system)[1])
        path, content = change(worker, good)
        if seen.turn == 3 and "old" in path:
            await clashing.wait()
        # Each first tries for a task that its neighbour wants too.
        claims = Say(calls=[("claim", {"task": f"area {worker // 2}"}), ("claim", {"task": f"change {worker}"})])
        turns = [claims, call("board_read"), call("write_file", path=path, content=content)]
        return in_order(*turns, call("submit", summary=f"Change {worker}"), call("board_read"), "done")(seen)

    with tempfile.TemporaryDirectory() as folder:
        bench, seconds, usage = run(folder, script, n)
        trial = bench.only()
        figures = trial["fleet"]
        assert [figures[key] for key in ("merged", "rejected", "conflicts")] == [good, FAILING + 1, CONFLICTING], (
            figures
        )
        heads = verify(bench, trial, good)
    board = figures["board_tokens"] / trial["calls"]
    print(
        f"{good:,} + {n - good} workers: {seconds:.0f} s (CPU {usage.ru_utime + usage.ru_stime:.0f} s), "
        f"largest process {usage.ru_maxrss / 1024:.0f} MB, {figures['checks']} checks, "
        f"{heads} landings that each pass, {board:.1f} board tokens a turn"
    )


def verify(bench, trial, good):
    """From git and the journal, and not from the swarm's own figures."""
    repository = next(bench.path.glob(".fleetable/workspaces/*/.repository"))
    subjects = subprocess.check_output(
        ["git", "-C", repository, "log", "--format=%an: %s", "main"], text=True
    ).splitlines()
    assert len(subjects) == len(set(subjects)) == good + 1
    with reading(Design.load(bench.path)) as connection:
        steps = read_steps(connection, trial["trial"])
    claims, holders = Claims(), Counter()
    for made in recorded_changes(steps)["claims"]:
        result = apply(claims, made.method, made.arguments)
        if made.method == "claim":
            holders[made.arguments[1]] += (result[0].holder, result[0].state) == (made.arguments[0], "held")
        holders.subtract(claim.task for claim in (result if made.method == "release" else ()))
        assert made.method != "claim" or holders[made.arguments[1]] <= 1
    heads = msgspec.json.decode(next(step.result for step in steps if step.kind == "landings"))[1:]
    for _, head in heads:
        with tempfile.TemporaryDirectory() as tree:
            quick = "sed -i 's/monotonic() + 1/monotonic()/' test_all.py"
            script = f"git -C {repository} archive {head} | tar x && {quick} && {CHECK}"
            subprocess.run(script, shell=True, cwd=tree, check=True, capture_output=True)
    return len(heads)


def divided(n, tasks=32, latency=2.0, thinking=3):
    async def script(seen):
        await asyncio.sleep(latency)
        worker = int(re.search(r"You are worker-(\d+)", seen.system)[1])
        turns = []
        for path in (f"src/new{task}.py" for task in range(worker - 1, tasks, n)):
            turns += [call("claim", task=path), *[call("read_file", path="src/old1.py")] * thinking]
            turns += [call("write_file", path=path, content=module(path)), call("submit", summary=path)]
        return in_order(*turns, "done")(seen)

    with tempfile.TemporaryDirectory() as folder:
        figures = run(folder, script, n)[0].only()["fleet"]
    assert figures["merged"] == tasks
    return figures["wall_clock"]


def ready(n, network):
    """The seconds from the command's start until every worker's first command has used the set-up, and the CPU."""
    times = []
    all_ready = asyncio.Barrier(n)

    async def script(seen):
        if not seen.turn:
            return call("bash", command="cat deps/*/100")
        assert seen.last == "installed\n" * 20, seen.last
        times.append(time.perf_counter())
        await all_ready.wait()
        return "done"

    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        usage = run(folder, script, n, "test -e deps/20/100", sandbox={"setup": SETUP, "network": network})[2]
    assert len(times) == n
    return max(times) - started, usage.ru_utime + usage.ru_stime


def set_up(repeats=3, copies=False):
    """A checkout that may use the network gets copies, as each does where bubblewrap has no overlays."""
    runs = [(ready(1, copies), ready(32, copies)) for _ in range(repeats)]
    (one, one_cpu), (all_of_them, all_cpu) = (map(median, zip(*side, strict=True)) for side in zip(*runs, strict=True))
    how = "copied" if copies else "shared"
    print(
        f"With a set-up of 2,000 files, {how}, one worker is ready in {one:.1f} s, and 32 in {all_of_them:.1f} s: "
        f"{all_of_them / one:.2f} times as long. The whole runs take {one_cpu:.1f} and {all_cpu:.1f} s of CPU"
    )


def main():
    set_up()
    set_up(copies=True)
    many(32)
    many(1024)
    one, all_of_them = divided(1), divided(32)
    print(
        f"32 tasks of 6 turns of 2 s: one worker {one:.0f} s, 32 workers {all_of_them:.1f} s, {one / all_of_them:.1f} times as fast"
    )
