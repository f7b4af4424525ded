import json

import pytest

from fleetable import InputError, Study
from fleetable.report import drawing, plots
from fleetable.report.tables import tables
from fleetable.study.spec.sweep import sweep
from tests.support.studies import add, cli, sums


def test_a_sweep_writes_arms_whose_curve_is_drawn(study):
    bench = study(fleet="parallel", vary=["fleet.n"])
    written = json.loads(cli("arms", "sweep", "fleet.n=1,4,16", "--json", cwd=bench.path).stdout)["arms"]
    assert list(written) == ["fleet.n=1", "fleet.n=16"]
    assert sorted(path.stem for path in bench.path.glob("arms/*")) == list(written)
    found = bench.run().compare()
    assert found["sweeps"] == {"fleet.n": {"": [(1, "fleet.n=1"), (4, "control"), (16, "fleet.n=16")]}}
    assert [found["arms"][name]["calls"] for name in written] == [4, 64]
    assert drawing.render(lambda: plots.sweep(found))["png"]
    assert not [warning for warning in found["warnings"] if "unequally" not in warning]


@pytest.mark.parametrize(
    ("axes", "problem"),
    [
        (["fleet.n=2,0"], "greater than"),
        (["system=a"], "frozen"),
        (["fleet.n="], "KEY=A,B,C"),
        (["fleet.n=" + ",".join(map(str, range(300)))], "limit"),
    ],
)
def test_a_sweep_with_one_bad_arm_writes_none(study, axes, problem):
    bench = study(fleet="parallel", vary=["fleet.n"])
    with pytest.raises(InputError, match=problem):
        sweep(bench.path, axes)
    assert not list(bench.path.glob("arms/*"))


def test_crossed_keys_give_the_effect_at_each_level_and_the_interaction(study):
    def script(seen):
        """The good prompt helps the big model alone."""
        helped = (seen.body["model"], seen.system) == ("big", "good, careful")
        return add(seen) if helped or int(add(seen)) % 4 == 0 else "0"

    bench = study(script, items=sums(40), vary=["model.name", "system"], system="plain")
    assert len(sweep(bench.path, ["model.name=openai/scripted,openai/big", 'system=plain,"good, careful",rude'])) == 5
    found = Study(bench.run().path).compare(by="model.name")
    by = found["by"]
    diffs = {
        level: [arm["vs_control"] and arm["vs_control"]["diff"] for arm in arms.values()]
        for level, arms in by["groups"].items()
    }
    assert diffs == {"openai/scripted": [None, 0, 0], "openai/big": [None, 0.75, 0]}
    assert by["effects"]["openai/big"]["diff"] == pytest.approx(0.25)
    assert [(e["change"], e["diff"], e["verdict"]) for e in by["interaction"]] == [
        ("system=good, careful", 0.75, "better"),
        ("system=rude", 0, "inconclusive"),
    ]
    assert "interaction" in [table.title for table in tables(found)]


def test_a_level_that_is_the_default_still_shows_as_a_change(study):
    bench = study(vary=["fleet"], items=sums(1)).write("arms/many.yaml", "fleet: parallel\n")
    with pytest.raises(InputError, match="--from an arm"):
        sweep(bench.path, ["fleet.n=2,4"])
    sweep(bench.path, ["fleet.n=2,4"], "many")
    changes = bench.run().compare()["arms"]["many+fleet.n=4"]["changes"]
    assert changes == {"fleet.kind": ["solo", "parallel"], "fleet.n": [None, 4]}
