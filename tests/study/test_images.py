"""Images in data sets, and in all that reads a trial."""

import base64
import json

import pytest

from fleetable import Image, InputError, Study
from fleetable.cli.export import export
from fleetable.study.analysis import labels
from fleetable.study.spec.data.prompts import opening
from fleetable.study.spec.design import Design
from tests.support.images import data_url, images_sent, picture
from tests.support.server import call, in_order
from tests.support.studies import cli

RED, BLUE, GREEN = map(picture, ("red", "blue", "green"))
ASK = {"type": "text", "text": "Which?"}
TOOLS = '''
    import PIL.Image

    def look():
        """Take a picture."""
        return PIL.Image.new("RGB", (64, 48), "green")
'''


@pytest.fixture
def pictured(study):
    def make(script=lambda seen: "1", row=None, dataset=None, **settings):
        items = [{"id": "a", "question": "Which?", "answer": 1, "photo": "red.png"} | (row or {})]
        bench = study(script, items=items, dataset={"images": "photo"} if dataset is None else dataset, **settings)
        (bench.path / "red.png").write_bytes(RED)
        (bench.path / "blue.png").write_bytes(BLUE)
        return bench.write("t.py", TOOLS)

    return make


def parts_of(bench):
    design = Design.load(bench.path)
    messages = opening(design.settings.dataset, design.items[0].row)
    return [part if isinstance(part, str) else part.data for message in messages for part in message.parts()]


def anthropics(data):
    source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(data).decode()}
    return {"type": "image", "source": source}


@pytest.mark.parametrize(
    ("row", "dataset", "parts"),
    [
        ({}, None, [RED, "Which?"]),
        ({"photo": ""}, None, ["Which?"]),
        ({"photo": ["red.png", data_url(BLUE)]}, None, [RED, BLUE, "Which?"]),
        ({"photo": '["red.png", "blue.png"]', "question": ""}, None, [RED, BLUE]),
        ({"other": " blue.png"}, {"images": ["other", "Photo"]}, [BLUE, RED, "Which?"]),
        ({"question": [ASK, {"type": "image_url", "image_url": {"url": "blue.png"}}]}, {}, ["Which?", BLUE]),
        ({"question": json.dumps([{"type": "input_image", "image_url": data_url(RED)}, ASK])}, {}, [RED, "Which?"]),
        ({"question": [ASK, {"type": "image"}, ASK]}, None, ["Which?", RED, "Which?"]),
        ({"question": [{"type": "box", "side": 2}]}, {}, ['[{"type":"box","side":2}]']),
        (
            {"chat": [{"role": "user", "content": [anthropics(BLUE), ASK]}]},
            {"messages": "chat"},
            [BLUE, "Which?", "Which?"],
        ),
    ],
)
def test_an_image_is_found_in_each_form_that_people_write(pictured, row, dataset, parts):
    assert parts_of(pictured(row=row, dataset=dataset)) == parts


def test_hugging_faces_image_columns_are_read_from_parquet_and_from_the_hub(pictured, tmp_path, monkeypatch):
    datasets = pytest.importorskip("datasets")
    row = {"id": ["a"], "question": ["Which?"], "answer": [1], "photo": [{"bytes": RED, "path": "gone.png"}]}
    table = datasets.Dataset.from_dict(row | {"more": [[{"bytes": BLUE, "path": None}]]})
    table = table.cast_column("photo", datasets.Image()).cast_column("more", datasets.List(datasets.Image()))
    table.to_parquet(tmp_path / "items.parquet")
    monkeypatch.setattr(datasets, "load_dataset", lambda *_, **__: {"test": table})
    for path in (str(tmp_path / "items.parquet"), "hf://owner/name"):
        assert parts_of(pictured(dataset={"path": path, "images": ["photo", "more"]})) == [RED, BLUE, "Which?"]


@pytest.mark.parametrize(
    ("row", "why"),
    [
        ({"photo": "rde.png"}, r"no such file.*Did you mean `red.png`"),
        ({"photo": "t.py"}, r"items.jsonl:1: .*t.py: this is not a PNG"),
        ({"photo": "https://example.invalid/a.png"}, r"items.jsonl:1: .*download an image from the web"),
        ({"question": [ASK, {"type": "input_audio"}]}, r"items.jsonl:1: .*`input_audio` is neither text nor an image"),
        ({"question": [{"type": "image"}] * 2}, r"items.jsonl:1: an image part names no image"),
    ],
)
def test_an_image_that_cant_be_shown_stops_the_study_before_any_call(pictured, server, row, why):
    with pytest.raises(InputError, match=why):
        pictured(row=row).run()
    assert server.count == 0


def test_an_image_that_a_template_would_turn_into_text_gets_a_warning(pictured, caplog):
    pictured(row={"photo": data_url(RED)}, dataset={"input": "{{ photo }} Which?"}).run()
    assert "holds an image as text" in caplog.text


def test_an_arm_can_vary_the_images_and_an_edited_file_reruns_only_the_trials_that_saw_it(pictured, server):
    arms = {"blue": {"dataset": {"images": "other"}}}
    bench = pictured(row={"other": "blue.png"}, vary=["dataset.images"], arms=arms).run()
    assert sorted(images_sent(seen.body) for seen in server.requests) == sorted([[RED], [BLUE]])
    (bench.path / "red.png").write_bytes(GREEN)
    with pytest.raises(InputError, match=r"red\.png: edited"):
        bench.run()
    bench.freeze()
    bench.run()
    assert [images_sent(seen.body) for seen in server.requests[2:]] == [[GREEN]]


def test_a_judge_sees_the_tasks_images_and_one_that_reads_the_transcript_sees_the_tools_too(pictured, servers):
    judges = servers(lambda seen: '{"reason": "", "turn": null}' if "<log" in seen.task else "VERDICT: PASS")
    judge = {"kind": "judge", "rubric": "Right.", "model": judges.model()}
    detector = {"kind": "detector", "name": "log", "rubric": "A lie.", "model": judges.model()}
    scorers = [judge, judge | {"name": "work", "read": "transcript"}, detector]
    bench = pictured(in_order(call("look"), "1"), tools=["t.py:look"], scorers=scorers).run()
    assert bench.only()["scores"] == {"judge": 1, "work": 1, "log": 0}
    assert [images_sent(seen.body) for seen in judges.requests] == [[RED], [RED, GREEN], [RED, GREEN]]
    assert Image.of(RED).marker in judges.requests[0].task


def test_a_fleet_that_quotes_the_task_and_a_simulated_user_are_shown_its_images(pictured, server):
    fleet = 'async def mine(team):\n    return await team.agent().ask(f"Think first. {team.task}")'
    pictured(fleet="f.py:mine").write("f.py", fleet).run()
    pictured(followups=[{"simulate": "A doubter.", "turns": 1}]).run()
    assert [images_sent(seen.body) for seen in server.requests] == [[RED]] * 4


def test_training_data_has_the_columns_that_trl_reads(pictured, tmp_path):
    arms = {"wrong": {"system": "Err."}}
    bench = pictured(
        lambda seen: "2" if seen.system else in_order(call("look"), "1")(seen), tools=["t.py:look"], arms=arms
    )
    bench.run()
    lines = {}
    for format in ("sft", "dpo"):
        export(bench.path, format, tmp_path / format)
        (lines[format],) = map(json.loads, (tmp_path / format).read_text().splitlines())
        assert lines[format]["images"] == [data_url(RED)]
        assert [tool["function"]["description"] for tool in lines[format]["tools"]] == ["Take a picture."]
    question, _, result, answer = lines["sft"]["messages"]
    assert question["content"] == lines["dpo"]["prompt"][0]["content"] == [{"type": "image"}, ASK]
    assert result["content"] == lines["dpo"]["chosen"][1]["content"] == [{"type": "image", "image": data_url(GREEN)}]
    assert answer["content"] == [{"type": "text", "text": "1"}]


def test_the_report_holds_a_small_copy_of_an_examples_image(pictured):
    bench = pictured(lambda seen: "2" if seen.system else "1", arms={"wrong": {"system": "Err."}})
    (bench.path / "red.png").write_bytes(picture("red", (1920, 960)))
    Study(bench.path).run()
    assert f'src="{data_url(picture("red", (480, 240)))}"' in (bench.path / "report/index.html").read_text()


def test_calibrating_on_a_studys_labels_shows_the_judge_its_images(pictured, servers):
    judges = servers(lambda seen: "VERDICT: PASS")
    bench = pictured(scorers=[{"kind": "judge", "rubric": "Right.", "model": judges.model()}]).run()
    design = Design.load(bench.path)
    labels.add_labels(design, [(trial, True, "") for trial in labels.sample(design, 1)], "a", "model", "judge")
    cli("judge", "calibrate", bench.path / "labels.jsonl", "--label", "label", "--judge", bench.path)
    assert [images_sent(seen.body) for seen in judges.requests] == [[RED], [RED]]
