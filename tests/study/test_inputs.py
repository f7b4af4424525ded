import json

import pyarrow
import pyarrow.parquet
import pytest

from fleetable import InputError, Study
from tests.support.studies import sums

HEAD = "dataset: {path: items.jsonl, input: question, target: answer}\nmodel: local/x\nscorers: [numeric]\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEAD + "epoch: 2", r"study.yaml:4: `epoch`: unknown key. Did you mean `epochs`\?"),
        (HEAD + "limits:\n  turns: 3\n  concurency: 2", r":6: `limits.concurency`: .*`concurrency`"),
        (HEAD + "epochs: many", ":4: `epochs`: should be a valid integer"),
        (HEAD + "fleet: {kind: swarm, check: ''}", "`fleet.check`: should have at least 1 character, not ''"),
        (HEAD + "fleet: {kind: swarm, check: x, commit: x}", "`fleet.commit`: should match pattern"),
        (HEAD + "limits: 3", "`limits`: should be a section of `key: value` lines, not 3"),
        (HEAD + "system: a: b", ":4: broken YAML"),
        (HEAD + "epochs: 1\nepochs: 2", ':5: broken YAML: found duplicate key "epochs". Write it once'),
        (HEAD + "system: {{ question }}", ":4: .*quotes"),
        (HEAD + "vary: [scorers]", "all arms must share `scorers`"),
        (HEAD + "vary: [model.temprature]", r"Did you mean `model.temperature`"),
        (HEAD + "tools: [bsh]", r"`tools\[0\]`: unknown tool `bsh`. Did you mean `bash`"),
        (HEAD + "context: {kind: cliff, treshold: 5}", "`context.treshold`.*`threshold`"),
        (HEAD + "tools: [{mcp: {url: 'https://a.example/mcp?token=x'}}]", "must not hold credentials"),
        (HEAD + "followups: ['{{ a ']", "broken template"),
        (HEAD.replace("numeric", "numerik"), r":3: .*Did you mean `numeric`"),
        (HEAD.replace("[numeric]", "[exact, exact]"), "two are named `exact`"),
        (HEAD.replace("local/x", "gpt-5"), ":2: `model.name`: should be VENDOR/MODEL"),
        (HEAD.replace("local/x", "HuggingFaceTB/SmolLM2"), "write local/OWNER/MODEL"),
        (HEAD.replace("model: local/x\n", ""), "`model`: is required"),
        ("", "`dataset`: is required"),
        (
            "a: &a ["
            + "x," * 50
            + "]\nb: &b ["
            + "*a," * 50
            + "]\nc: &c ["
            + "*b," * 50
            + "]\nd: ["
            + "*c," * 50
            + "]",
            "past the limits",
        ),
    ],
    ids=lambda value: value[-25:],
)
def test_a_fault_in_the_study_file_is_named_with_its_line(study, text, message):
    with pytest.raises(InputError, match=message):
        Study.load(study().write("study.yaml", text).path)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"items": []}, "the data set is empty"),
        ({"items": [*sums(2), sums(1)[0] | {"answer": 9}]}, "items.jsonl:3: the id `q0` is a duplicate of line 1"),
        (
            {"items": [*sums(2), {"id": "x", "question": " ", "answer": 1}]},
            "items.jsonl:3: the input `question` is empty",
        ),
        ({"dataset": {"input": "qestion"}}, "items.jsonl:1: there is no column `qestion`. Did you mean `question`"),
        ({"dataset": {"input": "Answer: { question }"}}, "needs double braces, as in `{{ question }}`"),
        ({"dataset": {"path": "item.jsonl"}}, "no such file.*`items.jsonl`"),
        ({"followups": ["Not {{ wrong }}?"]}, "no column `wrong`"),
        ({"scorers": ["nowhere.py:f"]}, "no such file"),
        ({"tools": ["search"]}, "`corpus:`"),
        ({"tools": ["search"], "corpus": "items.jsonl"}, "would see the targets"),
        ({"workspace": "."}, "holds the study itself"),
    ],
)
def test_a_fault_in_the_data_or_code_is_found_before_anything_is_written(study, server, settings, message):
    bench = study(**settings)
    with pytest.raises(InputError, match=message):
        bench.run()
    assert not server.requests
    assert {path.name for path in bench.path.iterdir()} == {"study.yaml", "items.jsonl"}


@pytest.mark.parametrize(
    ("vary", "arm", "message"),
    [
        (["system"], {"epochs": 2}, "x.yaml:2: `epochs` is frozen"),
        (["model.name"], {"model": {"temperature": 1}}, "x.yaml:3: `model.temperature` is frozen"),
        (["system"], {"sytem": "a"}, "Did you mean `system`"),
        (["model.name"], {"model": {"name": "anthropic/m"}}, "inherits `model.base_url`"),
        (["dataset.input"], {"dataset.input": "{{ qestion }}"}, "jsonl: .*`qestion`, which the arm x reads. Did you"),
        (["dataset.input"], {"dataset.input": "Say {question}"}, "the arm x reads. A template needs double braces"),
        (["system"], {"baseline": "nobody"}, "can't be compared with `nobody`"),
    ],
)
def test_an_arm_may_set_only_what_varies(study, vary, arm, message):
    with pytest.raises(InputError, match=message):
        study(vary=vary, arms={"x": arm}).run()


@pytest.mark.parametrize(
    ("start", "typed", "remedy"),
    [
        (".", "capital", "Did you mean `capitals`?"),
        (".", ".", "Choose from: capitals."),
        ("capitals", "capitals", "Did you mean `.`?"),
        ("capitals/arms", ".", "Did you mean `..`?"),
        ("empty", "nowhere/capitals", "start one with `fleetable init`."),
    ],
)
def test_the_wrong_folder_leads_to_the_study_nearby(tmp_path, monkeypatch, start, typed, remedy):
    (tmp_path / "capitals/arms").mkdir(parents=True)
    (tmp_path / "capitals/study.yaml").write_text(HEAD)
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / start)
    with pytest.raises(InputError) as raised:
        Study.load(typed)
    assert str(raised.value).endswith(remedy)


def test_a_whole_key_is_replaced_whole_and_a_dotted_one_alone(study, server):
    study(items=sums(1), model={"temperature": 1}, vary=["model.name"], arms={"x": {"model.name": "openai/x"}}).run()
    study(
        items=sums(1), model={"temperature": 1}, vary=["model"], arms={"y": {"model": server.model(name="openai/y")}}
    ).run()
    assert {seen.body["model"]: seen.body.get("temperature") for seen in server.requests} == {
        "scripted": 1,
        "x": 1,
        "y": None,
    }


def test_someone_elses_half_written_arm_does_not_stop_mine(study, server):
    bench = study(arms={"mine": {"system": "a"}, "next": {"baseline": "theirs"}}).write("arms/theirs.yaml", "system: [")
    assert list(Study.load(bench.path).run("mine")["arms"]) == ["control", "mine"]
    assert server.count == 8


def test_the_same_rows_in_any_format_are_the_same_items(study, server):
    rows = [{"question": "6+1", "answer": "007", "note": "NA"}, {"question": "1+1", "answer": "2", "note": ""}]
    bench = study(items=rows, dataset={"id": None}).run()
    before = bench.trials()
    (bench.path / "e.csv").write_bytes(
        "\ufeffMy set;;\r\nQuestion;ANSWER;Note\r\n1+1;2;\r\n;;\r\n6+1;007;NA\r\n".encode()
    )
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), bench.path / "e.parquet")
    for name in ("e.csv", "e.parquet"):
        bench.set(dataset=bench.settings["dataset"] | {"path": name}).freeze()
        assert bench.run().trials() == before
    assert server.count == 2


def test_a_larger_sample_keeps_the_smaller_one(study, server):
    bench = study(items=sums(100), dataset={"limit": 10}).run()
    assert {seen.task for seen in server.requests} != {row["question"] for row in sums(10)}
    bench.set(dataset=bench.settings["dataset"] | {"limit": 15}).freeze()
    assert (len(bench.run().trials()), server.count) == (15, 15)


def test_cells_are_never_templates(study, server):
    study(
        lambda seen: "1",
        items=[{"id": 1, "question": "{{ 7*7 }}", "answer": 1}],
        dataset={"input": "Q: {{ question }}"},
    ).run()
    assert server.requests[0].task == "Q: {{ 7*7 }}"


def test_history_then_follow_ups_then_a_simulated_user(study, server):
    def script(seen):
        if "You play the user" in seen.task:
            return "[DONE]" if "Prove it" in seen.task else "Prove it"
        return f"answer {seen.turn}"

    history = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "hello"}]
    rows = [{"id": 1, "question": "Q", "answer": 3, "past": json.dumps(history)}]
    followups = ["Not {{ answer }}?", {"simulate": "Doubt it.", "turns": 5}]
    trial = study(script, items=rows, dataset={"messages": "past"}, followups=followups).run().only()
    said = ["hi", "hello", "Q", "answer 1", "Not 3?", "answer 2", "Prove it", "answer 3"]
    assert [message["content"] for message in trial["messages"]] == said
    assert (trial["scores"], trial["calls"]) == ({"numeric": 1}, 5)
