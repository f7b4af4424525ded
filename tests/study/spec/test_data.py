"""Data sets load as they are published."""

import json

import pytest

from fleetable import InputError
from fleetable.study.spec.design import Design
from tests.support.studies import add, shared, sums

COLOURS = ["red", "green", "blue", "grey"]


def items(bench):
    design = Design.load(bench.path)
    design.check(design.select([]))
    return sorted(design.items, key=lambda item: (item.source, item.line))


def to_run(bench):
    return {name: arm["run"] for name, arm in bench.freeze()["arms"].items()}


@pytest.mark.parametrize("path", ["data", "data/**/*.csv"])
def test_a_folder_or_a_glob_is_all_its_tables_and_each_row_knows_its_file(study, path):
    dataset = {"path": path, "id": "{{ file }}/{{ id }}", "header": ["id", "question", "answer"]}
    bench = study(dataset=dataset).write("data/law.csv", "1,a,1\n").write("data/more/art.csv", "\n1;b;2\n")
    bench.write("data/README.md", "Read me.").write("data/.~lock.csv", "x")
    assert [item.id for item in items(bench)] == ["law/1", "more/art/1"]

    bench.set(dataset=bench.settings["dataset"] | {"id": "id"})
    with pytest.raises(InputError, match=r"art\.csv:2: the id `1` is a duplicate of .*law\.csv:1"):
        items(bench)


def test_agents_are_not_shown_a_folder_that_a_glob_reads(study):
    bench = study(dataset={"path": "data/*/*.csv"}, corpus="data/a").write("data/a/t.csv", "id,question,answer\n1,a,1")
    with pytest.raises(InputError, match="would see the targets"):
        items(bench)


@pytest.mark.parametrize("target", ["answer.aliases", "{{ answer.aliases }}"])
def test_nested_fields_are_reached_alike_in_json_and_in_a_csv_cell(study, target):
    dataset = {"input": "question.text", "target": target}
    row = {"id": 1, "question": {"text": "Who?"}, "answer": {"aliases": ["Bob", "Robert"]}}
    as_json = study(lambda seen: "Robert", items=[row], dataset=dataset, scorers=["exact"])
    as_csv = study(dataset=dataset | {"path": "t.csv"}, scorers=["exact"])
    as_csv.write("t.csv", "id\tquestion\tanswer\n" + "\t".join(map(json.dumps, row.values())))
    assert [bench.run().only()["scores"]["exact"] for bench in (as_json, as_csv)] == [1, 1]


def test_where_picks_the_rows_before_they_are_checked_or_sampled(study):
    rows = [*sums(10), {"id": "broken", "answer": 99}]
    bench = study(items=rows, dataset={"where": "answer <= 4 and id != 'q0'", "limit": 3})
    assert [item.id for item in items(bench)] == ["q1", "q2", "q3"]
    for where, problem in [("answer > 100", "no row meets"), ("anser > 1", r"jsonl:1: .*Did you mean `answer`")]:
        with pytest.raises(InputError, match=problem):
            items(study(dataset={"where": where}))


FORMS = {
    "list": ("options", {"options": COLOURS, "answer": 2}),
    "text": ("options", {"options": json.dumps(COLOURS), "answer": "Blue"}),
    "object": ("options", {"options": dict(zip("DCBA", reversed(COLOURS), strict=True)), "answer": "C"}),
    "labels": ("options", {"options": {"text": COLOURS, "label": list("1234")}, "answer": "3"}),
    "objects": ("options.text", {"options": [{"text": text} for text in COLOURS], "answer": "(c)"}),
    "columns": (list("wxyz"), dict(zip("WXYZ", COLOURS, strict=True)) | {"answer": "C"}),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shuffle", [False, True])
def test_the_right_option_is_known_in_each_form_and_follows_a_shuffle(study, form, shuffle):
    choices, cells = FORMS[form]
    rows = [row | cells for row in sums(24)]
    found = items(study(items=rows, dataset={"choices": choices, "shuffle_choices": shuffle}, scorers=["choice"]))
    assert {item.choices["ABCD".index(item.correct_letter)] for item in found} == {"blue"}
    assert {item.correct_letter for item in found} == set("ABCD" if shuffle else "C")


def test_all_arms_see_one_shuffled_order_and_another_order_runs_again(study, server):
    def picks_blue(seen):
        return next(line[0] for line in seen.task.splitlines() if line.endswith("blue"))

    rows = [row | FORMS["object"][1] for row in sums(6)]
    rows[0]["options"] = rows[0]["options"] | {"D": "None of the above"}
    own = "Pick: {{ question }}\n\n{% for letter in 'ABCD' %}{{ letter }}. {{ options[letter] }}\n{% endfor %}"
    dataset = {"choices": "options", "shuffle_choices": True}
    arms = {"own": {"dataset.input": own}}
    bench = study(picks_blue, items=rows, dataset=dataset, scorers=["choice"], vary=["dataset.input"], arms=arms).run()
    assert {trial["scores"]["choice"] for trial in bench.trials()} == {1}
    assert len({seen.task.removeprefix("Pick: ").strip() for seen in server.requests}) == 6
    before = items(bench)
    assert before[0].choices[-1] == "None of the above"

    bench.set(dataset=bench.settings["dataset"] | {"shuffle_choices": False})
    moved = sum(old.choices != new.choices for old, new in zip(before, items(bench), strict=True))
    assert to_run(bench) == {"control": moved, "own": moved} != {"control": 0, "own": 0}


def test_examples_from_the_data_set_are_no_test_items_and_arms_vary_how_many_are_shown(study, server):
    rows = [*sums(6), *(row | {"id": f"again-{row['id']}"} for row in sums(6))]
    arms = {"none": {"dataset.shots": 0}, "worded": {"dataset.input": "Q: {{ question }}"}}
    bench = study(
        lambda seen: "1", items=rows, dataset={"examples": 2}, vary=["dataset.shots", "dataset.input"], arms=arms
    )
    bench.run()
    assert sorted(len(seen.turns) for seen in server.requests if "Q" not in seen.task)[-1] == 5
    shown = {text for seen in server.requests for text in seen.texts("user")[:-1]}
    assert shown.isdisjoint(seen.last for seen in server.requests)
    assert sum(len(seen.turns) == 1 for seen in server.requests) == len(bench.trials("none")) >= 8
    plain = next(seen for seen in server.requests if seen.turn and "Q" not in seen.task)
    assert plain.texts("assistant")[0] == add(plain)
    assert all(text.startswith("Q") for seen in server.requests if "Q" in seen.last for text in seen.texts("user"))

    bench.items([row | {"new": 1} for row in rows])
    assert set(to_run(bench).values()) == {0}


def test_examples_from_a_file_match_the_items_group_and_an_edit_runs_only_those_shown_it(study, server):
    examples = {"n": 1, "path": "dev.csv", "by": "{{ answer | int % 2 }}", "answer": "{{ why }} {{ answer }}"}
    dev = "question,answer,why\n0+1,1,It is a test item.\n8+1,9,Odd.\n9+1,10,Even.\n"
    bench = study(lambda seen: "1", items=sums(2), dataset={"examples": examples}).write("dev.csv", dev).run()
    assert sorted([text for _, text in seen.turns] for seen in server.requests) == [
        ["8+1", "Odd. 9", "0+1"],
        ["9+1", "Even. 10", "1+1"],
    ]
    bench.write("dev.csv", dev.replace("Odd.", "Odd!"))
    with pytest.raises(InputError, match="frozen inputs changed"):
        bench.run()
    assert to_run(bench) == {"control": 1}
    with pytest.raises(InputError, match="0 examples for this row"):
        items(bench.write("dev.csv", dev.replace("8+1,9", "7+1,8")))


@pytest.mark.parametrize(
    ("name", "dataset", "count"),
    [
        ("humaneval/HumanEval.jsonl.gz", {"id": "task_id", "input": "prompt"}, 164),
        ("bfcl/BFCL_v4_parallel.json", {"input": None, "messages": "question"}, 200),
        ("who_and_when", {"id": "file"}, 30),
        ("tau_bench/gpt-4o-airline.json", {"id": None, "input": "info.task.instruction", "where": "trial == 0"}, 50),
    ],
)
def test_published_files_load_as_they_are(study, name, dataset, count):
    bench = study(dataset={"path": str(shared(name)), "target": None} | dataset)
    assert len(Design.load(bench.path).items) == count
