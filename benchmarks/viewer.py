"""How long the viewer's pages take on studies that really ran, on a scripted model: 100,000 trials, and 1,024 agents."""

import http.client
import json
import re
import subprocess
import tempfile
import time
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from statistics import median

from benchmarks.loopback import loopback
from fleetable.servers.viewer.search.index import FILE
from fleetable.study.spec.design import Design
from tests.support.server import Say, ScriptedServer, call, in_order
from tests.support.studies import FLEETABLE, Bench, sums

ROUNDS = 7
SCORER = "import zlib\ndef luck(trial): return zlib.crc32(repr(trial.messages).encode()) % 3 > 0\n"


def many_trials(folder):
    with loopback(latency=0) as url:
        model = {"name": "openai/m", "base_url": url, "price": {"input": 1, "output": 1}}
        settings = {"scorers": ["s.py:luck", "numeric"], "limits": {"concurrency": 256}}
        bench = Bench(Path(folder), model, sums(50_000), {"other": {"system": "Be careful."}}, **settings)
        bench.write("s.py", SCORER).run()


def many_agents(folder):
    def script(seen):
        n = int(re.search(r"You are peer-(\d+)", seen.system)[1])
        claims = Say(calls=[("claim", {"task": f"area {n // 2}"}), ("claim", {"task": f"change {n}"})])
        post = call("board_post", kind="fact", text=f"Peer {n} looked at its area. " * 8)
        return in_order(claims, call("board_read"), post, call("board_read"), call("release", task=f"change {n}"), "")(
            seen
        )

    server = ScriptedServer(script, keep=False)
    Bench(Path(folder), server.model(), sums(1), fleet={"kind": "forum", "n": 1024}).run()
    server.close()


class Client:
    def __init__(self, process):
        found, self._stat = (
            json.loads("".join(process.stdout.readline() for _ in range(4))),
            Path(f"/proc/{process.pid}"),
        )
        self._host, self._headers = found["url"].removeprefix("http://"), {"Authorization": f"Bearer {found['token']}"}

    def get(self, path):
        connection = http.client.HTTPConnection(self._host)
        connection.request("GET", path, headers=self._headers)
        text = (response := connection.getresponse()).read().decode()
        assert response.status == 200, (path, text)
        return text

    def cpu(self):
        return sum(map(int, (self._stat / "stat").read_text().split()[13:15])) / 100

    def megabytes(self):
        return int(re.search(r"VmHWM:\s+(\d+)", (self._stat / "status").read_text())[1]) / 1024

    def seconds(self, path):
        started = time.perf_counter()
        self.get(path)
        return time.perf_counter() - started

    def search(self, text):
        """Time a search until its page is whole, and count the items that it found."""
        started, before, path = time.perf_counter(), self.cpu(), f"/items?q={text.replace(' ', '+')}"
        while "still searching" in (page := self.get(path)):
            time.sleep(min(5, (time.perf_counter() - started) / 4))
        times = f"{time.perf_counter() - started:.2f} s (CPU {self.cpu() - before:.2f} s)"
        return times, re.search(r'"status">([\d,]+) item', page)[1]

    def report_searches(self, folder, searches):
        """The first search waits for the index, whose building would also count against any page's CPU."""
        times, _ = self.search("nowhere")
        size = sum(file.stat().st_size for file in Path(folder, ".fleetable").glob(f"{FILE}*")) / 1e6
        print(f"  building the index: {times}, {size:.0f} MB")
        for text, where in searches.items():
            times, items = self.search(text)
            print(f"  a search for {text!r}, {where}: {items} items in {times}")

    def report(self, paths):
        for path in paths:
            before, times = self.cpu(), [self.seconds(path) for _ in range(ROUNDS)]
            first, usual, cpu = (1000 * s for s in (times[0], median(times), (self.cpu() - before) / ROUNDS))
            name = re.sub(r"\w{24}", "ID", path)
            print(f"  {name:<46} first {first:4.0f} ms, median {usual:4.0f} ms, CPU {cpu:4.0f} ms")


@contextmanager
def viewing(folder, title=""):
    started, command = time.perf_counter(), [*FLEETABLE, "view", str(folder), "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            client = Client(process)
            if title:
                print(f"{title}: ready after {time.perf_counter() - started:.1f} s (CPU {client.cpu():.1f} s)")
            yield client
            if title:
                print(f"  peak memory {client.megabytes():.0f} MB")
        finally:
            process.kill()


def trial_path(folder):
    design = Design.load(Path(folder))
    return f"/trial/{design.trial_id(design.arms['control'], design.items[0], 0)}"


def look_at_trials(folder):
    trial = trial_path(folder)
    paths = ["/", "/items", "/items?arm=other&change=worse&sort=tokens&page=99", "/item?id=q7", trial]
    paths += [f"{trial}/step?step=1", "/label?rater=r&size=1000", "/disputes", "/requests", "/pulse"]
    with viewing(folder, "100,000 trials") as client:
        client.report_searches(folder, {"31415": "in a few trials", "careful": "in half"})
        client.report(paths)
        pulse, started, times = client.get("/pulse"), time.perf_counter(), []
        (Path(folder) / "labels.jsonl").write_text('{"trial": "t-0", "rater": "r", "label": null}\n')
        while client.get("/pulse") == pulse:
            times += map(client.seconds, paths)
            time.sleep(0.5)
        print(
            f"  while it reads the study again, for {time.perf_counter() - started:.1f} s: "
            f"median {1000 * median(times):.0f} ms, slowest {1000 * max(times):.0f} ms of {len(times)} pages"
        )


def look_at_agents(folder):
    trial = trial_path(folder)
    ends = ("/fleet", "/fleet?sort=tokens&page=16", "?agent=peer-1000", "?agent=fleet", "/board", "/claims", "/changes")
    with viewing(folder, "1,024 agents of 6 turns") as client:
        client.report_searches(folder, {"looked at its area": "in every agent"})
        client.report(["/item?id=q0", *(trial + end for end in ends), "/label?rater=r"])


def beside_a_run(trials=5000):
    """An open page asks for the pulse, and then for itself, every 1.5 s."""
    times = {False: [], True: []}
    with loopback() as url:
        for is_open in (False, True) * 3:
            with tempfile.TemporaryDirectory() as folder:
                bench = Bench(
                    Path(folder), {"name": "openai/m", "base_url": url}, sums(trials), limits={"concurrency": 32}
                )
                with viewing(folder) if is_open else nullcontext() as client:
                    started, process = time.perf_counter(), bench.start()
                    while client and process.poll() is None:
                        client.get("/pulse"), client.get("/items")
                        with suppress(subprocess.TimeoutExpired):
                            process.wait(1.5)
                    assert process.wait() == 0
                    times[is_open].append(time.perf_counter() - started)
    print(
        f"A run of {trials:,} trials: {median(times[False]):.1f} s alone, {median(times[True]):.1f} s with a page open"
    )


def main():
    beside_a_run()
    for run, look in ((many_trials, look_at_trials), (many_agents, look_at_agents)):
        with tempfile.TemporaryDirectory() as folder:
            run(folder)
            look(folder)
