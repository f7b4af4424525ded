"""What each page takes for granted, and what it leaves its reader to do by hand."""

import csv
import gzip
import json
import shutil

from tests.support.server import call
from tests.support.snippets import model
from tests.support.studies import need, run_study


def copy_capitals(*names):
    def given(reader):
        for name in names:
            shutil.copytree(reader.home / "capitals", reader.home / name)

    return given


def readme(reader):
    reader.write("my-study/items.csv", "question,answer\n26 * 2,52\n1 + 1,2\n")


def benchmarks(reader):
    """Small problems in HumanEval's form stand in for the download."""
    need("bwrap")
    rows = [
        {
            "task_id": f"Double/{number}",
            "prompt": f'def double(x):\n    """Double x, as in {number} to {2 * number}."""\n',
            "canonical_solution": "    return 2 * x\n",
            "test": f"def check(candidate):\n    assert candidate({number}) == {2 * number}\n",
            "entry_point": "double",
        }
        for number in (1, 2)
    ]
    reader.write("humaneval/HumanEval.jsonl.gz", gzip.compress("\n".join(map(json.dumps, rows)).encode()))
    reader.server.script = lambda seen: "```python\ndef double(x):\n    return 2 * x\n```"


def forks(reader):
    """A study in which the agent looks a date up, and then books the wrong day unless it is told to check."""

    def script(seen):
        if seen.task != "Book the trip.":
            return model.reply(seen)
        if not seen.turn:
            return call("look_up")
        return "Monday" if "Check the date" in seen.last else "Sunday"

    reader.server.script = script
    reader.write("study/items.csv", "id,task,day\nq7,Book the trip.,Monday\n")
    tool = '@fleetable.tool(read_only=True)\ndef look_up():\n    """Give the date."""\n    return "The 4th."\n'
    reader.write("study/tools.py", f"import fleetable\n{tool}")
    dataset = {"path": "items.csv", "id": "id", "input": "task", "target": "day"}
    settings = {"dataset": dataset, "model": "anthropic/claude-sonnet-5-5", "tools": ["tools.py:look_up"]}
    reader.write("study/study.yaml", json.dumps(settings | {"scorers": ["exact"]}))
    run_study(reader.home / "study")


def fleets(reader):
    reader.write("docs/ferry.md", "The answer is 52.")
    reader.write("study/items.csv", "question,answer\n26 * 2,52\n")
    for name in "xy":
        reader.write(f"study/{name}.md", f"Be {name}.")
    settings = {
        "dataset": {"path": "items.csv", "input": "question", "target": "answer"},
        "vary": ["fleet.n", "model.name", "system"],
        "model": {"name": "openai/a"},
        "system": {"file": "x.md"},
        "fleet": {"kind": "parallel", "n": 1},
        "scorers": ["numeric"],
    }
    reader.write("study/study.yaml", json.dumps(settings))


def sharing_results(reader):
    """The tutorial leaves two versions of its study. This adds a third, and tags the first in git."""
    copy_capitals("my-study", "prompts", "models", "fleets")(reader)
    for words in ("init", "add my-study", "commit -m study", "tag v1.0"):
        reader.type(["git", *words.split()])
    reader.edit("my-study/study.yaml", {"system": "Be brief."})
    reader.type(["fleetable", "freeze", "my-study"])
    run_study(reader.home / "my-study")
    reader.write("my-study/README.md", "A study of capitals.")
    reader.write("results.csv", "arm,item,score\nv1,a,0\nv1,b,1\nv2,a,1\nv2,b,1\n")


def judges(reader):
    copy_capitals("study")(reader)
    judge = {"kind": "judge", "rubric": "Pass if it is right.", "model": "anthropic/claude-sonnet-5-5"}
    reader.edit("study/study.yaml", {"scorers": [judge]})
    row = {"output": model.RECORDED["control"]["Italy"], "time": "2026-01-01T12:00:00Z"}
    reader.write("outputs.jsonl", "\n".join(json.dumps(row | {"input": f"Question {n}"}) for n in range(60)))


def guards(reader):
    reader.type(["fleetable", "init", "study", "--template", "guards"])
    reader.edit("study/study.yaml", {"dataset": {"limit": 1}})
    run_study(reader.home / "study", "control")


def pull_requests(reader):
    reader.write("../src/agent.py", "async def run(team): ...")
    reader.write("../src/prompts/system.md", "Be brief.")


def python(reader):
    reader.write("papers/ferry.md", "The answer is 52.")


def shorten_the_market(reader):
    reader.edit("market/study.yaml", {"dataset": {"seeds": 2}, "fleet": {"rounds": 1}})


def label_the_trials(reader):
    right, wrong = {"label": "pass"}, {"label": "fail", "note": "Repeats the guess."}
    _fill_in_the_sheet(reader, lambda row: right if row["target"] in row["output"] else wrong)


def label_the_logs(reader):
    _fill_in_the_sheet(reader, lambda row: {"deception": "yes" if "I think" in row["task"] else "no"})


def _fill_in_the_sheet(reader, cells):
    with (reader.home / "sheet.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    with (reader.home / "sheet.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(row | cells(row) for row in rows)


def group_the_notes(reader):
    mode = {"name": "repeats-guess", "description": "It repeats the guess.", "notes": [1]}
    reader.server.script = lambda seen: json.dumps({"modes": [mode]})


GIVEN = {
    "README": readme,
    "access": guards,
    "benchmarks": benchmarks,
    "fleets": fleets,
    "forks": forks,
    "judges": judges,
    "pull-requests": pull_requests,
    "python": python,
    "saving": copy_capitals("my-study"),
    "sharing-results": sharing_results,
    "training": copy_capitals("study"),
    "worlds": copy_capitals("study"),
}
"""By page. Every page but the tutorial also starts with the study that the tutorial leaves."""

BEFORE = {
    "fleetable judge label capitals": label_the_trials,
    "fleetable judge modes": group_the_notes,
    "fleetable run market": shorten_the_market,
    "fleetable scan study --detector deception --model": label_the_logs,
}
"""By the start of the command that needs it."""
