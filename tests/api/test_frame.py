import csv
import io

import pandas as pd
import pyarrow.parquet

from fleetable import Study
from fleetable.study.io.export import FORMATS, trial_lines
from fleetable.study.spec.design import Design
from tests.support.server import error
from tests.support.studies import add, cli, sums

PRICED = {"price": {"input": 1, "output": 2}}
PARTS = "def parts(trial): return {'parts': 1, 'size': len(trial.output)} if trial.item['id'] != 'q0' else 0"


def test_the_frame_agrees_with_the_export_on_every_trial(study):
    def script(seen):
        return error(400) if seen.system and seen.task == "2+1" else add(seen)

    bench = study(script, model=PRICED, epochs=2, arms={"x": {"system": "x"}}, scorers=["numeric", "own.py:parts"])
    bench.write("own.py", PARTS).run()
    bench.items([*sums(3), {"id": "q3", "question": "3+1", "answer": 99}]).freeze()  # q3 now waits for its scores
    frame = Study(bench.path).frame()
    assert frame[["arm", "item", "epoch"]].values.tolist() == [
        [arm, f"q{number}", epoch] for arm in ("control", "x") for number in range(4) for epoch in range(2)
    ]
    rows = frame.astype(object).where(frame.notna(), None).to_dict("records")
    for row, line in zip(rows, bench.trials(), strict=True):
        flat = {f"{key}.{name}": value for key in ("scores", "tokens") for name, value in line[key].items()}
        flat |= {key: line[key] for key in ("output", "outcome", "blame", "error", "usd", "seconds", "calls", "trial")}
        assert {key: row[key] for key in flat} == flat
    assert frame["scores.numeric"].count() == 10
    assert frame["scores.parts.size"].count() == 6
    assert set(frame["outcome"]) == {"completed", "rejected"}


def test_tables_have_each_items_input_target_and_columns(study):
    extra = {"arm": "left", "tags": ["a", "b"], "tokens": "many", "=sum": "=1+1", "item.x": 1}
    arms = {"x": {"dataset": {"input": "{{ question }}+0"}}}
    bench = study(items=[sums(2)[0] | extra, sums(2)[1]], arms=arms, vary=["dataset.input"]).run()
    frame = Study(bench.path).frame()
    assert frame["input"].tolist() == ["0+1", "1+1", "0+1+0", "1+1+0"]
    assert frame["target"].tolist() == frame["answer"].tolist() == [1, 2, 1, 2]
    assert frame.loc[0, ["arm", "item.arm", "tags", "item.tokens"]].tolist() == ["control", "left", ["a", "b"], "many"]
    assert pd.isna(frame.loc[1, "item.arm"])

    rows = csv.DictReader(io.StringIO(cli("export", bench.path, "--format", "csv").stdout))
    row = next(row for row in rows if (row["arm"], row["item"]) == ("x", "q0"))
    wanted = {"input": "0+1+0", "target": "1", "item.arm": "left", "tags": '["a","b"]', "'=sum": "'=1+1"}
    assert {key: row[key] for key in wanted} == wanted
    FORMATS["parquet"](trial_lines(Design.load(bench.path), columns=True), file := io.BytesIO())
    assert sorted(pyarrow.parquet.read_table(file)["item.tokens"].to_pylist()) == ["", "", "many", "many"]


def test_a_study_that_has_not_run_has_an_empty_frame_with_its_columns(study):
    frame = Study(study().path).frame()
    assert len(frame) == 0
    assert {"arm", "question", "scores.numeric", "usd"} <= set(frame)


def test_a_fleet_whose_calls_were_not_seen_has_no_cost_in_any_table(study):
    bench = study(model=PRICED, arms={"own": {"fleet": "own.py:fleet"}}, vary=["fleet"])
    bench.write("own.py", "async def fleet(team): return '1'").run()
    known = Study(bench.path).frame().groupby("arm")[["usd", "tokens.output"]].count()
    assert known.values.tolist() == [[4, 4], [0, 0]]
    assert {(line["usd"], line["tokens"]["output"]) for line in bench.trials("own")} == {(None, None)}
