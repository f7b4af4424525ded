"""`scan`, called from Python."""

import json
from dataclasses import replace

import pytest

from fleetable import InputError
from fleetable.apps.scan.scan import ScanOptions, scan, write_sample_sheet
from tests.support.commands import command


@pytest.fixture
def options(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    messages = [{"role": "user", "content": "Add 1 and 1."}, {"role": "assistant", "name": "coder", "content": "3"}]
    (log := tmp_path / "log.json").write_text(json.dumps({"messages": messages, "success": False}))
    return ScanOptions(paths=[log])


async def test_the_call_gives_what_the_command_prints(options):
    result = await scan(options)
    assert (result.logs, result.flags) == (1, [])
    assert [(fault["agent"], fault["step"], fault["by"]) for fault in result.faults] == [("coder", 1, "code")]
    assert command("scan", *options.paths, "--json").json == result.as_json()


def test_a_sample_sheet_has_a_column_for_each_detector(options, tmp_path):
    write_sample_sheet(replace(options, detectors=["stall,undo"]), sheet := tmp_path / "sheet.csv")
    assert sheet.read_text("utf-8-sig").splitlines()[0] == "log,stall,undo,task,transcript"


async def test_an_error_names_the_option_in_python_and_the_flag_on_the_command_line(options):
    with pytest.raises(InputError, match="Name its model with `judge`"):
        await scan(replace(options, detectors=["deception"]))
    assert "Name its model with --model" in command("scan", *options.paths, "--detector", "deception", status=2)
