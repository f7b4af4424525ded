"""What users stored with a release opens whole, replays, and goes on with no recorded call repeated.

A failure here means that a change broke users' journals. Mend the change, and never record a release again.
If the release's own figure was wrong, say so in corrections.py.
"""

import json
import shlex
from pathlib import Path

import pytest

from tests.released import archive
from tests.released.cases import CASES, fingerprint, printed_values
from tests.released.corrections import is_corrected
from tests.support.commands import command
from tests.support.studies import need

STORED = sorted(path.parent for path in Path(__file__).with_name("stored").glob("*/*/expected.json"))

PROSE = {"summary", "warnings", "reasons"}
"""Keys whose wording may improve."""
CLOCKS = {"seconds", "wall_ms", "wall_clock", "critical_path", "finished", "started", "created", "commit"}
CLOCKS |= {"merge_seconds", "queue_seconds", "merge_overhead", "merged/seconds"}
"""Keys whose values differ each time that the same work is done."""


def differences(released, now, is_loose, place):
    """Where `now` lacks or contradicts something in `released`. It may add keys, and change the values that are loose."""
    if is_loose(place):
        return
    if isinstance(released, dict) and isinstance(now, dict):
        for key, value in released.items():
            if key in now:
                yield from differences(value, now[key], is_loose, f"{place}.{key}")
            else:
                yield f"{place}.{key} is gone"
    elif isinstance(released, list) and isinstance(now, list) and len(released) == len(now):
        for index, (before, after) in enumerate(zip(released, now, strict=True)):
            yield from differences(before, after, is_loose, f"{place}[{index}]")
    elif now != (pytest.approx(released, rel=1e-9) if isinstance(released, float) else released):
        yield f"{place} was {released!r}, and is {now!r}"


class Stored:
    """One case of one release, in the working directory."""

    def __init__(self, folder, root):
        self.folder, self.root, self.case = folder, root, CASES[folder.name]
        self.expected = json.loads((folder / "expected.json").read_text())

    def open(self, state):
        archive.unpack((self.folder / f"{state}.txt").read_text("utf-8"), self.root)

    def run(self, line):
        return printed_values(command(*shlex.split(line)).replace(str(self.root), archive.ROOT))

    def assert_same(self, line, expected, printed, loose_keys):
        def is_loose(place):
            return place.rpartition(".")[2] in loose_keys or is_corrected(self.folder.name, place)

        found = list(differences(expected, printed, is_loose, f"{line} "))
        assert not found, "\n".join(found)

    def assert_views(self, state, loose_keys):
        for line, expected in self.expected[state].items():
            self.assert_same(line, expected, self.run(line), loose_keys)

    def assert_result(self, printed):
        self.assert_same(self.case.work, self.expected["result"], printed, PROSE | CLOCKS)

    def assert_replays(self):
        if self.case.replays:
            (found,) = self.run("replay . --json")
            assert found["same"] == found["replayed"] > 0


@pytest.fixture(params=STORED, ids=lambda folder: f"{folder.name}-{folder.parent.name}")
def stored(request, tmp_path, server):
    found = Stored(request.param, tmp_path)
    for program in found.case.needs:
        need(program)
    server.script = found.case.answer
    return found


def test_finished_work_shows_the_same_results_replays_and_makes_no_call(stored, server):
    stored.open("finished")
    stored.assert_views("finished", PROSE)
    stored.assert_replays()
    stored.assert_result(stored.run(stored.case.work))
    assert server.count == 0


def test_half_finished_work_goes_on_with_the_very_calls_that_the_release_had_left(stored, server):
    stored.open("half")
    stored.assert_views("half", PROSE)
    assert server.count == 0

    result = stored.run(stored.case.work)
    calls = sorted(map(fingerprint, server.requests))
    assert calls == stored.expected["calls"]["remaining"], "A call was repeated, or the model reads other text."
    stored.assert_result(result)
    stored.assert_views("finished", PROSE | CLOCKS)
    stored.assert_replays()


def test_every_case_is_stored():
    assert {folder.name for folder in STORED} == CASES.keys()
