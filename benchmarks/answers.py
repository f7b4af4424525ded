"""Scores 100,000 made-up replies of about 400 characters, in mixed styles, with each scorer that reads an answer."""

import asyncio
import random
import time
from types import SimpleNamespace

from fleetable.core.items import Item, Row
from fleetable.scoring.scorer import Scorer

COUNT = 100_000
STYLES = [
    "#### {}",
    "**Answer:** {}",
    r"So it is $\boxed{{{}}}$.",
    "The answer is {}.",
    '{{"answer": "{}"}}',
    "答案是{}。",
    "{}",
]


def trials(answers):
    rng = random.Random(0)
    for number in range(COUNT):
        a, b = rng.randrange(1000), rng.randrange(1000)
        working = f"First she takes {a} of them, and then she adds {b} more, which makes {a} + {b} = {a + b}.\n" * 4
        target = answers(rng)
        said = target if rng.random() < 0.7 else answers(rng)
        item = Item(str(number), "", Row(), 1, target)
        yield SimpleNamespace(output=working + rng.choice(STYLES).format(said), target=target, parsed_item=item)


async def measure(kind, answers):
    scorer, made = Scorer.choose(kind), list(trials(answers))
    started = time.process_time()
    right = sum([(await scorer.apply(trial)).value for trial in made])
    print(f"{kind}: {time.process_time() - started:.1f} s of CPU for {COUNT:,} replies, {right / COUNT:.0%} right")


def main():
    for kind in ("numeric", "exact", "includes", "math"):
        asyncio.run(measure(kind, lambda rng: str(rng.randrange(100_000))))
    asyncio.run(measure("choice", lambda rng: rng.choice("ABCD")))
