"""Programs written for a release keep working: the public surface may grow, and never shrinks."""

import json
import shlex
from pathlib import Path

import pytest

from tests.released.cases import CASES
from tests.released.surface import Place, breaks, entry
from tests.released.surface.parts import PARTS
from tests.support.commands import command
from tests.support.studies import need

STORED = Path(__file__).with_name("stored")


def released(part):
    return [json.loads(path.read_text()) for path in STORED.glob(f"*/surface/{part}.json")]


def run(line, status=0):
    return command(*shlex.split(line), status=status)


@pytest.mark.parametrize("part", PARTS)
def test_the_surface_offers_all_that_it_did_and_requires_no_more(part, tmp_path, server):
    need("bwrap")
    now = PARTS[part](Place(tmp_path, server, run))
    assert released(part)
    found = [sentence for surface in released(part) for sentence in breaks(surface, now)]
    assert not found, "\n".join(found)


def test_the_json_of_every_released_command_is_pinned():
    lines = [line for case in CASES.values() for line in (case.work, *case.views)]
    lines += [line for part in PARTS if part != "commands" for surface in released(part) for line in surface]
    for surface in released("commands"):
        for name, described in surface.items():
            if "--json alone" in described["offers"]:
                assert any(f"fleetable {line}".startswith(f"{name} ") and "--json" in line for line in lines), name


def test_growth_is_no_break_but_a_loss_or_a_new_demand_is():
    before = {"run": entry(["--retry"], ["STUDY"]), "view": entry()}
    assert not list(breaks(before, {"run": entry(["--retry", "--race"]), "view": entry(), "fork": entry([], ["ARM"])}))
    assert list(breaks(before, {"run": entry(["--again"], ["STUDY", "ARM"])})) == [
        "run no longer offers --retry",
        "run now requires ARM",
        "view is gone",
    ]
