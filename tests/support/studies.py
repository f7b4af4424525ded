"""Studies on disk, and the ways to run them."""

import json
import shutil
import subprocess
import sys
import textwrap
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import select

from fleetable import Study
from fleetable.core.tasks import run_blocking
from fleetable.journal.schema import steps
from fleetable.journal.store import Store
from fleetable.study.run import real_work, replay, runner
from fleetable.study.spec.design import Design
from fleetable.study.spec.reading import reading
from tests.support.skips import skip_for_good

SHARED = Path(__file__).parents[3] / "shared" / "data"
FLEETABLE = [sys.executable, "-m", "fleetable"]


def shared(name):
    if not (SHARED / name).exists():
        skip_for_good(f"the data set {name} is not in ../shared/data, and is no part of this repository")
    return SHARED / name


def need(program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed. Run scripts/install-test-tools.")


def sums(count):
    return [{"id": f"q{n}", "question": f"{n}+1", "answer": n + 1} for n in range(count)]


def add(seen):
    """The right answer to one of `sums`."""
    return str(int(seen.task.partition("+")[0]) + 1)


def cli(*arguments, status=0, **options):
    done = subprocess.run(
        [*FLEETABLE, *map(str, arguments)], capture_output=True, text=True, **{"stdin": subprocess.DEVNULL} | options
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == status, done.stdout + done.stderr
    return done


def sql(path, statement):
    """Runs a statement on the journal of the study in this folder."""
    with closing(Store(path / ".fleetable")) as store, store.connect() as connection:
        result = connection.exec_driver_sql(statement)
        return result.all() if result.returns_rows else None


def run_study(path, *arms, **options):
    """As `Study.run`, without the second that plots take."""
    design = Design.load(path, arms)
    run_blocking(runner.run(design, design.select(arms), runner.RunOptions(**options)))


def as_real_work(bench):
    """Gives a study the marks of a one-off job, such as `research`, whose fleet goes on after it has lost an agent."""
    (bench.path / "items.jsonl").rename(bench.path / real_work.TASK_FILE)
    scorer = {"kind": "regex", "name": real_work.SCORER, "pattern": r"\S"}
    return bench.set(dataset=bench.settings["dataset"] | {"path": real_work.TASK_FILE}, scorers=[scorer])


def replays(bench):
    """Whether all of a study's trials run again from the journal, exactly."""
    design = Design.load(bench.path)
    found = run_blocking(replay.replay(design, design.select([])))
    assert not found["differences"], found["differences"][0]
    return found["replayed"] > 0


def killed(bench, server, script, after):
    """Kills a run of one trial at its `after`th call, and goes on. Gives how many calls were recorded by then."""

    async def dying(seen):
        if server.count == after:
            process.kill()
        return await script(seen)

    server.script, process = dying, bench.start()
    errors = process.communicate()[1]
    assert process.returncode == -9, errors
    with reading(Design.load(bench.path)) as connection:
        recorded = len(connection.execute(select(steps).where(steps.c.kind == "model")).all())
    server.script, before = script, server.count
    assert bench.run().only()["calls"] == recorded + server.count - before  # none lost, and none repeated
    return recorded


class Bench:
    """A study's folder. JSON is YAML, so settings are written as JSON."""

    def __init__(self, path, model, items=None, arms=None, **settings):
        self.path = path
        dataset = {"path": "items.jsonl", "id": "id", "input": "question", "target": "answer"} | settings.pop(
            "dataset", {}
        )
        self.settings = {"dataset": dataset, "vary": ["system"], "model": model, "scorers": ["numeric"]}
        self.set(**settings)
        self.items(sums(4) if items is None else items)
        for name, arm in (arms or {}).items():
            self.arm(name, arm)

    def write(self, name, text):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text(textwrap.dedent(text))
        return self

    def set(self, **settings):
        self.settings |= settings
        return self.write("study.yaml", json.dumps(self.settings, indent=1))

    def items(self, rows):
        return self.write("items.jsonl", "".join(json.dumps(row) + "\n" for row in rows))

    def arm(self, name, settings):
        return self.write(f"arms/{name}.yaml", json.dumps(settings, indent=1))

    def run(self, *arms, **options):
        run_study(self.path, *arms, **options)
        return self

    def freeze(self):
        return Study(self.path).freeze()

    def compare(self):
        return Study(self.path).compare()

    def trials(self, arm=None):
        found = Study(self.path).trials(messages=True)
        return sorted((t for t in found if arm in (None, t["arm"])), key=lambda t: (t["arm"], t["item"], t["epoch"]))

    def only(self):
        (trial,) = self.trials()
        return trial

    def results(self):
        """What the tools gave back in the only trial."""
        return [message["content"] for message in self.only()["messages"] if message["role"] == "tool"]

    def start(self, *arguments, **options):
        command = [*FLEETABLE, "run", str(self.path), *arguments]
        return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, **options)
