import pytest

from fleetable.report.tables import tables
from tests.judge.test_judging import shown
from tests.support.studies import add, sums


def quality(seen):
    """Prefers the response that starts with the higher digit."""
    a, b = shown(seen, "response_A")[0], shown(seen, "response_B")[0]
    return f"VERDICT: {'TIE' if a == b else 'A' if a > b else 'B'}"


def length(seen):
    return f"VERDICT: {'A' if len(shown(seen, 'response_A')) > len(shown(seen, 'response_B')) else 'B'}"


@pytest.fixture
def judge(servers):
    return servers(quality)


@pytest.fixture
def contest(study, judge):
    def make(arms, script=lambda seen: seen.system or "1", items=20, **scorer):
        entry = {"kind": "judge", "rubric": "Better?", "model": judge.model(), "pairwise": True, **scorer}
        return study(script, scorers=[entry], arms=arms, items=sums(items))

    return make


def test_an_arm_meets_its_own_baseline(contest, judge):
    arms = {"long": {"system": "9"}, "short": {"system": "5", "baseline": "long"}}
    bench = contest(arms | {"twin": {"system": "5"}}).run()
    found = bench.compare().arms
    assert [(arm.mean, arm.vs_control and arm.vs_control.diff) for arm in found.values()] == [
        (0.5, None),
        (1, 0.5),
        (0, -0.5),
        (1, 0.5),
    ]
    assert (found["short"].vs_control.verdict, judge.count) == ("worse", 3 * 20 * 2)


def test_an_arm_that_beats_a_strong_baseline_is_better_than_it(contest):
    bench = contest({"good": {"system": "5"}, "best": {"system": "9", "baseline": "good"}}).run()
    assert bench.compare().arms["best"].vs_control.verdict == "better"


def test_a_new_baseline_scores_again_and_runs_nothing(contest, server):
    bench = contest({"long": {"system": "9"}, "short": {"system": "5"}}, items=4).run()
    bench.arm("short", {"system": "5", "baseline": "long"})
    assert (bench.run().compare().arms["short"].mean, server.count) == (0, 12)


def test_rank_sets_each_pair_against_each_other_once_and_a_new_arm_adds_only_its_own(contest, judge):
    bench = contest({"a": {"system": "7"}, "b": {"system": "9", "baseline": "c"}, "c": {"system": "3"}}, rank=True)
    comparison = bench.run().compare()
    ranks = {name: arm.rank for name, arm in comparison.arms.items()}
    assert {name: rank.place for name, rank in ranks.items()} == {"b": 1, "a": 2, "c": 3, "control": 4}
    assert (ranks["control"].strength, ranks["c"].low > 0, judge.count) == (0, True, 6 * 20 * 2)
    assert sum(arm.judging.tokens for arm in comparison.arms.values()) == 6 * comparison.arms["a"].judging.tokens
    ranking = next(table for table in tables(comparison) if "Bradley-Terry" in table.title)
    assert [row[0] for row in ranking.rows] == ["b", "a", "c", "control"]
    bench.arm("aa", {"system": "8"})
    assert (bench.run().compare().arms["aa"].rank.place, judge.count) == (2, 10 * 20 * 2)


def test_a_win_by_length_alone_is_gone_at_equal_length(contest, judge):
    def answer(seen):
        extra = (10 if int(add(seen)) % 5 else -10) if seen.system else 0
        return "x" * (50 + extra)

    judge.script = length
    arm = contest({"wordy": {"system": "More."}}, answer, items=40).run().compare().arms["wordy"]
    assert (arm.mean, arm.vs_control.verdict) == (0.8, "better")
    assert arm.length_controlled.low < 0.5 < arm.length_controlled.high
    assert "At equal length" in arm.summary


def test_rescoring_runs_no_trial(contest, server):
    bench = contest({"a": {"system": "7"}}, items=2).run()
    bench.arm("b", {"system": "9"}).run(score_only=True)
    assert server.count == 4
