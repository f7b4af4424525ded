import json
import subprocess
from pathlib import Path

import pytest

from fleetable import InputError, Study
from fleetable.apps.scan.logs import read_logs
from fleetable.study.io.importing.convert import import_results
from fleetable.study.io.importing.inspect_logs import read_log
from fleetable.study.io.importing.tables import Columns
from tests.support.studies import cli, need

INSPECT = Path(__file__).parents[2] / ".tools/inspect/bin/python"


@pytest.mark.real
def test_logs_that_inspect_wrote_become_paired_arms(tmp_path):
    need(INSPECT)
    subprocess.run(
        [INSPECT, Path(__file__).with_name("write_inspect_logs.py")],
        cwd=tmp_path,
        check=True,
        env={"HOME": str(tmp_path)},
    )
    found = json.loads(
        cli(
            "import", tmp_path / "s", *(tmp_path / name for name in ("old.eval", "new.eval", "plain.json")), "--json"
        ).stdout
    )
    control, new, plain = found["arms"].values()
    assert (found["metric"], found["epochs"], control["mean"], control["tokens"]["input"]) == (
        "includes",
        2,
        pytest.approx(1 / 3),
        84,
    )
    assert (new["outcomes"], new["vs_control"]["pairs"], new["vs_control"]["diff"]) == (
        {"completed": 10, "harness_error": 2},
        5,
        0.6,
    )
    assert (plain["scored"], plain["vs_control"]["diff"]) == (6, 0)
    assert ["0+1", "1"] in [
        [m["content"] for m in trial["messages"]] for trial in Study(tmp_path / "s").trials(messages=True)
    ]
    assert not [warning for warning in found["warnings"] if "serving stack" in warning]
    by_metadata = Study(tmp_path / "s").compare(by="odd")["by"]["groups"]
    assert [group["new"]["scored"] for group in by_metadata.values()] == [6, 4]
    assert len(list(read_logs([tmp_path / "new.eval"]))) == 10  # `scan` leaves out the two that were lost.
    assert sorted(map(repr, read_log(tmp_path / "chunked/new.eval"))) == sorted(
        map(repr, read_log(tmp_path / "new.eval"))
    )


def test_a_table_is_paired_by_item_and_a_blank_is_missing(tmp_path):
    rows = [
        f"{arm};{n:03};{score}"
        for n in range(8)
        for arm, score in (("New prompt", "PASS" if n else ""), ("base", "0,5"))
    ]
    (tmp_path / "t.csv").write_text("\ufeffWeek 3\nArm;ID;Score\n" + "\n".join(reversed(rows)))
    found = json.loads(cli("import", tmp_path / "s", tmp_path / "t.csv", "--control", "base", "--json").stdout)["arms"][
        "new-prompt"
    ]
    assert (found["scored"], found["bounds"], found["vs_control"]["diff"], found["usd"]) == (7, [0.875, 1], 0.5, None)
    assert "007" in {trial["item"] for trial in Study(tmp_path / "s").trials()}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.csv", "item,score\na,1\na,0\n", "t.csv:3: the item `a` is a duplicate"),
        ("t.csv", "item,score\na,great\n", "t.csv:2: `great` is no score"),
        ("t.csv", "item;score\na;1,250\n", "decimals or thousands"),
        ("t.csv", "name,score\na,1\n", "no column `item`"),
        ("t.csv", "arm,item,target,score\nx,a,1,1\ny,a,2,1\n", "another target"),
        ("t.csv", "arm,item,score\nbase,1,1\nBASE,1.0,1\n", "duplicate in arm base"),
        ("t.csv", "item,score\n", "no results"),
        ("t.eval", "not a zip", "can't be read as an Inspect log"),
    ],
)
def test_a_fault_is_named_and_nothing_is_written(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        import_results(tmp_path / "s", [tmp_path / name], Columns(), control=None, better="higher")
    assert not (tmp_path / "s").exists()
