"""The README's first study, with a tool and `cliff` added."""

import re
from pathlib import Path

from ruamel.yaml import YAML

from tests.support.server import Say
from tests.support.studies import Bench

ROOT = Path(__file__).parents[3]
TURNS = 6
TOOL = '''
def look_up(page: int) -> str:
    """Read a page."""
    return f"Page {page}. " + "Some words. " * 150
'''


def reader(seen, pages):
    """Reads a few pages, two at a time, and then answers. `pages` counts the turns, since a cut hides them."""
    key = seen.system, seen.task[:3]  # A cut adds its digest to the task.
    pages[key] = turn = pages.get(key, 0) + 1
    if turn > TURNS:
        return str(int(seen.task[0]) + 1)
    return Say("Let me read.", [("look_up", {"page": 2 * turn}), ("look_up", {"page": 2 * turn + 1})])


def example(path, server, context="cliff", **model):
    """Write the study. `model` is added to the README's own settings for it."""
    study, arm = map(
        YAML(typ="safe").load, re.findall(r"```yaml\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[:2]
    )
    pages = {}
    server.script = lambda seen: reader(seen, pages)
    study |= {
        "model": study["model"] | model,
        "tools": ["t.py:look_up"],
        "context": {"kind": context, "threshold": 3000},
    }
    study["dataset"]["id"] = "question"
    bench = Bench(path, arms={"working": arm}, **study)
    return bench.write("items.csv", "question,answer\n1+1,2\n2+1,3\n").write("t.py", TOOL)


def assert_passes(bench, server):
    """Every trial is right, priced and compacted, with no refusal and no call beyond the agents' own."""
    arms = bench.run().compare()["arms"]
    assert server.take_refusals() == []
    assert [(arm["outcomes"], arm["mean"]) for arm in arms.values()] == [({"completed": 2}, 1)] * 2
    assert all(arm["usd"] > 0 for arm in arms.values())
    assert server.count == 4 * (TURNS + 1)
    assert max(len(seen.texts("tool")) for seen in server.requests) < 2 * TURNS
