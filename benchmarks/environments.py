"""Peak memory with 1,000 light environments open at once, each with plain methods and so a thread of its own."""

import asyncio
import resource
import tempfile
from pathlib import Path

from benchmarks.scale import timed
from tests.support.server import ScriptedServer, call
from tests.support.studies import Bench

TRIALS, CALLS = 1000, 10
SHOP = '''
    import fleetable

    class Shop(fleetable.Environment):
        def start(self, item):
            self.cart = []

        @fleetable.tool
        def add(self, name: str) -> str:
            """Put a product in the cart."""
            self.cart.append(name)
            return "Added."

        def state(self):
            return {"cart": self.cart}

    def filled(trial):
        return trial.state["cart"] == [trial.item["question"]] * trial.item["answer"]
'''


def main():
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    everyone = asyncio.Barrier(TRIALS)

    async def script(seen):
        """No trial gets its last reply until all wait for theirs, so every environment is open at that moment."""
        if seen.turn < CALLS:
            return call("add", name=seen.task)
        await everyone.wait()
        return "Done."

    server = ScriptedServer(script, keep=False)
    items = [{"id": n, "question": f"product {n}", "answer": CALLS} for n in range(TRIALS)]
    with tempfile.TemporaryDirectory() as folder:
        settings = {"environment": "shop.py:Shop", "scorers": ["shop.py:filled"], "limits": {"concurrency": TRIALS}}
        Bench(Path(folder), server.model(), items, **settings).write("shop.py", SHOP)
        found, _, cpu, memory = timed("run", folder)
    server.close()
    assert (found["arms"]["control"]["mean"], found["arms"]["control"]["scored"]) == (1, TRIALS)
    print(f"{server.peak:,} environments at once, {CALLS} calls each: CPU {cpu:.0f} s, peak {memory:.0f} MB")
