"""A scripted context study, for the tests and the benchmark of shared steps."""

import random

from tests.support.server import call
from tests.support.studies import add

PAGES = 12
TOOL = """
    import fleetable

    @fleetable.tool(read_only=True)
    async def read(page: int, long: bool) -> str:
        return f"page {page}\\n" + "a line of the ledger\\n" * (400 if long else 2)
"""
SETTINGS = {
    "tools": ["tools.py:read"],
    "vary": ["context"],
    "arms": {"cliff": {"context": {"kind": "cliff", "threshold": 1500, "keep_recent": 1}}},
}


class Reader:
    """It reads 12 pages, and is right half of the time. On a quarter of the items the tenth page passes the threshold."""

    def __init__(self, seed=0):
        self._chance = random.Random(seed)

    def __call__(self, seen):
        page = int(seen.last.split()[1]) + 1 if seen.turns[-1][0] == "tool" else 1
        if page <= PAGES:
            return call("read", page=page, long=page == 10 and int(add(seen)) % 4 == 0)
        return add(seen) if self._chance.random() < 0.5 else "0"
