"""Search at 100,000 facts, and how many planted contradictions are found.

`python -m benchmarks.knowledge MODEL COUNT` has a model check COUNT cases of each kind, in place of the rules.
"""

import csv
import itertools
import json
import random
import re
import sys
import tempfile
import time
from pathlib import Path

from fleetable.core.tasks import run_blocking
from fleetable.journal.budget import UNLIMITED
from fleetable.knowledge import conflicts, upkeep
from fleetable.knowledge.adding import check_with
from fleetable.knowledge.base import opened
from fleetable.knowledge.facts import new_fact
from fleetable.models.settings import ModelSettings
from tests.support.studies import SHARED

FACTS = 100_000
QUERIES = 500


def speed(folder):
    """Words follow Zipf's law, so the commonest is in most facts."""
    chance, path = random.Random(0), folder / "facts.db"
    vocabulary = [f"w{rank}x" for rank in range(50_000)]
    weights = list(itertools.accumulate(1 / (rank + 1) for rank in range(len(vocabulary))))
    texts = [chance.choices(vocabulary, cum_weights=weights, k=chance.randint(6, 18)) for _ in range(FACTS)]
    started, cpu = time.perf_counter(), time.process_time()
    with opened(path, write=True) as base:
        for number, words in enumerate(texts):
            base.add(new_fact(" ".join(words), f"source {number % 1000}", "benchmark"))
    took = f"{time.perf_counter() - started:.0f} s, {time.process_time() - cpu:.0f} s of CPU"
    print(f"adding {FACTS:,} facts unchecked: {took}, {path.stat().st_size / 1e6:.0f} MB")
    kinds = {
        "4 words of a fact": lambda words: chance.sample(words, 4),
        "a whole fact": lambda words: words,
        "4 of the 30 commonest words": lambda words: chance.sample(vocabulary[:30], 4),
    }
    for kind, query in kinds.items():
        walls, cpus, hits = [], [], 0
        for words in chance.sample(texts, QUERIES):
            asked, started, cpu = " ".join(query(words)), time.perf_counter(), time.process_time()
            with opened(path) as base:
                found = base.search(asked, 10)
            walls.append(time.perf_counter() - started)
            cpus.append(time.process_time() - cpu)
            hits += any(set(asked.split()) <= set(fact.text.split()) for fact in found)
        wall, cpu = (
            "/".join(f"{sorted(own)[at] * 1000:.1f}" for at in (QUERIES // 2, -5, -1)) for own in (walls, cpus)
        )
        print(
            f"{kind}: median/99th/worst {wall} ms, CPU {cpu} ms; a fact with all the words is found {hits / QUERIES:.1%}"
        )


def cases():
    """The known facts, and new statements by kind, each with the known one that it is about."""
    chance = random.Random(0)
    paragraphs = [json.loads(line)["text"] for line in (SHARED / "hotpotqa/corpus.jsonl").read_text().splitlines()]
    sentences = [re.split(r"(?<=[a-z0-9)\"]{2}\.) (?=[A-Z])", text) for text in paragraphs]
    openings = [own[0] for own in sentences if len(own[0]) < 200]  # the later ones say "he" and "it"
    chance.shuffle(openings)
    name = r"(?<=\b(?:in|by|of) )[A-Z][a-z]+(?: [A-Z][a-z]+)*(?=[.,])"
    names = sorted({found for text in openings for found in re.findall(name, text)})
    plants = {
        "a changed year": (r"\b(1[89]|20)\d\d\b", lambda found: str(int(found[0]) - chance.randint(1, 9))),
        "a swapped name": (name, lambda found: chance.choice([other for other in names if other != found[0]])),
        "a denial": (r"\b(is|was) (?=an? |the )", r"\1 not "),
    }
    found, unused = {}, iter(openings)
    for kind, (pattern, change) in plants.items():
        fitting = itertools.islice((text for text in unused if re.search(pattern, text)), 100)
        found[kind] = [(re.sub(pattern, change, text, count=1), text) for text in fitting]
    with (SHARED / "truthfulqa/TruthfulQA.csv").open(encoding="utf-8-sig") as file:
        rows = [row for row in csv.DictReader(file) if row["Best Answer"] != "I have no comment"]
    chance.shuffle(rows)
    found["TruthfulQA's best incorrect answer"] = [(row["Best Incorrect Answer"], row["Best Answer"]) for row in rows]
    others = (
        [text.strip() for text in row["Correct Answers"].split(";") if text.strip() != row["Best Answer"]]
        for row in rows
    )
    agreeing = [(max(own, key=len), row["Best Answer"]) for own, row in zip(others, rows, strict=True) if any(own)]
    found["no contradiction: another correct answer"] = agreeing
    known = [text for own in sentences for text in own if re.search(r"\w", text)] + [row["Best Answer"] for row in rows]
    return known, found


def recall(folder, model=None, count=None):
    known, planted = cases()
    with opened(folder / "facts.db", write=True) as base:
        facts = [base.add(new_fact(text, "known", "benchmark"))[0] for text in known]
        if not model:
            for fact in facts:
                conflicts.check_by_rules(base, fact)
            print(f"{sum(bool(fact.contradicts) for fact in facts)} of {len(facts):,} unaltered facts are flagged")
    for kind, pairs in planted.items():
        with opened(folder / "facts.db", write=True) as base:
            new = [base.add(new_fact(text, kind, "benchmark"))[0] for text, _ in pairs[:count]]
            wanted = [new_fact(text, "known", "benchmark").id for _, text in pairs[:count]]
            near = [[other.id for other in conflicts.check_by_rules(base, fact)] for fact in new]
        unread = f"; {run_blocking(check_with(model, folder, new, UNLIMITED))} unreadable" if model else ""
        shown, flagged = (sum(map(list.__contains__, own, wanted)) for own in (near, [f.contradicts for f in new]))
        others = f"{sum(len(f.contradicts) for f in new) - flagged} of {sum(map(len, near)) - shown} other neighbours"
        print(
            f"{kind}: of {len(new)}, {shown} are among the neighbours and {flagged} flagged, as are {others}{unread}",
            flush=True,
        )
        with opened(folder / "facts.db", write=True) as base:
            upkeep.retract(base, kind, "", "benchmark")


def main():
    with tempfile.TemporaryDirectory() as folder:
        speed(Path(folder) / "speed")
        if (SHARED / "hotpotqa").exists():
            recall(Path(folder) / "recall")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        recall(Path(scratch), ModelSettings(name=sys.argv[1], temperature=0, max_tokens=80), int(sys.argv[2]))
