"""Races, and the slow start that they share with `--sequential`."""

import asyncio
import random
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetable import InputError, Stopped, Study
from fleetable.stats.race import Race
from fleetable.study.analysis import history
from fleetable.study.run.plan import Job
from fleetable.study.run.schedule import Schedule
from tests.support.commands import command
from tests.support.server import Say, error
from tests.support.studies import add, replays, sums

RATES = {"": 0.3, "good": 0.95, "fair": 0.5, "bad": 0.05}
ARMS = {name: {"system": name} for name in RATES if name}


def by_rate(seen):
    is_right = random.Random(f"{seen.system} {seen.task}").random() < RATES[seen.system]
    return Say(add(seen) if is_right else "-1", prompt=95)


def test_a_race_names_the_best_arm_for_a_fraction_of_the_calls_and_stays_decided(study, server):
    bench = study(by_rate, items=sums(300), arms=ARMS)
    found = command("run", bench.path, "--race", "--json").json
    assert (found["best"], found["race"]["ended"], found["warnings"]) == ("good", "one_left", [])
    assert [drop["arm"] for drop in found["race"]["drops"]] == ["bad", "control", "fair"]
    assert {found["arms"][name]["vs_control"]["method"] for name in ARMS} == {"sequential"}
    calls = server.count
    assert calls < 0.15 * 4 * 300
    assert found["arms"]["bad"]["trials"] < found["arms"]["fair"]["trials"]
    assert bench.run(race=True).compare().race == found["race"]
    assert server.count == calls
    assert "good is the best of 4 arms" in command("compare", bench.path)
    assert replays(bench)
    assert bench.arm("bad", {"system": "edited"}).compare().race is None


def test_a_race_with_an_added_arm_ends_as_if_it_had_entered_at_the_start_and_repeats_no_call(study, server):
    whole = study(by_rate, items=sums(100), arms=ARMS).run(race=True).compare().race
    before = server.count
    bench = study(items=sums(100), arms={name: ARMS[name] for name in ("fair", "bad")}, pairing="shared")
    assert bench.run(race=True).compare().best == "fair"
    assert bench.arm("good", ARMS["good"]).run(race=True).compare().race == whole
    assert max(Counter((seen.system, seen.task) for seen in server.requests[before:]).values()) == 1


def test_the_best_arm_has_the_lowest_score_if_lower_is_better(study):
    bench = study(by_rate, items=sums(300), arms=ARMS, scorers=[{"kind": "numeric", "better": "lower"}])
    assert bench.run("good", "bad", race=True).compare().best == "bad"


@pytest.mark.parametrize(("margin", "ending"), [(0.3, "within_margin"), (None, "out_of_items")])
def test_equal_arms_end_a_race_with_no_best(study, server, margin, ending):
    found = study(items=sums(60), arms={"x": {"system": "x"}}, margin=margin).run(race=True).compare()
    assert (found["best"], found.race.left, found.race.ended) == (None, ["control", "x"], ending)
    assert (server.count == 120) == (margin is None)


def test_with_sequential_too_the_winner_goes_on_until_its_verdict_is_known(study):
    found = study(by_rate, items=sums(300), arms=ARMS).run(race=True, sequential=True).compare()
    assert (found.best, found.arms["good"].vs_control.verdict) == ("good", "better")


def test_lost_trials_drop_no_arm(study):
    def script(seen):
        is_hard = int(add(seen)) % 4 > 0
        if seen.system:  # It is the better arm, and loses the trials that show it.
            return error(400) if is_hard else "-1"
        return "-1" if is_hard else add(seen)

    found = study(script, items=sums(100), arms={"x": {"system": "x"}}).run(race=True).compare()
    assert found.race.left == ["control", "x"]


def test_an_arm_that_never_gets_going_stops_the_race(study, server):
    bench = study(lambda seen: error(400) if seen.system else add(seen), items=sums(200), arms={"x": {"system": "x"}})
    with pytest.raises(Stopped, match="first 8 trials of x"):
        bench.run(race=True)
    assert server.count < 40


def test_a_race_needs_two_arms_and_bounded_scores(study):
    with pytest.raises(InputError, match="--race needs an arm"):
        study(arms={"twin": {}}).run(race=True)
    with pytest.raises(InputError, match="--race needs bounded"):
        study(arms=ARMS, scorers=["s.py:f"]).write("s.py", "def f(trial): return 1").run(race=True)


def test_a_race_that_is_killed_and_then_capped_ends_as_an_unbroken_one(study, server):
    settings = {"items": sums(300), "arms": ARMS, "model": {"max_tokens": 5}}
    unbroken = study(by_rate, **settings).run(race=True).compare().race
    first = len(server.requests)

    def dying(seen):
        if server.count == first + 30:
            process.kill()
        return by_rate(seen)

    bench = study(dying, **settings)
    process = bench.start("--race")
    assert (process.communicate(), process.returncode)[1] == -9
    cap = Study(bench.path).status().spent["tokens"] + 2000
    with pytest.raises(Stopped):
        bench.set(limits={"tokens": cap}).run(race=True)
    assert Study(bench.path).status().spent["tokens"] <= cap
    assert bench.compare().race.ended is None
    assert bench.set(limits={}).run(race=True).compare().race == unbroken
    asked = Counter((seen.system, seen.task) for seen in server.requests[first:])
    assert sum(asked.values()) - len(asked) <= 8  # Only those in flight at the kill were made again.


def test_a_baseline_that_dropped_out_goes_on_while_two_arms_share_its_steps(study, server):
    def script(seen):
        return add(seen) if seen.turn else "-1"

    arms = {name: {"followups": [name]} for name in "ab"}
    bench = study(script, items=sums(40), pairing="shared", vary=["followups"], arms=arms).run(race=True)
    assert (bench.compare().race.left, server.count) == (["a", "b"], 3 * 40)


def test_a_run_that_may_stop_starts_with_few_trials_and_widens(study, server):
    peaks = {}

    async def script(seen):
        peaks[server.count] = server.peak
        await asyncio.sleep(0.1 if server.count > 200 else 0.01)
        return add(seen)

    study(script, items=sums(130), arms={"x": {"system": "x"}}).run(sequential=True)
    assert peaks[60] <= 8 < server.peak <= 32


def test_an_arm_that_an_earlier_release_stopped_keeps_its_sequence(study, monkeypatch):
    def interval(bench):
        contrast = bench.run("fair", sequential=True).compare().arms["fair"].vs_control
        return contrast.low, contrast.high

    today = interval(study(by_rate, items=sums(30), arms=ARMS))
    with monkeypatch.context() as patch:
        patch.setattr(history, "_CAUTIOUS", True)  # the mark that 0.1.0 wrote
        released = interval(bench := study(by_rate, items=sums(30), arms=ARMS))
    assert interval(bench) == released != today


@given(st.integers(0, 2**32), st.integers(2, 6))
def test_one_arm_always_stays_and_each_other_was_beaten_by_one_still_in(seed, count):
    rng, race = np.random.default_rng(seed), Race(count, (0, 1))
    rates = rng.choice([0.02, 0.5, 0.98], count)
    for _ in range(25):
        before = list(race.left)
        scores = (rng.random((len(before), 1, 2)) < rates[before, None, None]).astype(float)
        scores[rng.random(scores.shape) < 0.05] = np.nan
        drops = race.add(scores)
        assert race.left
        assert sorted([*race.left, *(arm for arm, _ in drops)]) == before
        assert all(rival in before and rival != arm for arm, rival in drops)


@given(st.randoms(use_true_random=True), st.integers(1, 5))
def test_every_admitted_job_starts_once_after_its_source_and_within_the_width(chance, width):
    jobs = [Job(None, None, 0, str(n), source=str(chance.randrange(n)) if n % 3 else None) for n in range(20)]
    refused = {job.trial for job in jobs if chance.random() < 0.2}
    schedule, running, ended = Schedule(iter(jobs), lambda job: job.trial not in refused, lambda: width), [], []
    while True:
        while job := schedule.draw():
            assert job.source in (None, *refused, *ended)
            running.append(job)
        if not running:
            break
        assert len(running) <= width
        schedule.end(job := running.pop(chance.randrange(len(running))))
        ended.append(job.trial)
    assert sorted(ended) == sorted({job.trial for job in jobs} - refused)
