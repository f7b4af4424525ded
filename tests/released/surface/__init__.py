"""The public surface, described in the same way for a release and for today's code.

Each part has a function `describe(place)`. For each thing that users call, it gives an entry: what that thing `offers`,
which may only grow, and what it `requires` of them, which may only shrink.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tests.released import archive
from tests.released.cases import CASES
from tests.support.server import ScriptedServer

FLEETABLE = [sys.executable, "-m", "fleetable"]
JOURNALS = Path(__file__).parents[1] / "stored" / "0.1.0"


@dataclass
class Place:
    """An empty working directory, with a scripted model and a way to run a command line."""

    root: Path
    server: ScriptedServer
    run: Callable[..., str]

    def write(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text)

    def open_finished(self, case):
        """Puts a stored case in a folder of its name."""
        archive.unpack((JOURNALS / case / "finished.txt").read_text("utf-8"), self.root / case)
        self.server.script = CASES[case].answer


def entry(offers=(), requires=()):
    return {"offers": sorted(set(offers)), "requires": sorted(set(requires))}


def key_paths(value, path=""):
    """Every key of a JSON value, as in `.arms.control.mean` or `.flags[].step`."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield f"{path}.{key}"
            yield from key_paths(inner, f"{path}.{key}")
    elif isinstance(value, list):
        for inner in value:
            yield from key_paths(inner, f"{path}[]")


def breaks(released, now):
    """A sentence for each way in which a program written for `released` could fail `now`."""
    for name, before in released.items():
        if name not in now:
            yield f"{name} is gone"
            continue
        for offer in sorted(set(before["offers"]) - set(now[name]["offers"])):
            yield f"{name} no longer offers {offer}"
        for demand in sorted(set(now[name]["requires"]) - set(before["requires"])):
            yield f"{name} now requires {demand}"
