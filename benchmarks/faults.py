"""Runs seeded schedules of faults, and shows that they catch each known fault when its fix is taken out.

    python -m benchmarks.faults --schedules 1000 [--seed FIRST]
    python -m benchmarks.faults --without-fixes

The models are scripted, so this shows the mechanics and says nothing of any model.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import fleetable
from tests.support.faults.checks import check, running_services
from tests.support.faults.schedules import draw

SEARCHED = 1000
"""A fix that was taken out must be caught by one of the first so many schedules."""


class Fix(NamedTuple):
    fault: str
    file: str
    code: str
    without: str
    """What stands in place of `code` when the fix is taken out."""
    needs: str
    """Only the schedules that have this dependency, kind of fault or tool are run, to save time."""


FIXES = [
    Fix(
        "An MCP outage is shown to the agent",
        "agent/tools/mcp_faults.py",
        "if not (_is_outage(response.status_code) and",
        "if not (False and",
        "mcp",
    ),
    Fix(
        "A fleet goes on without a worker",
        "study/run/execute.py",
        "= not is_real_work(design.settings)",
        "= False",
        "worker",
    ),
    Fix("A full disk is scored", "sandbox/errors.py", "raise DiskFull.at(folder)", "return", "full"),
    Fix("An empty reply is scored", "models/protocols/reader.py", "if is_empty and", "if False and", "empty"),
    Fix(
        "`max_tokens` counts as an overflow",
        "models/failures.py",
        "if _prompt_is_short(text)",
        "if False",
        "max_tokens",
    ),
    Fix(
        "A daily quota loses trials", "models/failures.py", "and _DAILY_LIMIT.search(text)", "and False", "daily quota"
    ),
    Fix("A tool's lost memory is not flagged", "agent/trial.py", "if was_replayed:", "if False:", "cart"),
    Fix(
        "A missing test runner is scored",
        "scoring/sandbox.py",
        "await self._check_runner(script, finished)",
        "pass",
        "missing",
    ),
    Fix(
        "Quick trials count before slow ones",
        "study/analysis/order.py",
        "return int(units[~ended.all(axis=1)].min())",
        "return int(units.max()) + 1",
        "",
    ),
]


def run_schedules(seeds, *, stop_at_first=False):
    """Gives the breaches by seed, and counts of what the other schedules did."""
    breaches, seen = {}, Counter()
    with tempfile.TemporaryDirectory() as name, running_services(Path(name)) as services:
        for number, seed in enumerate(seeds, 1):
            try:
                seen += check(draw(seed), services)
            except AssertionError as breach:
                breaches[seed] = str(breach)
                print(f"seed {seed}: {breach}", flush=True)
                if stop_at_first:
                    break
            except Exception as error:  # One broken schedule must not cost the counts of a long run.
                breaches[seed] = repr(error)
                print(f"an error at seed {seed}: {error!r}", flush=True)
            if number % 10 == 0:  # A long run that is cut short still leaves its counts.
                print(f"{number} schedules: {json.dumps(seen)}", file=sys.stderr, flush=True)
    return breaches, seen


def has(schedule, part):
    faults = [fault for run in schedule.runs for fault in run.faults]
    return not part or any(part in (fault.dependency, fault.kind) for fault in faults)


def without_fixes():
    """Each fix is taken out of a copy of the source, which another process then imports."""
    missed = 0
    for fix in FIXES:
        with tempfile.TemporaryDirectory() as name:
            source = shutil.copytree(Path(fleetable.__file__).parent, Path(name) / "fleetable")
            text = (source / fix.file).read_text()
            if text.count(fix.code) != 1:
                raise SystemExit(f"{fix.file} should hold `{fix.code}` once. Bring FIXES up to date.")
            (source / fix.file).write_text(text.replace(fix.code, fix.without))
            arguments = ["--schedules", str(SEARCHED), "--only", fix.needs, "--stop-at-first"]
            done = subprocess.run(
                [sys.executable, "-m", "benchmarks.faults", *arguments],
                env=os.environ | {"PYTHONPATH": name},
                capture_output=True,
                text=True,
                check=False,
            )
        is_caught = done.stdout.startswith("seed ")
        missed += not is_caught
        print(f"{fix.fault}: {done.stdout.splitlines()[0] if is_caught else 'NOT CAUGHT'}", flush=True)
    return missed


def main(arguments=()):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--schedules", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0, help="The seed of the first schedule.")
    parser.add_argument("--only", default="", help="Skip the schedules without this dependency or kind of fault.")
    parser.add_argument("--stop-at-first", action="store_true")
    parser.add_argument("--without-fixes", action="store_true")
    options = parser.parse_args(arguments)
    if options.without_fixes:
        return without_fixes()
    seeds = [seed for seed in range(options.seed, options.seed + options.schedules) if has(draw(seed), options.only)]
    breaches, seen = run_schedules(seeds, stop_at_first=options.stop_at_first)
    for name, count in sorted(seen.items()):
        print(f"{name}: {count:,}")
    print(
        f"{len(breaches)} breaches in {len(seeds):,} schedules, with {time.process_time():.0f} s of CPU in this process"
    )
    return len(breaches)


if __name__ == "__main__":
    sys.exit(bool(main(sys.argv[1:])))
