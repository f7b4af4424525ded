"""What one study's journal takes on one Postgres server, whose commits are synced to disk."""

import asyncio
import multiprocessing
import os
import tempfile
import time
from pathlib import Path

from fleetable.core.folder import Folder
from fleetable.journal.budget import Budget, Cost
from fleetable.journal.steps import Steps
from fleetable.runtime.jobs import new_job
from fleetable.runtime.runtime import open_runtime
from tests.support.postgres import Postgres

SECONDS = 8


async def turns(folder, agents, together):
    """Each writes what an agent's turn does: a reservation, a reply, the settlement, and a tool's result of 1 KB."""
    async with open_runtime(Folder(Path(folder)), Budget(tokens=10**15)) as runtime:

        async def agent(number):
            steps, count = Steps(new_job(runtime, f"{os.getpid()}-{number}"), "main"), 0
            while time.monotonic() < until:
                await runtime.ledger.reserve(Cost(1000))
                runtime.ledger.settle(Cost(1000), Cost(100))
                await steps.keep("model", None, os.urandom(200).hex())
                await steps.keep("tool", None, os.urandom(500).hex())
                count += 1
            return count

        together.wait()
        started = time.monotonic()
        until = started + SECONDS
        return sum(await asyncio.gather(*map(agent, range(agents)))) / (time.monotonic() - started)


def writer(folder, agents, together, rates):
    rates.put(asyncio.run(turns(folder, agents, together)))


def main():
    server, context = Postgres(durable=True), multiprocessing.get_context("fork")
    os.environ["FLEETABLE_STORE"] = server.url
    try:
        for writers, agents in ((1, 256), (8, 64), (48, 1), (48, 32)):
            with tempfile.TemporaryDirectory() as folder:
                together, rates = context.Barrier(writers), context.Queue()
                processes = [
                    context.Process(target=writer, args=(folder, agents, together, rates)) for _ in range(writers)
                ]
                for process in processes:
                    process.start()
                rate = sum(rates.get(timeout=300) for _ in processes)
                for process in processes:
                    process.join()
                print(f"{writers} processes with {agents} agents each: {rate:,.0f} turns a second", flush=True)
    finally:
        del os.environ["FLEETABLE_STORE"]
        server.close()
