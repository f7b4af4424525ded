"""Real processes, really killed."""

import asyncio
import resource
import signal
import subprocess
import sys
import threading
from collections import Counter

import pytest

from fleetable import InputError
from tests.support.studies import add, cli, sql, sums


def hears_ctrl_c():
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def wait_until_it_drains(process):
    assert any("Press Ctrl-C again" in line for line in process.stderr)


@pytest.mark.parametrize("caller", ["command", "python"])
def test_the_first_ctrl_c_keeps_the_calls_in_flight_and_starts_no_more(study, server, caller):
    has_heard = threading.Event()

    async def script(seen):
        if server.count == 64:
            process.send_signal(signal.SIGINT)
        while not has_heard.is_set():
            await asyncio.sleep(0.01)
        return add(seen)

    bench = study(script, items=sums(80), followups=["Sure?"])
    if caller == "command":
        process = bench.start(preexec_fn=hears_ctrl_c)
    else:
        code = f"import fleetable, logging; logging.basicConfig(level=20); fleetable.Study({str(bench.path)!r}).run()"
        process = subprocess.Popen(
            [sys.executable, "-c", code], stderr=subprocess.PIPE, text=True, preexec_fn=hears_ctrl_c
        )
    wait_until_it_drains(process)
    has_heard.set()
    process.communicate(timeout=120)
    assert (process.returncode, server.count) == (130 if caller == "command" else -signal.SIGINT, 64)
    server.script = add
    assert bench.run().compare()["arms"]["control"]["scored"] == 80
    assert server.count == 160


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130), (signal.SIGTERM, 130)])
def test_a_killed_run_repeats_only_calls_in_flight(study, server, sent, status):
    in_flight = set()

    async def script(seen):
        if server.count > 31:
            in_flight.add((seen.task, seen.turn))
            if len(in_flight) == 4:
                process.send_signal(sent)
            await asyncio.sleep(60)
        return add(seen)

    bench = study(script, items=sums(30), followups=["Sure?", "Really?"], limits={"concurrency": 4})
    process = bench.start(preexec_fn=hears_ctrl_c)
    if sent != signal.SIGKILL:
        wait_until_it_drains(process)
        process.send_signal(sent)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == status
    server.script = add
    assert bench.run().compare()["arms"]["control"]["mean"] == 1
    asked = Counter((seen.task, seen.turn) for seen in server.requests)
    assert len(asked) == 90
    assert {key for key, count in asked.items() if count > 1} == in_flight
    assert {trial["calls"] for trial in bench.trials()} == {3}


def test_a_full_disk_stops_the_run_and_the_same_command_goes_on(study, server, monkeypatch):
    monkeypatch.setenv("FLEETABLE_STORE", "sqlite")  # the limit binds this process alone. tests/chaos fills a real disk
    bench = study(lambda seen: "x" * 5000 + " " + add(seen), items=sums(200), limits={"concurrency": 4})
    done = cli(
        "run", bench.path, status=3, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (600_000, 600_000))
    )
    assert "free some space" in done.stderr
    assert 0 < server.count < 200
    assert bench.run().compare()["arms"]["control"]["scored"] == 200
    assert server.count <= 204


def test_processes_each_run_their_arm_and_share_one_control(study, server):
    arms = {name: {"system": name} for name in "abcd"}
    bench = study(items=sums(25), arms=arms)
    assert [process.wait() for process in [bench.start(name) for name in arms]] == [0] * 4
    assert Counter(seen.system for seen in server.requests) == dict.fromkeys(["", *arms], 25)


def test_a_journal_from_a_newer_version_is_refused(study):
    bench = study().run()
    sql(bench.path, "UPDATE formats SET version = 999")
    with pytest.raises(InputError, match="newer fleetable"):
        bench.run()
