"""A study reads the prompts that it froze, until its owner upgrades it."""

import json
import shutil
from contextlib import closing
from importlib.resources import files

import pytest

import fleetable
from fleetable import InputError, Stopped, Study
from fleetable.agent.tools import builtin
from fleetable.apps.research.research import ResearchOptions, research
from fleetable.core import prompts
from fleetable.core.tasks import run_blocking
from fleetable.journal.provenance import (
    UNRECORDED,
    Provenance,
    count_provenance,
    prompt_version_of_work,
    prompts_of_journal,
)
from fleetable.journal.store import Store
from fleetable.models.settings import ModelSettings
from fleetable.study.spec import design as design_module
from fleetable.study.spec import lock
from fleetable.study.spec.design import Design
from fleetable.study.spec.reading import reading
from tests.support.commands import command
from tests.support.server import call, error
from tests.support.studies import add, replays, sql, sums


@pytest.fixture
def reword(tmp_path, monkeypatch):
    """Gives a prompt a version-2 form."""
    shutil.copytree(files("fleetable") / "prompts", tmp_path / "prompts")
    monkeypatch.setattr(prompts, "files", lambda package: tmp_path)

    def write(name, text):
        path = tmp_path / f"prompts/v2/{name}.md"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        prompts.template.cache_clear()

    yield write
    prompts.template.cache_clear()


@pytest.fixture
def revised_note(monkeypatch):
    """In version 2, the tool `note` looks the same and answers differently."""
    monkeypatch.setattr(prompts, "_revised_tools", set())
    monkeypatch.setattr(builtin.note, prompts._REVISIONS, {}, raising=False)

    @prompts.revises(builtin.note, version=2)
    async def note_2(key: str, text: str) -> str:
        return "Kept."

    note_2.__doc__ = builtin.note.__doc__
    vars(note_2).update({key: value for key, value in vars(builtin.note).items() if key != prompts._REVISIONS})


def under_version_1(bench):
    design = Design.load(bench.path, prompts=1)
    lock.write(design, lock.current(design))
    return bench


def as_released(bench):
    """Leaves the lock and the journal as fleetable 0.1.0 wrote them."""
    path = bench.path / "study.lock"
    content = {key: value for key, value in json.loads(path.read_text()).items() if key not in UNRECORDED._fields}
    path.write_text(json.dumps(content | {"format": 1}))
    sql(bench.path, "DELETE FROM provenance")
    return bench


def upgrade(bench):
    arms = Study(bench.path).freeze(upgrade=True)["arms"]
    return {name: (arm["reuse"], arm["rescore"], arm["run"]) for name, arm in arms.items()}


def code_of(bench, arm="control"):
    design = Design.load(bench.path)
    with reading(design) as connection:
        return count_provenance(connection, design.arms[arm].id)


def with_a_lead(study, **settings):
    return study(vary=["fleet"], arms={"lead": {"fleet": "lead"}}, **settings)


def test_a_new_study_reads_the_latest_prompts_and_says_so_in_its_lock_and_its_trials(study, server, reword):
    reword("fleets/lead", "Lead anew.")
    bench = with_a_lead(study).run()
    assert sum("Lead anew." in seen.system for seen in server.requests) == 4
    locked = json.loads((bench.path / "study.lock").read_text())
    assert (locked["fleetable"], locked["prompts"], locked["plugins"]) == (fleetable.__version__, 2, {})
    assert code_of(bench) == {Provenance(fleetable.__version__, 2): 4}


@pytest.mark.parametrize("loses_its_lock", [False, True])
def test_a_released_study_keeps_version_1_through_freezing_running_and_replaying(study, server, reword, loses_its_lock):
    reword("fleets/lead", "Lead anew.")
    bench = as_released(under_version_1(with_a_lead(study)).run())
    if loses_its_lock:
        (bench.path / "study.lock").unlink()
    assert bench.items(sums(5)).freeze()["prompts"] == {"version": 1, "latest": 2}
    assert replays(bench.run())
    assert server.count == 10
    assert not any("Lead anew." in seen.system for seen in server.requests)
    assert code_of(bench) == {UNRECORDED: 4, Provenance(fleetable.__version__, 1): 1}


@pytest.mark.parametrize("released", [False, True])
def test_an_upgrade_reruns_only_the_trials_that_read_a_changed_prompt(study, server, reword, released):
    reword("fleets/lead", "Lead anew.")
    bench = under_version_1(with_a_lead(study)).run()
    if released:
        as_released(bench)
    assert upgrade(bench) == upgrade(bench) == {"control": (4, 0, 0), "lead": (0, 0, 4)}
    assert server.count == 8
    (bench.path / "study.lock").unlink()  # the journal remembers the upgrade too
    assert replays(bench.run())
    assert ["Lead anew." in seen.system for seen in server.requests[8:]] == [True] * 4
    assert [code.prompts for arm in ("control", "lead") for code in code_of(bench, arm)] == [2, 2]
    assert sql(bench.path, "SELECT count(*) FROM trials") == [(12,)]  # the old ones are still there


def test_a_bundle_opens_with_the_trials_that_an_upgrade_set_aside(study, reword, tmp_path):
    reword("fleets/lead", "Lead anew.")
    bench = under_version_1(with_a_lead(study)).run()
    upgrade(bench)
    command("export", bench.run().path, "--format", "bundle", "--out", tmp_path / "study.zip")
    command("import", tmp_path / "copy", tmp_path / "study.zip")
    assert sql(tmp_path / "copy", "SELECT count(*) FROM trials") == [(12,)]


def test_a_run_finishes_an_upgrade_that_only_reached_the_lock(study, server, reword):
    reword("fleets/lead", "Lead anew.")
    bench = under_version_1(with_a_lead(study)).run()
    design = Design.load(bench.path, prompts=2)
    lock.write(design, lock.current(design))
    bench.run()
    assert ["Lead anew." in seen.system for seen in server.requests[8:]] == [True] * 4


def test_a_tool_that_only_behaves_differently_reruns_only_the_trials_that_called_it(study, server, revised_note):
    def script(seen):
        return call("note", key="k", text="t") if seen.task == "0+1" and seen.turn == 0 else add(seen)

    bench = under_version_1(study(script, tools=["note"])).run()
    assert upgrade(bench) == {"control": (3, 0, 1)}
    bench.run()
    assert [text for seen in server.requests for text in seen.texts("tool")] == ["Noted.", "Kept."]


def test_a_prompt_that_is_added_on_the_wire_counts_as_read(study, reword):
    reword("models/hint", "Call one of $names.")
    bench = under_version_1(study(tools=["note"], model={"tool_mode": "hint"})).run()
    assert upgrade(bench) == {"control": (0, 0, 4)}


@pytest.mark.parametrize(("changed", "turns"), [("fleets/lead", [1, 1]), ("agent/skills", [0, 0, 1, 1])])
def test_an_unfinished_trial_goes_on_if_its_steps_still_match_and_otherwise_starts_afresh(
    study, server, reword, changed, turns
):
    def script(seen, down=True):
        if seen.turn == 0:
            return call("note", key="k", text="t")
        return error(401) if down else add(seen)

    reword(changed, "Reworded.")
    bench = study(script, items=sums(1), tools=["note"], skills="skills", fleet={"kind": "parallel", "n": 2})
    bench.write("skills/sums/SKILL.md", "---\nname: sums\ndescription: Adds.\n---\nAdd.")
    with pytest.raises(Stopped):
        under_version_1(bench).run()
    upgrade(as_released(bench))
    server.script, before = lambda seen: script(seen, down=False), server.count
    assert bench.run().only()["outcome"] == "completed"
    assert sorted(seen.turn for seen in server.requests[before:]) == turns


@pytest.mark.parametrize(("changed", "verdicts"), [("fleets/lead", 0), ("judge/verdict", 4)])
def test_a_judge_is_paid_again_only_if_its_prompt_changed(study, server, servers, reword, changed, verdicts):
    reword(changed, "Judge anew: $rubric $case" if verdicts else "Lead anew.")
    judge = servers(lambda seen: "PASS")
    bench = under_version_1(study(scorers=[{"kind": "judge", "rubric": "Right?", "model": judge.model("chat")}])).run()
    assert upgrade(bench) == {"control": (0, 4, 0)}
    assert [trial["scores"]["judge"] for trial in bench.run().trials()] == [1] * 4
    assert (server.count, judge.count) == (4, 4 + verdicts)


def test_a_lock_with_prompts_from_the_future_is_refused(study):
    bench = under_version_1(study())
    path = bench.path / "study.lock"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"prompts": prompts.LATEST + 1}))
    with pytest.raises(InputError, match="Upgrade fleetable"):
        bench.run()


def test_a_design_never_changes_and_its_variants_are_new_ones(study):
    design = Design.load(study().path)
    with pytest.raises(AttributeError):
        design.holdout = True
    with pytest.raises(TypeError):
        design.arms["other"] = design.arms["control"]
    narrowed = design.narrowed(design.items[:1], design.arms.values(), holdout=True)
    assert (len(narrowed.items), len(design.items), design.holdout) == (1, 4, False)


def test_research_that_began_under_version_1_is_found_again_and_not_repeated(server, reword, tmp_path, monkeypatch):
    reword("fleets/research", "Research anew.")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    (tmp_path / "notes.md").write_text("Two.")
    server.script = lambda seen: "Two."
    options = ResearchOptions(question="1+1", model=ModelSettings(**server.model("chat")), corpus=tmp_path / "notes.md")
    with monkeypatch.context() as released:
        released.setattr(design_module, "LATEST", 1)
        released.setattr("fleetable.apps.research.research.LATEST", 1)
        first = run_blocking(research(options))
    calls = server.count
    assert run_blocking(research(options)).folder == first.folder
    assert server.count == calls
    assert not any("Research anew." in seen.system for seen in server.requests)


def test_in_an_old_journal_begun_work_keeps_version_1_and_a_new_job_gets_the_latest(study):
    state = under_version_1(study()).run().path / ".fleetable"
    with prompts_of_journal(state):
        assert prompts.prompt_version() == 1
    with closing(Store(state)) as store:
        asked = [("old", True), ("new", False), ("new", True)]
        assert [prompt_version_of_work(store, job, has_begun=begun) for job, begun in asked] == [1, 2, 2]


def test_the_lock_the_journal_and_the_report_name_each_plug_in_with_its_version(study, tmp_path, monkeypatch):
    info = tmp_path / "site" / "acme-1.5.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: acme\nVersion: 1.5\n")
    (info / "entry_points.txt").write_text("[fleetable.scorers]\nalways = acme_always:always\n")
    (info.parent / "acme_always.py").write_text("def always(trial): return 1")
    monkeypatch.syspath_prepend(info.parent)
    bench = study(scorers=["always"])
    Study(bench.path).run()
    assert json.loads((bench.path / "study.lock").read_text())["plugins"] == {"acme": "1.5"}
    assert code_of(bench) == {Provenance(fleetable.__version__, 2, (("acme", "1.5"),)): 4}
    page = (bench.path / "report" / "index.html").read_text()
    assert f"fleetable {fleetable.__version__}, prompt version 2, acme 1.5" in page
