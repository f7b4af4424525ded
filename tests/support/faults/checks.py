"""Runs a schedule, and holds every reader to the promise: a fault can withhold a score, and never change one."""

import shutil
from collections import Counter
from contextlib import closing, contextmanager
from functools import cache
from statistics import fmean
from unittest import mock

import pytest

from fleetable import InputError, Stopped
from fleetable.agent.tools import gate as tool_gate
from fleetable.apps.driver.driver import brief
from fleetable.core.tasks import run_blocking
from fleetable.journal import sqlite
from fleetable.models import model
from fleetable.report.comparison import compare, comparison_of
from fleetable.report.gate import gate
from fleetable.servers.viewer.snapshot import Layout, Snapshot
from fleetable.study.analysis.evidence import Evidence
from fleetable.study.io.export import trial_lines
from fleetable.study.run import runner
from fleetable.study.run.replay import replay
from fleetable.study.spec.design import Design
from tests.support.faults.schedules import ARMS, Run
from tests.support.faults.services import Services
from tests.support.faults.studies import write_study

MARGIN = 0.99
"""So few items rule out no smaller loss, and a gate that never passed would show nothing."""


@contextmanager
def running_services(home):
    engines, create_engine = {}, sqlite.create_engine

    def engine_for(url, **options):
        """An engine keeps the SQL that it has compiled, so all schedules share one."""
        if url not in engines:
            engines[url] = create_engine(url, **options)
        return engines[url]

    with (
        closing(Services(home)) as services,
        mock.patch.object(model, "FIRST_BACKOFF", 0.001),
        mock.patch.object(tool_gate, "FIRST_PAUSE", 0.001),
        mock.patch.object(sqlite, "create_engine", engine_for),
    ):
        yield services


def check(schedule, services):
    """Raises `AssertionError` at a breach. Otherwise it counts what happened, to show that the schedule had teeth."""
    shutil.rmtree(services.home / "work", ignore_errors=True)
    bench = write_study(schedule, services, services.home / "work" / "study")

    @cache  # Loading a study takes as long as running it.
    def design_with(cap):
        return Design.load(bench.set(limits=bench.settings["limits"] | {"tokens": cap}).path)

    seen = Counter({f"fleet {schedule.fleet}": 1})
    lost = set()
    for run in schedule.runs:
        design = design_with(run.cap)
        stop = _run(design, schedule, run, services)
        struck = services.struck
        seen.update(f"fault {one if one == 'kill' else one.dependency}" for one in struck)
        seen["fault cap"] += "budget" in stop
        trials = _trials(design)
        lost_before, lost = lost, {key for key, trial in trials.items() if trial["blame"] in ("stack", "harness")}
        if all(fault.is_lasting for fault in run.faults):
            assert lost <= lost_before, f"a stop lost {lost - lost_before}"
            assert stop or not _must_stop(struck), "a lasting fault did not stop the run"
        seen += _check_readers(design, schedule, trials)
    design = design_with(None)
    if schedule.seed % 4 == 0:
        assert not run_blocking(replay(design, design.select([]))).differences

    assert not _run(design, schedule, Run(retry=True), services)
    trials = _trials(design)
    if any(map(_is_disturbed, trials.values())):  # It resumed in that very run, which the next one mends.
        seen["second retries"] += 1
        assert not _run(design, schedule, Run(retry=True), services)
        trials = _trials(design)
    scores = {arm: [_score(trials[arm, n]) for n in range(len(schedule.truth[arm]))] for arm in ARMS}
    assert scores == schedule.truth, f"after a retry the scores are {scores}"
    contrast = compare(design).arms["x"].vs_control
    assert (contrast.diff, contrast.threats_to_verdict) == (pytest.approx(_true_difference(schedule)), [])
    return seen


def _true_difference(schedule):
    return fmean(schedule.truth["x"]) - fmean(schedule.truth["control"])


def _run(design, schedule, run, services):
    """Gives the reason for a stop, if there was one."""
    with services.during(schedule, run):
        try:
            run_blocking(runner.run(design, design.select([]), runner.RunOptions(retry=run.retry)))
        except Stopped as stop:
            return str(stop)
        except InputError as error:  # A run first tries its sandbox out.
            if "The sandbox doesn't work here" not in str(error):
                raise
            return str(error)
    return ""


def _must_stop(struck):
    """The disk may fill when no command is left to notice."""
    return any(one == "kill" or one.dependency != "disk" for one in struck)


def _trials(design):
    return {(trial["arm"], int(trial["item"])): trial for trial in trial_lines(design)}


def _score(trial):
    return next(iter(trial["scores"].values()), None)


def _is_disturbed(trial):
    return any(f"flag:{name}" in trial["counts"] for name in ("interrupted", "rerun", "memory_lost"))


def _check_readers(design, schedule, trials):
    scores = {key: _score(trial) for key, trial in trials.items() if _score(trial) is not None}
    changed = {(arm, n) for (arm, n), score in scores.items() if score != schedule.truth[arm][n]}
    assert all(_is_disturbed(trials[key]) for key in changed), f"a fault changed the scores of {changed}"

    prefix = []
    for item in design.items:
        if any((arm, int(item.id)) not in trials for arm in ARMS):
            break
        prefix.append(int(item.id))
    pairs = [n for n in prefix if all((arm, n) in scores for arm in ARMS)]
    is_excused = any(n in prefix for _, n in changed)
    true_difference = fmean(schedule.truth["x"][n] - schedule.truth["control"][n] for n in pairs) if pairs else None

    evidence = Evidence(design)
    comparison = comparison_of(evidence)
    readers = {
        "compare": comparison,
        "the MCP server": brief(comparison),
        "the viewer": Snapshot(Layout(design)).comparison,
    }
    for reader, comparison in readers.items():
        contrast = comparison["arms"]["x"]["vs_control"]
        assert contrast["pairs"] == len(pairs), f"{reader} counts {contrast['pairs']} pairs, not those of {pairs}"
        if is_excused:
            assert "disturbed" in [threat["code"] for threat in contrast["threats"]], f"{reader} shows no threat"
        else:
            assert contrast["diff"] == pytest.approx(true_difference), f"{reader} gives another difference"

    # A gate takes the worst case for each trial that has no score.
    decision = gate(evidence, "x", MARGIN)
    items = range(len(design.items))
    assert decision.missing == len(ARMS) * len(items) - len(scores)
    if changed:
        assert not decision.passed, "the gate passed on a changed score"
    elif decision.diff is not None:
        assert decision.diff <= _true_difference(schedule) + 1e-9
    return Counter(
        {
            "readings": 1,
            "scores checked": len(scores),
            "scores withheld": len(trials) - len(scores),
            "scores changed under a threat": len(changed),
            "trials beyond the prefix": sum(n not in prefix for _, n in trials),
            "gates passed": decision.passed,
        }
    )
