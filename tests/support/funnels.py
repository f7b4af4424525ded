"""Funnels on disk, over small whole numbers, and a scripted model that works in them."""

import json
import re

from fleetable.apps.funnel import run
from fleetable.apps.funnel.results.summary import summarise
from fleetable.apps.funnel.results.why import why
from fleetable.core.tasks import run_blocking
from tests.support.studies import Bench

PRICE = {"input": 1000, "output": 1000}
"""A tenth of a cent for each token."""

STAGES = """
def odd(candidate):
    return candidate["n"] % 2 == 1 or "it is even"

def prime(candidate):
    return all(candidate["n"] % d for d in range(2, candidate["n"])) and candidate["n"] > 1
"""
ODD = {"name": "odd", "kind": "filter", "code": "stages.py:odd"}
TRIAGE = {"name": "triage", "kind": "filter", "prompt": "Triage.", "fields": {"promise": "number"}}
TOP = {"name": "top", "kind": "rank", "by": "promise", "top": 4}
DOSSIER = {"name": "dossier", "kind": "report", "prompt": "Describe."}


def cards(text):
    """The number on each card in a prompt, by its id."""
    return {id: int(n) for id, n in re.findall(r'<candidate-\w+ id="([^"]+)">\nn: (\d+)', text)}


def each(seen, answer):
    """Fills in the form for every candidate."""
    answers = [{"id": id, "reason": f"about {n}"} | answer(n) for id, n in cards(seen.task).items()]
    return json.dumps({"answers": answers} if "every candidate" in seen.task else answers[0])


def agents(seen):
    """Triage drops the multiples of 3, and both it and the judge like large numbers."""
    if "Describe." in seen.task:
        return f"The number {min(cards(seen.task).values())}."
    if "Compare." in seen.task:
        return json.dumps({"reason": "larger", "winner": max(cards(seen.task), key=cards(seen.task).get)})
    return each(seen, lambda n: {"keep": n % 3 != 0, "promise": n + 0.125})


class Funnel:
    def __init__(self, path, model, stages, count=20, **settings):
        self.path = path
        self.settings = {"model": model, "candidates": "numbers.jsonl", "stages": stages}
        self.set(**settings).write("stages.py", STAGES)
        self.write("numbers.jsonl", "".join(json.dumps({"id": f"c{n}", "n": n}) + "\n" for n in range(count)))

    write = Bench.write

    def set(self, **settings):
        self.settings |= settings
        return self.write("funnel.yaml", json.dumps(self.settings, indent=1))

    def run(self, **options):
        run_blocking(run.run(self.path, run.FunnelOptions(**options)))
        return summarise(self.path)

    def pilot(self, size):
        return run_blocking(run.run_pilot(self.path, size))

    def why(self, candidate):
        return why(self.path, candidate)


def stage(found, name):
    return next(one for one in found["stages"] if one["name"] == name)
