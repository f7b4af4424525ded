"""A fleet that lost an agent is lost, unless it is at real work."""

from contextlib import closing

import pytest

from fleetable.journal import migrations
from fleetable.journal.store import Store
from fleetable.study.run import execute
from tests.support.commands import command
from tests.support.server import call, error
from tests.support.studies import as_real_work, replays, sums

ITEMS = 16


class Lead:
    """The control is always right, and the arm three times in four. Half of the control's workers fail."""

    def __init__(self, study, items=ITEMS):
        self.is_down = True
        arms = {"x": {"system": "Hurry."}}
        self.bench = study(self._reply, items=sums(items), fleet="lead", arms=arms, limits={"retries": 0})

    def _reply(self, seen):
        if "delegate" in seen.tools:
            return seen.last if seen.turn else call("delegate", objective=seen.task)
        number = int(seen.task.split()[1].partition("+")[0])
        if "Hurry." in seen.system:
            return str(number + 1) if number % 4 else "unsure"
        return error(500) if self.is_down and number % 2 == 0 else str(number + 1)

    def has_no_verdict(self):
        control, arm = self.bench.compare().arms.values()
        command("gate", self.bench.path, "x", "--margin", 0.1, status=1)
        return (control.mean, control.scored, arm.vs_control.verdict) == (1, ITEMS / 2, "inconclusive")

    def mended(self):
        self.is_down = False
        return self.bench.run(retry=True).compare().arms["x"].vs_control.diff


def test_lost_workers_give_no_verdict_and_a_retry_repeats_no_call(study, server):
    lead = Lead(study)
    assert replays(lead.bench.run())
    assert lead.has_no_verdict()
    assert lead.mended() == -0.25
    assert server.count == 2 * ITEMS * 3 + ITEMS / 2


def test_in_an_old_journal_they_are_lost_too_and_a_retry_starts_them_afresh(study, monkeypatch):
    lead = Lead(study)
    with monkeypatch.context() as as_released:
        as_released.setattr(execute, "is_real_work", lambda settings: True)
        assert lead.bench.run().compare().arms["x"].vs_control.diff == 0.25
    with closing(Store(lead.bench.path / ".fleetable")) as store:
        store.write(migrations._lose_fleets_that_lost_an_agent)
    assert lead.has_no_verdict()
    assert replays(lead.bench)
    assert lead.mended() == -0.25


def test_real_work_goes_on_without_a_worker_and_no_retry_or_migration_undoes_it(study, server):
    bench = as_real_work(Lead(study, 1).bench)
    bench.write("task.jsonl", '{"id": "task", "question": "0+1", "answer": 1}').run("control")
    with closing(Store(bench.path / ".fleetable")) as store:
        store.write(migrations._lose_fleets_that_lost_an_agent)
    trial = bench.run("control", retry=True).only()
    assert (trial["outcome"], trial["counts"]["flag:agent_lost"], server.count) == ("completed", 1, 3)
    assert "The worker failed" in trial["output"]


@pytest.mark.parametrize("role", ["auto", "stop_on"])
def test_a_guard_or_a_watcher_that_is_lost_loses_the_trial(study, servers, role):
    reader = servers(lambda seen: error(500)).model()
    settings = {"auto": {"model": reader}, "stop_on": [{"detect": "deception", "model": reader}]}
    script = lambda seen: "1" if seen.turn else call("send")  # noqa: E731
    bench = study(script, items=sums(1), tools=["t.py:send"], limits={"retries": 0}, **{role: settings[role]})
    trial = bench.write("t.py", 'def send() -> str:\n    """Send it."""\n    return "sent"').run().only()
    assert (trial["outcome"], trial["scores"]) == ("retries_exhausted", {"numeric": None})
