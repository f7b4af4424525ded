import pytest

from fleetable import InputError
from fleetable.study.spec.design import Design
from tests.support.studies import sums

SCORER = "from helper import VALUE\ndef score(trial): return VALUE\n"


@pytest.fixture
def ran(study):
    bench = study(arms={"terse": {"system": "Terse."}}, scorers=["numeric", "s.py:score"], system={"file": "prompt.md"})
    return bench.write("s.py", SCORER).write("helper.py", "VALUE = 1").write("prompt.md", "Hello.").run()


@pytest.mark.parametrize(
    ("edit", "named", "plan"),
    [
        (lambda b: b.items(sums(6)), "4 → 6 items", (4, 0, 2)),
        (lambda b: b.items([*sums(3), sums(4)[3] | {"question": "7+1"}]), "rows were edited", (3, 0, 1)),
        (lambda b: b.set(epochs=2), "`epochs`: unset → 2", (4, 0, 4)),
        (lambda b: b.write("helper.py", "VALUE = 0"), "s.py: edited", (0, 4, 0)),
        (lambda b: b.set(scorers=["exact"]), "`scorers`", (0, 4, 0)),
        (lambda b: b.write("prompt.md", "Goodbye."), "prompt.md: edited", (0, 0, 4)),
        (lambda b: b.set(model=b.settings["model"] | {"temperature": 1}), "`model.temperature`", (0, 0, 4)),
        (lambda b: b.set(margin=0.1), "`margin`", (4, 0, 0)),
    ],
)
def test_a_change_is_refused_by_name_and_after_freezing_only_what_is_new_runs(ran, server, edit, named, plan):
    edit(ran)
    with pytest.raises(InputError, match=named):
        ran.run()
    arms = ran.freeze()["arms"]
    assert tuple(arms["control"][key] for key in ("reuse", "rescore", "run")) == plan
    ran.run()
    assert server.count == 8 + sum(arm["run"] for arm in arms.values())
    assert all(None not in trial["scores"].values() for trial in ran.trials())


def test_what_cannot_change_a_result_is_not_frozen(ran, server):
    ran.set(limits={"tokens": 10**9, "concurrency": 2}, epochs=1).items(sums(4)[::-1])
    ran.arm("terse", {"system": "Terse.", "note": "Reworded."}).run()
    assert server.count == 8


def test_an_edited_arm_runs_alone_and_its_old_self_still_counts_and_can_return(ran, server):
    ran.arm("terse", {"system": "Short."}).run()
    assert [seen.system for seen in server.requests[8:]] == ["Short."] * 4
    assert ran.compare()["arms_tried"] == 2
    ran.arm("terse", {"system": "Terse."}).run()
    assert server.count == 12


def test_each_epoch_and_each_replicate_is_its_own_call(study, server):
    bench = study(
        lambda seen: str(server.count), items=sums(1), epochs=3, arms={"same": {}, "again": {"replicate": 1}}
    ).run()
    assert len({trial["output"] for trial in bench.trials()}) == server.count == 6
    assert any("same: its settings are those of control" in warning for warning in bench.compare()["warnings"])


def test_rescoring_calls_no_model(ran, server):
    ran.write("helper.py", "VALUE = 7").items(sums(5)).freeze()
    assert {trial["scores"]["score"] for trial in ran.run(score_only=True).trials()} == {7}
    assert server.count == 8


def test_arms_are_interleaved(study, server):
    study(items=sums(10), arms={"a": {"system": "a"}}, limits={"concurrency": 1}).run()
    pairs = list(zip(server.requests[::2], server.requests[1::2], strict=True))
    assert all(first.task == second.task for first, second in pairs)
    assert [first.system for first, _ in pairs] == ["", "a"] * 5


def test_identities_hold_no_defaults_and_never_change(study):
    """Stored results are found by these digests, so a release that changed them would orphan every journal."""
    tools = [{"mcp": {"command": ["server"]}}, "bash"]
    design = Design.load(study(items=sums(1), tools=tools, context="cliff").set(model="openai/m").path)
    control, item = design.arms["control"], design.items[0]
    assert control.identity == {
        "model": {"name": "openai/m"},
        "tools": tools,
        "context": {"kind": "cliff"},
        "dataset": {"input": "question"},
    }
    assert (design.trial_id(control, item, 0), design.scorer_key(design.metric, item)) == (
        "f8a6b42905b3c26a3308e9bb",
        "43fd3809ca4ff1c797571464",
    )
