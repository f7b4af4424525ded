"""What must be on disk before the world outside can depend on it, and how many commits that takes."""

import gc
import time

import pytest

from fleetable.agent.trial import TrialState
from fleetable.journal.store import Store
from tests.support.server import call
from tests.support.studies import add, sql, sums

DONE = "SELECT count(*) FROM steps WHERE agent = 'main' AND state = 'done'"
CODE = """
    from pathlib import Path

    import fleetable
    from tests.support.studies import sql

    def on_disk():
        return sql(Path(__file__).parent, "{done}")[0][0]

    @fleetable.tool(repeatable={repeatable})
    async def look() -> str:
        "Count the steps that are on disk."
        return str(on_disk())

    async def fleet(team):
        agent, counts = team.agent(), []

        async def note(_):
            counts.append(on_disk())

        if {hook}:
            agent.after_turn.append(note)
        await agent.ask(team.task)
        await note(agent)
        await agent.use("look", dict())
        await note(agent)
        return str(counts)
"""
CAPS = [{}, {"tokens": 1_000_000}]


def looks(turns):
    return lambda seen: call("look") if seen.turn < turns else add(seen)


def with_code(bench, *, repeatable=False, hook=False):
    return bench.write("code.py", CODE.format(done=DONE, repeatable=repeatable, hook=hook)).set(tools=["code.py:look"])


@pytest.fixture
def slow_disk(monkeypatch):
    """Code that doesn't wait for a commit then gets ahead of it."""
    write = Store.write

    def slowly(store, function):
        time.sleep(0.05)
        return write(store, function)

    monkeypatch.setattr(Store, "write", slowly)


@pytest.mark.usefixtures("slow_disk")
@pytest.mark.parametrize("limits", CAPS)
@pytest.mark.parametrize("repeatable", [False, True])
def test_no_model_or_tool_is_called_before_the_steps_that_led_to_it_are_on_disk(study, limits, repeatable):
    at_each_request = []

    def script(seen):
        at_each_request.append(sql(bench.path, DONE)[0][0])
        return looks(2)(seen)

    bench = with_code(study(script, items=sums(1), limits=limits), repeatable=repeatable)
    assert bench.run().results() == ["1", "3"]
    assert at_each_request == [0, 2, 4]


@pytest.mark.usefixtures("slow_disk")
@pytest.mark.parametrize(("hook", "counts"), [(False, "[5, 6]"), (True, "[2, 4, 5, 6]")])
def test_a_fleets_code_goes_on_only_once_its_agents_steps_are_on_disk(study, hook, counts):
    bench = with_code(study(looks(2), items=sums(1)), hook=hook).set(fleet="code.py:fleet")
    assert bench.run().only()["output"] == counts


@pytest.mark.parametrize("limits", CAPS)
@pytest.mark.parametrize("repeatable", [False, True])
def test_a_turn_with_a_tool_takes_two_commits(study, monkeypatch, limits, repeatable):
    commits, write = [], Store.write
    monkeypatch.setattr(Store, "write", lambda store, function: commits.append(None) or write(store, function))
    at_each_request = []

    def script(seen):
        at_each_request.append(len(commits))
        return looks(6)(seen)

    with_code(study(script, items=sums(1), limits=limits), repeatable=repeatable).run()
    assert at_each_request[6] - at_each_request[1] == 2 * 5


def test_a_finished_trial_is_freed_without_the_garbage_collector(study):
    bench = with_code(study(looks(1), items=sums(5)))
    gc.collect()
    gc.disable()
    try:
        bench.run()
        assert not [
            state for state in gc.get_objects() if type(state) is TrialState and state.folder.root == bench.path
        ]
    finally:
        gc.enable()
