"""Every template runs as `init` writes it, in all of its arms. What each one measures is tested with its feature."""

import json
import re
import subprocess
import sys

import pytest

from fleetable import Study
from fleetable.study.spec.scaffold import templates, templates_by_purpose
from tests.support.commands import command
from tests.support.podman import IMAGE
from tests.support.server import call, in_order
from tests.support.studies import need, run_study

PROTEIN = "MKTAYIAKQRQISFVKSHFSRQLEERLGLIEVQAPILSRVGDGTQDNLSGAEKAVQVKVKALPDAQFEVVHSLAKWKRQTLGQHDFSAGEGLYTHMKALRPDEDRL"


def plain_model(seen):
    """Fills in any form, and otherwise answers at once."""
    if "JSON" in seen.task:
        return json.dumps({"reason": "It looks right.", "keep": True, "priority": 3, "winner": "tie"})
    return "Rating: 7" if "Rate the assistant" in seen.task else "1"


def edit(path, pattern, replacement):
    path.write_text(re.sub(pattern, replacement, path.read_text(), flags=re.MULTILINE))


def add_a_genome(folder, request):
    pyhmmer = pytest.importorskip("pyhmmer")
    amino = pyhmmer.easel.Alphabet.amino()
    seed = pyhmmer.easel.TextSequence(name=b"enzyme", sequence=PROTEIN).digitize(amino)
    with (folder / "data/enzyme.hmm").open("wb") as file:
        pyhmmer.plan7.Builder(amino).build(seed, pyhmmer.plan7.Background(amino))[0].write(file)
    (folder / "data/proteins.faa").write_text(f">p1 hypothetical protein\n{PROTEIN}\n")


def use_a_local_image(folder, request):
    for name, value in request.getfixturevalue("podman").items():
        request.getfixturevalue("monkeypatch").setenv(name, value)
    edit(folder / "study.yaml", "^sandbox:", "sandbox:\n  kind: podman")
    edit(folder / "tasks/greeting/environment/Dockerfile", "^FROM .*", f"FROM {IMAGE}")


def search_fewer_rules(folder, request):
    (folder / "items.jsonl").write_text('{"id": "few", "operators": "+ &"}')


REPOSITORY = (
    "git init -q; git config user.name a; git config user.email a@b; echo bug > code.txt; git add .; git commit -qm a"
)


def with_one_row(**row):
    """Put a row with the published columns in place of the file that a user downloads."""

    def prepare(folder, request):
        (folder / "rows.jsonl").write_text(json.dumps(row))
        edit(folder / "study.yaml", r"^  path: .*(\n  split: .*)?", "  path: rows.jsonl")
        edit(folder / "study.yaml", r"^  limit: \d\d.*\n", "")
        edit(folder / "study.yaml", r"^  image: .*\n", "")
        edit(folder / "study.yaml", "^  setup: .*", f"  setup: {REPOSITORY}")

    return prepare


BENCHMARKS = {
    "humaneval": with_one_row(
        task_id="a",
        prompt='def one():\n    """Give 1."""\n',
        canonical_solution="    return 1\n",
        test="def check(f):\n    assert f() == 1",
        entry_point="one",
    ),
    "math": with_one_row(unique_id="a", problem="What is 2 - 1?", answer="1"),
    "mmlu-pro": with_one_row(question_id=1, question="Which is odd?", options=["2", "1"], answer="B"),
    "mt-bench": with_one_row(question_id=1, turns=["Name a number.", "And again."]),
    "swe-bench": with_one_row(instance_id="a__b-1", problem_statement="It is broken."),
}
PREPARATIONS = BENCHMARKS | {"genome-mining": add_a_genome, "harbor": use_a_local_image, "funnel": search_fewer_rules}


@pytest.mark.parametrize("name", templates())
def test_a_template_runs_every_arm_on_one_item(name, tmp_path, server, request):
    need("bwrap")
    server.script = plain_model
    command("init", tmp_path, "--template", name, "--model", "openai/m", "--base-url", f"{server.url}/v1")
    edit(tmp_path / "study.yaml", "^dataset:", "dataset:\n  limit: 1")
    for arm in tmp_path.glob("arms/*.yaml"):
        edit(arm, r"http://127\.0\.0\.1:\d+", server.url.replace("127.0.0.1", "localhost"))
    if name in PREPARATIONS:
        PREPARATIONS[name](tmp_path, request)

    run_study(tmp_path)

    trials = Study(tmp_path).trials()
    assert {trial["arm"] for trial in trials} == {"control", *(arm.stem for arm in tmp_path.glob("arms/*.yaml"))}
    assert [(trial["arm"], trial["error"]) for trial in trials if trial["outcome"] != "completed"] == []
    assert server.count > 0
    for trial in trials:
        unscored = [scorer for scorer, score in trial["scores"].items() if score is None]
        # A world gives no value for a model that makes no legal move, and this one makes none.
        assert not unscored or trial["fleet"].get("unreadable"), trial["reasons"]


def test_the_list_gives_each_template_once_under_its_purpose():
    groups = templates_by_purpose()
    assert sorted(name for group in groups.values() for name in group) == sorted(templates())
    assert "humaneval" in groups["Run a published benchmark"]


def test_swe_bench_writes_predictions_and_reads_the_harnesss_report(tmp_path, server, request):
    need("bwrap")
    server.script = in_order(call("bash", command="echo fixed > code.txt; git commit -qam fix"), "Done.")
    command("init", tmp_path, "--template", "swe-bench", "--model", "openai/m", "--base-url", f"{server.url}/v1")
    BENCHMARKS["swe-bench"](tmp_path, request)
    run_study(tmp_path, "control")
    prediction = json.loads(subprocess.check_output([sys.executable, tmp_path / "predictions.py", "control"]))
    assert (prediction["instance_id"], prediction["model_name_or_path"]) == ("a__b-1", "control")
    assert prediction["model_patch"].endswith("-bug\n+fixed\n")

    logs = tmp_path / "logs/run_evaluation/control/control/a__b-1"
    logs.mkdir(parents=True)
    (logs / "patch.diff").write_text(prediction["model_patch"])
    (logs / "report.json").write_text(json.dumps({"a__b-1": {"resolved": True}}))
    run_study(tmp_path, "control", score_only=True)
    assert [trial["scores"] for trial in Study(tmp_path).trials()] == [{"resolved": 1}]
