"""CPU time of the commands that only read, on the demo's study with a scripted model.

Set BASELINE to another installation's `fleetable` program to time that one too, turn and turn about.
"""

import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.server import ScriptedServer

REPEATS = 9


def cpu_seconds(*command):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, capture_output=True, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main():
    programs = {"this": Path(sys.executable).with_name("fleetable")}
    if baseline := shutil.which(os.environ.get("BASELINE", "")):
        programs["baseline"] = baseline
    server = ScriptedServer(lambda seen: "The answer is 12.")
    with tempfile.TemporaryDirectory() as root:
        studies = {name: Path(root) / name for name in programs}
        for name, program in programs.items():
            cpu_seconds(program, "init", studies[name], "--model", "openai/scripted", "--base-url", f"{server.url}/v1")
            cpu_seconds(program, "run", studies[name])
        for command in ("status", "compare", "run"):
            times = {name: [] for name in programs}
            for _ in range(REPEATS):
                for name, program in programs.items():
                    times[name].append(cpu_seconds(program, command, studies[name]))
            medians = {name: statistics.median(own) for name, own in times.items()}
            line = f"{command:8} {medians['this']:.2f} s"
            if baseline:
                line += f", {medians['this'] / medians['baseline']:.0%} of the baseline's {medians['baseline']:.2f} s"
            print(line, flush=True)
    server.close()
