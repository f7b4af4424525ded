"""Every template runs as `init` writes it, in all of its arms. What each one measures is tested with its feature."""

import json
import re

import pytest

from fleetable import Study
from fleetable.study.spec.scaffold import templates
from tests.support.commands import command
from tests.support.podman import IMAGE
from tests.support.studies import need, run_study

PROTEIN = "MKTAYIAKQRQISFVKSHFSRQLEERLGLIEVQAPILSRVGDGTQDNLSGAEKAVQVKVKALPDAQFEVVHSLAKWKRQTLGQHDFSAGEGLYTHMKALRPDEDRL"


def plain_model(seen):
    """Fills in any form, and otherwise answers at once."""
    if "JSON" in seen.task:
        return json.dumps({"reason": "It looks right.", "keep": True, "priority": 3, "winner": "tie"})
    return "1"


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


PREPARATIONS = {"genome-mining": add_a_genome, "harbor": use_a_local_image, "funnel": search_fewer_rules}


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
