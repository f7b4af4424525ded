"""What users stored with a release opens whole, replays, and goes on with no recorded call repeated.

A failure here means that a change broke users' journals. Mend the change, and never record a release again.
"""

import json
import shlex
from pathlib import Path

import pytest

from tests.released import archive
from tests.released.cases import CASES, environment, fingerprint, printed_values
from tests.support.commands import command
from tests.support.studies import need

STORED = sorted(Path(__file__).with_name("stored").glob("*/*/"))

PROSE = {"summary", "warnings"}
"""Keys whose wording may improve."""
CLOCKS = {"seconds", "wall_ms", "wall_clock", "critical_path", "finished", "started", "commit"}
CLOCKS |= {"merge_seconds", "queue_seconds", "merge_overhead", "merged/seconds"}
"""Keys whose values differ each time that the same work is done."""


def differences(released, now, loose, place=""):
    """Where `now` lacks or contradicts something in `released`. It may add keys, and change the values of `loose`."""
    if isinstance(released, dict) and isinstance(now, dict):
        for key, value in released.items():
            if key not in now:
                yield f"{place}.{key} is gone"
            elif key not in loose:
                yield from differences(value, now[key], loose, f"{place}.{key}")
    elif isinstance(released, list) and isinstance(now, list) and len(released) == len(now):
        for index, (before, after) in enumerate(zip(released, now, strict=True)):
            yield from differences(before, after, loose, f"{place}[{index}]")
    elif now != (pytest.approx(released) if isinstance(released, float) else released):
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

    def assert_prints(self, expected, loose):
        printed = {line: self.run(line) for line in expected}
        found = list(differences(expected, printed, loose))
        assert not found, "\n".join(found)

    def assert_replays(self):
        if self.case.replays:
            (found,) = self.run("replay . --json")
            assert found["same"] == found["replayed"] > 0


@pytest.fixture(params=STORED, ids=lambda folder: f"{folder.name}-{folder.parent.name}")
def stored(request, tmp_path, monkeypatch, server):
    found = Stored(request.param, tmp_path)
    for program in found.case.needs:
        need(program)
    for name, value in environment(server, tmp_path).items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    server.script = found.case.answer
    return found


def test_finished_work_shows_the_same_results_replays_and_makes_no_call(stored, server):
    stored.open("finished")
    stored.assert_prints(stored.expected["finished"], PROSE)
    stored.assert_replays()
    stored.assert_prints({stored.case.work: stored.expected["result"]}, PROSE | CLOCKS)
    assert server.count == 0


def test_half_finished_work_goes_on_with_the_very_calls_that_the_release_had_left(stored, server):
    stored.open("half")
    stored.assert_prints(stored.expected["half"], PROSE)
    assert server.count == 0

    result = stored.run(stored.case.work)
    calls = sorted(map(fingerprint, server.requests))
    assert calls == stored.expected["calls"]["remaining"], "A call was repeated, or the model reads other text."
    assert list(differences(stored.expected["result"], result, PROSE | CLOCKS)) == []
    stored.assert_prints(stored.expected["finished"], PROSE | CLOCKS)
    stored.assert_replays()


def test_every_case_is_stored():
    assert {folder.name for folder in STORED} == CASES.keys()
