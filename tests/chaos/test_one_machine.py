import asyncio
import os
import random
import subprocess
import uuid
from contextlib import contextmanager

import pytest

from fleetable import Stopped
from tests.support.ordeal import Ordeal
from tests.support.postgres import NOBODY
from tests.support.server import call, error, sse
from tests.support.studies import sums


def test_the_driver_is_killed_twice(study, server, store):
    ordeal = Ordeal(study, server, lambda seen: process.kill() if server.count >= deadline else None)
    for _ in range(2):
        deadline = server.count + 20
        process = ordeal.bench.start()
        errors = process.communicate()[1]
        assert process.returncode == -9, errors
    deadline = 10**9
    ordeal.finish()


def test_storms_of_429s_and_cut_streams(study, server, store):
    chance, struck = random.Random(0), set()

    def strike(seen):
        if 20 < server.count < 60 or (roll := chance.random()) < 0.2:
            struck.add(429)
            return error(429, headers={"retry-after-ms": "5"})
        if roll < 0.3:
            struck.add("cut")
            ordeal.billed += seen.size
            return sse({"choices": [{"index": 0, "delta": {"content": "99"}}]})
        return None

    (ordeal := Ordeal(study, server, strike, model={"stream": True})).finish()
    assert struck == {429, "cut"}


def test_postgres_crashes_and_comes_back(study, server, postgres, monkeypatch):
    monkeypatch.setenv("FLEETABLE_STORE", postgres.url)

    async def strike(seen):
        if server.count >= 30 and not crashed:
            crashed.append(True)
            await asyncio.to_thread(postgres.crash)
            await asyncio.to_thread(postgres.start)

    crashed, ordeal = [], Ordeal(study, server, strike)
    with pytest.raises(Stopped):  # for the budget, unless the crash cut a commit short
        ordeal.bench.run()
    assert crashed
    ordeal.finish()


@contextmanager
def small_disk(path):
    path.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=20m,mode=700", "tmpfs", path], check=True)
    try:
        yield path
    finally:
        subprocess.run(["umount", "-l", path], check=True)


def test_the_disk_fills_up(study, server, store, request, monkeypatch):
    def strike(seen):
        if server.count >= 25 and not filled:
            filled.append(free := os.statvfs(disk))
            (disk / "filler").write_bytes(bytes(free.f_bavail * free.f_frsize))

    filled, ordeal = [], Ordeal(study, server, strike)
    postgres, name = store == "postgres" and request.getfixturevalue("postgres"), f"disk_{uuid.uuid4().hex}"
    with small_disk(postgres.home / name if postgres else ordeal.bench.path / ".fleetable") as disk:
        if postgres:
            os.chown(disk, NOBODY, NOBODY)
            postgres.execute(f"CREATE TABLESPACE {name} LOCATION '{disk}'")
            monkeypatch.setenv("FLEETABLE_STORE", f"{postgres.url}&schema={name}&options=-cdefault_tablespace%3D{name}")
        with pytest.raises(Stopped, match=r"No space left|disk is full"):
            ordeal.bench.run()
        (disk / "filler").unlink()
        ordeal.finish()
        if postgres:
            postgres.execute(f"DROP SCHEMA {name} CASCADE")
            postgres.execute("CHECKPOINT")


def test_a_command_fills_the_disk_and_removes_its_partial_file(study, monkeypatch):
    monkeypatch.setenv("FLEETABLE_STORE", "sqlite")
    write = call("bash", command="head -c 8M /dev/zero > data && echo 1; rm data")
    bench = study(lambda seen: seen.last if seen.turn else write, items=sums(1), tools=["bash"])
    with small_disk(bench.path / ".fleetable") as disk:
        (disk / "filler").write_bytes(bytes(15 << 20))
        with pytest.raises(Stopped, match="is full"):
            bench.run()
        (disk / "filler").unlink()
        assert bench.run().only()["scores"] == {"numeric": 1}
