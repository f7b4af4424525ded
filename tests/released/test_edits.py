"""A released journal pays nothing for edits that its agents could not have seen."""

import json
from pathlib import Path

import pytest

from tests.released.cases import fingerprint
from tests.released.test_journals import Stored
from tests.support.commands import command


def opened(name, state, tmp_path, server):
    stored = Stored(Path(__file__).with_name("stored") / "0.1.0" / name, tmp_path)
    server.script = stored.case.answer
    stored.open(state)
    return stored


def edit_rows(change):
    rows = map(json.loads, Path("items.jsonl").read_text().splitlines())
    Path("items.jsonl").write_text("".join(json.dumps(change(row)) + "\n" for row in rows))


@pytest.mark.parametrize("name", ["solo", "judge", "lead", "own_fleet"])
def test_half_finished_work_goes_on_after_new_columns_a_price_a_timeout_and_retries(name, tmp_path, server):
    stored = opened(name, "half", tmp_path, server)
    edit_rows(lambda row: {"source": "web"} | row | {"topic": row["id"]})
    text = Path("study.yaml").read_text()
    text = text.replace('"price": {"input": 1,', '"timeout": 99, "price": {"input": 5,')
    Path("study.yaml").write_text(text.replace('"limits": {', '"limits": {"retries": 1, '))
    command("freeze", ".")
    stored.run(stored.case.work)
    assert sorted(map(fingerprint, server.requests)) == stored.expected["calls"]["remaining"]
    stored.assert_replays()


@pytest.mark.parametrize(("name", "runs_again"), [("lead", False), ("parallel", False), ("own_fleet", True)])
def test_a_corrected_target_costs_nothing_unless_a_users_code_may_have_read_it(name, runs_again, tmp_path, server):
    opened(name, "finished", tmp_path, server)
    edit_rows(lambda row: row | {"answer": 77})
    for arm in command("freeze", ".", "--json").json["arms"].values():
        assert (arm["run"], arm["rescore"]) == ((arm["planned"], 0) if runs_again else (0, arm["planned"]))


def test_a_funnel_runs_again_at_a_new_price_since_its_stages_may_have_budgets(tmp_path, server):
    opened("funnel_fleet", "finished", tmp_path, server)
    Path("study.yaml").write_text(Path("study.yaml").read_text().replace('"input": 1,', '"input": 5,'))
    assert command("freeze", ".", "--json").json["arms"]["control"]["run"] == 1


def test_an_edited_question_runs_again(tmp_path, server):
    opened("lead", "finished", tmp_path, server)
    edit_rows(lambda row: row | {"question": row["question"] + "?"})
    assert command("freeze", ".", "--json").json["arms"]["control"]["done"] == 0
