"""How much of `compare`'s CPU time at 100,000 trials goes to deciding which trials count, and to finding threats.

Two scripted trials are copied to fill the journal. Set BASELINE as for `startup` to time another installation too.
"""

import os
import shutil
import sqlite3
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path
from unittest import mock

from benchmarks.startup import cpu_seconds
from fleetable.report.comparison import compare
from fleetable.study.analysis import evidence, measure, order, results, threats
from fleetable.study.spec.design import Design
from tests.support.server import ScriptedServer
from tests.support.studies import Bench, add, sums

ITEMS = 50_000
PARTS = [
    (evidence, "History"),
    (evidence.Evidence, "_threats_to_all"),
    (evidence.Evidence, "_could_stop_early"),
    (measure.Measure, "pair"),
    (measure.Measure, "unequal_loss"),
    (measure.Measure, "_could_be_overturned"),
    (order, "planned_units"),
    (order, "finished_units"),
    (results, "count_provenance"),
    (threats, "scorer_suspect"),
    (threats, "cost_unknown"),
]


def fill(bench, program, pending, items=ITEMS):
    """Run one item with this program, and copy its rows for all the others but the last `pending`."""
    cpu_seconds(program, "run", bench.path)
    cpu_seconds(program, "freeze", bench.items(sums(items)).path)
    design = Design.load(bench.path)
    first = next(item for item in design.items if item.id == "q0")
    others = [item for item in design.items[: items - pending] if item is not first]
    with closing(sqlite3.connect(design.folder.state / "journal.db")) as journal, journal:
        journal.row_factory = sqlite3.Row
        for table, key in (("trials", "id"), ("scores", "trial"), ("provenance", "trial")):
            if not journal.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [table]).fetchone():
                continue
            for arm in design.arms.values():
                query = f"SELECT * FROM {table} WHERE {key} = ?"
                row = dict(journal.execute(query, [design.trial_id(arm, first, 0)]).fetchone())
                copies = (
                    row | {key: design.trial_id(arm, item, 0), "item_key": item.digest, "item": item.id}
                    for item in others
                )
                journal.executemany(f"INSERT INTO {table} VALUES ({', '.join(f':{name}' for name in row)})", copies)


def seconds_in_parts(path):
    spent = []

    def timed(function):
        def call(*arguments, **keywords):
            started = time.thread_time()
            result = function(*arguments, **keywords)
            spent.append(time.thread_time() - started)
            return result

        return call

    with ExitStack() as patches:
        for owner, name in PARTS:
            patches.enter_context(mock.patch.object(owner, name, timed(getattr(owner, name))))
        started = time.thread_time()
        compare(Design.load(path))
    return sum(spent), time.thread_time() - started


def main():
    program = Path(sys.executable).with_name("fleetable")
    baseline = shutil.which(os.environ.get("BASELINE", ""))
    server = ScriptedServer(add)
    with tempfile.TemporaryDirectory() as root:

        def study(name, program, pending):
            bench = Bench(Path(root) / name, server.model("chat"), items=sums(1), arms={"x": {"system": "x"}})
            fill(bench, program, pending)
            return bench.path

        for label, pending in (("finished", 0), ("interrupted", 100)):
            path = study(label, program, pending)
            for reading in ("first", "cached"):
                parts, whole = seconds_in_parts(path)
                print(f"{label}, {reading} read: {parts:.2f} of {whole:.2f} s, adding {parts / (whole - parts):.1%}")
        if baseline:
            shutil.rmtree(Path(root) / "finished" / ".fleetable" / "results")
            paths = {program: Path(root) / "finished", baseline: study("baseline", baseline, 0)}
            for reading in ("first", "cached"):
                ours, theirs = (cpu_seconds(own, "compare", path) for own, path in paths.items())
                print(f"the whole command, {reading} read: {ours:.2f} s, and {theirs:.2f} s for the baseline")
    server.close()
