import asyncio
import json
import os
import re
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from fleetable.apps.funnel.verification.verdicts import shortlist
from fleetable.study.run.cluster.pool import TRIES
from fleetable.study.spec import lock
from fleetable.study.spec.design import Design
from tests.support.ordeal import Ordeal
from tests.support.server import call, error, in_order
from tests.support.studies import cli, replays, sums

RAY = str(Path(sys.executable).with_name("ray"))


def places(server):
    """What the tool `where` said: a process, a word from the study's files, and a node."""
    return [text.split() for seen in server.requests for text in seen.texts("tool") if " here" in text]


def test_a_worker_is_killed(study, server, store):
    def strike(seen):
        if server.count >= 25 and not killed and places(server):
            killed.append(int(places(server)[-1][0]))
            os.kill(killed[0], signal.SIGKILL)

    killed, ordeal = [], Ordeal(study, server, strike)
    done = cli("run", ordeal.bench.path, "--ray", "local", status=3)
    assert ("A worker was lost" in done.stderr, "budget is spent" in done.stderr) == (True, True), done.stderr
    assert len({pid for pid, *_ in places(server)}) > 1
    ordeal.finish()


DIES_AT_START = """
import os, sys
def die(event, arguments):
    if event == "open" and str(arguments[0]).endswith("study.yaml") and (lives := os.listdir({lives!r})):
        os.remove(os.path.join({lives!r}, lives[0]))
        os._exit(1)
if "default_worker.py" in str(sys.orig_argv):
    sys.addaudithook(die)
"""


def test_a_first_worker_that_dies_as_it_starts_is_replaced_but_not_for_ever(study, tmp_path, monkeypatch):
    (lives := tmp_path / "lives").mkdir()
    for number in range(TRIES + 1):
        (lives / str(number)).touch()
    (tmp_path / "sitecustomize.py").write_text(DIES_AT_START.format(lives=str(lives)))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    bench = study(limits={"concurrency": 1})
    assert "A worker can't start" in cli("run", bench.path, "--ray", "local", status=3).stderr
    assert len(list(lives.iterdir())) == 1
    cli("run", bench.path, "--ray", "local")
    assert (list(lives.iterdir()), bench.compare()["arms"]["control"]["mean"]) == ([], 1)


class Nodes:
    """A head with no CPU, and nodes that each see an empty folder where the studies and the other nodes' files are."""

    def __init__(self, home, hidden):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.address, self._home, self._hidden, self.processes = f"127.0.0.1:{port}", home, hidden, {}
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        (home / "own").mkdir()
        self.variables = {
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_TMPDIR": str(home),
        }
        self.variables |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(16)}
        options = f"--port {port} --include-dashboard=false --num-cpus 0 --object-store-memory 100000000"
        self._start("head", f"{RAY} start --head --block {options}")

    def add(self, name):
        self._start(name, f"{sys.executable} -P {Path(__file__).parents[1]}/support/ray_node.py {self.address}")

    def _start(self, name, ray):
        script = f"mount -t tmpfs tmpfs {self._hidden} && mount -t tmpfs tmpfs $TMPDIR && {ray}; exit"
        own = {"HOME": str(self._home), "TMPDIR": str(self._home / "own"), "NODE": name, "PYTHONUNBUFFERED": "1"}
        with (log := self._home / f"{name}.log").open("w") as out:
            command = ["unshare", "-m", "-p", "-f", "--kill-child", "--mount-proc", "bash", "-c", script]
            self.processes[name] = subprocess.Popen(
                command, env=os.environ | self.variables | own, stdout=out, stderr=out
            )
        while "Ray runtime started" not in log.read_text():
            assert self.processes[name].poll() is None, log.read_text()
            time.sleep(0.1)

    def kill(self, name):
        self.processes[name].kill()
        self.processes[name].wait()


def test_a_cluster_with_no_shared_disk_loses_a_node_in_its_trials_and_another_in_a_swarm(
    study, server, postgres, tmp_path, monkeypatch, request
):
    home = tempfile.TemporaryDirectory(prefix="ray-", ignore_cleanup_errors=True)
    request.addfinalizer(home.cleanup)
    nodes = Nodes(Path(home.name), tmp_path)
    request.addfinalizer(lambda: [nodes.kill(name) for name in nodes.processes])
    for name, value in nodes.variables.items():
        monkeypatch.setenv(name, value)
    nodes.add("one")
    nodes.add("two")
    assert "--store" in cli("run", study().path, "--ray", nodes.address, status=2).stderr
    monkeypatch.setenv("FLEETABLE_STORE", postgres.url)
    trials_survive(study, server, nodes, tmp_path)
    nodes.add("three")
    a_funnel_is_spread(nodes, tmp_path / "funnel")
    a_swarm_survives(study, server, nodes)


def trials_survive(study, server, nodes, tmp_path):
    def strike(seen):
        if {node for *_, node in places(server)} == {"one", "two"} and server.count >= 25:
            nodes.kill("one")

    (tmp_path / "outside.md").write_text("From outside the study's folder.")
    ordeal = Ordeal(study, server, strike, system={"file": "../outside.md"})
    done = cli("run", ordeal.bench.path, "--ray", nodes.address, status=3)
    assert ("A worker was lost" in done.stderr, "budget is spent" in done.stderr) == (True, True), done.stderr
    assert server.requests[0].system.startswith("From outside")
    ordeal.finish()


def a_funnel_is_spread(nodes, folder):
    folder.mkdir()
    (folder / "c.jsonl").write_text("".join(f'{{"id": "c{n}", "n": {n}}}\n' for n in range(8)))
    (folder / "s.py").write_text("import os\ndef where(rows): return [{'node': os.environ['NODE']} for _ in rows]")
    stages = [{"name": "where", "kind": "map", "code": "s.py:where", "batch": 2}]
    plan = {"candidates": {"path": "c.jsonl"}, "stages": stages, "verify": {"command": "grep -q two"}}
    (folder / "funnel.yaml").write_text(json.dumps(plan))
    assert 0 < json.loads(cli("funnel", folder, "--ray", nodes.address, "--json").stdout)["verified"] < 8
    assert {entry["fields"]["node"] for entry in shortlist(folder)} == {"two", "three"}


def a_swarm_survives(study, server, nodes):
    everyone = asyncio.Barrier(4)

    async def script(seen):
        name = re.search(r"worker-\d", seen.system)[0]
        if seen.turn == 2 and await everyone.wait() == 0:
            nodes.kill("two")
        disk = call("bash", command=f"echo first > {name}; grep ' /workspace ' /proc/self/mountinfo | cut -d' ' -f3")
        more = call("bash", command=f"echo second >> {name}; git log --format=%s")
        return in_order(call("claim", task="same"), disk, more, call("submit", summary=name), "done")(seen)

    scorer = {"kind": "command", "run": "test $(cat worker-* | wc -l) = 8"}
    bench = study(script, items=sums(1), fleet={"kind": "swarm", "n": 4, "check": "true"}, scorers=[scorer])
    server.requests.clear()
    cli("run", bench.path, "--ray", nodes.address)
    results = [seen.texts("tool") for seen in server.requests if seen.turn == 4]
    assert len({disk for _, disk, _, _ in results}) == 2
    assert all("Start" in log for _, _, log, _ in results)
    assert (bench.only()["scores"]["command"], bench.only()["fleet"]["merged"]) == (1, 4)
    assert replays(bench)


def test_a_pause_that_one_worker_is_asked_for_holds_for_all(study, server):
    """The first call is told to wait for 3 s. Every other is held until the workers have had pulses to hear of it."""
    times = []

    async def script(seen):
        times.append(time.monotonic())
        if len(times) == 1:
            return error(429, headers={"retry-after": "3"})
        await asyncio.sleep(max(0, times[0] + 1.5 - time.monotonic()))
        return "1"

    cli("run", study(script, items=sums(6), limits={"concurrency": 2}).path, "--ray", "local")
    assert len(times) == 7
    assert min(times[2:]) - times[0] > 2.9


def test_workers_read_the_prompt_version_that_the_study_froze(study):
    bench = study(items=sums(1), scorers=["s.py:version"])
    bench.write(
        "s.py", "from fleetable.core.prompts import prompt_version\ndef version(trial): return prompt_version()"
    )
    design = Design.load(bench.path, prompts=1)
    lock.write(design, lock.current(design))
    cli("run", bench.path, "--ray", "local")
    assert bench.only()["scores"] == {"version": 1}
