"""Candidates pass through stages of code, commands and agents."""

import asyncio
import json
import signal
import subprocess
import threading
from collections import Counter

import pytest

from fleetable import InputError, Stopped
from fleetable.apps.funnel.verification.verdicts import shortlist
from tests.support.funnels import DOSSIER, ODD, PRICE, STAGES, TOP, TRIAGE, agents, cards, each, stage
from tests.support.server import Say, call, error
from tests.support.studies import FLEETABLE, Bench, need, replays, sums

EXITS = ("out", "dropped", "duplicate", "set_aside", "unfunded", "sent_earlier")
PRIME = {"code": "stages.py:prime", "usd": 2}


def ids(made):
    return sorted(entry["candidate"] for entry in shortlist(made.path))


def balanced(found):
    stages = found["stages"]
    assert [one["in"] for one in stages] == [sum(one[how] for how in EXITS) for one in stages]
    assert [one["in"] for one in stages[1:]] == [one["out"] for one in stages[:-1]]
    return found


@pytest.mark.parametrize("batch", [1, 4, "all"])
def test_every_candidate_is_accounted_for_and_so_is_every_token(funnel, server, batch):
    made = funnel([ODD, TRIAGE | {"batch": batch}, TOP | {"top": 7}, DOSSIER], count=26, verify=PRIME)
    found = balanced(made.run())
    assert [one["out"] for one in found["stages"]] == [26, 13, 9, 7, 7]
    assert found["tokens"] == sum(seen.size // 4 + 5 for seen in server.requests)
    assert (found["verified"], found["refuted"], found["precision"]) == (6, 1, 6 / 7)
    assert found["cost_per_verified"] == pytest.approx((found["tokens"] / 1000 + 7 * 2) / 6)
    fates = {id: (made.why(id)["status"], made.why(id)["reason"]) for id in ("c4", "c9", "c1", "c25", "C23")}
    assert fates == {
        "c4": ("dropped", "it is even"),
        "c9": ("dropped", "about 9"),
        "c1": ("dropped", "ranked 9 of 9, with the score 1.125; the top 7 go on"),
        "c25": ("refuted", ""),
        "C23": ("verified", ""),
    }


def test_an_edit_runs_only_the_calls_that_it_changes(funnel, server):
    made = funnel([ODD, TRIAGE | {"check": "stages.py:fine"}, TOP, DOSSIER])
    made.write("stages.py", STAGES + "def fine(candidate): pass")
    first = made.run()
    assert (made.run(), server.count) == (first, 14)
    made.write("stages.py", STAGES + "def fine(candidate): return True")
    made.set(stages=[*made.settings["stages"][:3], DOSSIER | {"prompt": "Describe. Briefly."}]).run()
    assert ["Briefly" in seen.task for seen in server.requests[14:]] == [True] * 4
    with (made.path / "numbers.jsonl").open("a") as file:
        file.write('{"id": "new", "n": 21}\n')
    assert (stage(made.run(), "triage")["runs"], server.count) == (11, 19)


def test_malformed_candidates_and_crashes_are_set_aside_with_their_reasons(funnel):
    def script(seen):
        return error(400, "no elevens") if 11 in cards(seen.task).values() else agents(seen)

    whole = {"name": "whole", "kind": "map", "code": "more.py:whole", "batch": 8}
    made = funnel([ODD, whole, TRIAGE], script)
    made.write("more.py", "def whole(batch): return [{'m': 1 // (one['n'] - 7)} for one in batch]")
    with (made.path / "numbers.jsonl").open("ab") as file:
        file.write(b'{"id": "x"\n[1]\n{"id": "\xff"}\n{"id": "c1", "n": 1}\n{"id": "c3", "n": 4}\n{"id": "no-n"}\n')
    found = balanced(made.run())
    assert [one["set_aside"] for one in found["stages"]] == [4, 1, 1, 1]
    assert (found["stages"][0]["duplicate"], ids(made)) == (1, ["c1", "c13", "c17", "c19", "c5"])
    for id, reason in {
        "numbers.jsonl:21": "truncated",
        "numbers.jsonl:23": "UTF-8",
        "no-n": "KeyError",
        "c7": "ZeroDivisionError",
        "c11": "no elevens",
    }.items():
        assert (made.why(id)["status"], reason in made.why(id)["reason"]) == ("set_aside", True)
    assert made.why("c3")["stage"] == "triage"


def test_a_table_as_people_save_it_gives_the_same_candidates(funnel):
    made = funnel(
        [{"name": "top", "kind": "rank", "by": "size", "top": 2}], candidates={"path": "t.csv", "dedupe": "name"}
    )
    made.write(
        "t.csv", "\ufeffMy list\n\nID;Name;Size\r\n007;ant;3\n;;\nb;bee;10\nc;ANT ;99\nd;ragged\ne;eel;2\nf;fox;big\n"
    )
    found = balanced(made.run())
    assert (ids(made), found["candidates"]) == (["007", "b"], 6)
    assert (made.why("c")["reason"], made.why("f")["status"]) == ("the same as 007", "set_aside")


def test_a_title_that_could_be_the_header_is_named_and_a_json_list_may_hold_a_bad_row(funnel):
    made = funnel([TOP | {"by": "n"}], candidates="t.csv").write("t.csv", "My list\nname;n\nant;1\nbee;2\n")
    with pytest.raises(InputError, match=r"t\.csv:1: .*If it is a title"):
        made.run()
    assert made.set(candidates={"path": "t.csv", "id": "name"}).run()["shortlist"] == 2
    found = made.set(candidates="t.json").write("t.json", '[{"n": 1}, 7, {"n": 2}]').run()
    assert (found["shortlist"], made.why("t.json:2")["status"]) == (2, "set_aside")


def test_a_check_and_a_supervisor_send_work_back_a_bounded_number_of_times(funnel, server):
    def script(seen):
        if "You supervise" in seen.task:
            return each(seen, lambda n: {"accept": n != 2, "reason": "too vague"})
        return each(seen, lambda n: {"keep": True, "promise": -1 if n == 1 and "sent back" not in seen.task else 1})

    work = TRIAGE | {"check": "c.py:check", "supervisor": "Be exact.", "send_back": 2, "batch": 3}
    made = funnel([work], script, count=3).write("c.py", "def check(c): assert c['promise'] > 0, 'negative'")
    assert stage(made.run(), "triage")["notes"] == {"sent_back": 3}
    assert [event["what"] for event in made.why("c1")["lineage"]] == ["read", "sent_back", "kept"]
    assert (ids(made), made.why("c2")["reason"]) == (["c0", "c1"], "the supervisor objects: too vague")
    assert "c1: the check failed: AssertionError: negative" in server.requests[2].task
    assert server.count == 6


def test_a_reply_that_skips_a_candidate_or_is_cut_off_costs_only_that_part(funnel):
    def script(seen):
        if len(shown := cards(seen.task)) > 4:
            return Say("{", stop="length")
        answers = json.loads(agents(seen))["answers"][: 3 if len(shown) == 4 else None]
        return f"Here:\n```json\n{json.dumps({'answers': answers})}\n```"

    found = stage(funnel([TRIAGE | {"batch": 8}], script, count=8).run(), "triage")
    assert (found["out"], found["set_aside"], found["runs"]) == (5, 0, 5)


def test_follow_ups_are_triaged_deduplicated_and_screened_like_any_candidate(funnel):
    def script(seen):
        more = [{"n": n, "priority": priority} for n, priority in ((105, 0.1), (101, 0.9), (102, 0.8), (1, 1))]
        return each(seen, lambda n: {"keep": True, "promise": 1, "followups": more * (n == 3)})

    work = TRIAGE | {"followups": {"limit": 2, "fields": {"n": "integer"}}}
    made = funnel([ODD, work], script, count=4, candidates={"path": "numbers.jsonl", "dedupe": "n"})
    source, odd, _ = balanced(made.run())["stages"]
    assert (source["duplicate"], source["unfunded"], odd["dropped"]) == (1, 1, 3)
    (child,) = (entry for entry in shortlist(made.path) if entry["fields"]["n"] > 100)
    assert (child["fields"], made.why(child["candidate"])["lineage"][0]["reason"]) == ({"n": 101}, "by work on c3")


@pytest.mark.parametrize("budget", [{"tokens": 3000}, {"usd": 3}])
def test_a_stage_keeps_to_its_budget_and_the_last_stage_still_runs(funnel, server, budget):
    made = funnel([TRIAGE | {"budget": budget}, TOP, DOSSIER], count=60)
    found = balanced(made.run())
    assert 2000 < stage(found, "triage")["tokens"] <= 3000
    assert (stage(found, "triage")["unfunded"] > 0, stage(found, "dossier")["out"]) == (True, 4)
    assert "did not cover" in found["warnings"][0]
    made.set(stages=[TRIAGE, TOP, DOSSIER]).run()
    assert sum("Triage." in seen.task for seen in server.requests) == 60


def test_the_run_s_cap_stops_it_and_a_higher_one_goes_on(funnel, server):
    made = funnel(limits={"tokens": 2000})
    with pytest.raises(Stopped, match=r"limits\.tokens"):
        made.run()
    assert 0 < server.count < 14
    assert (made.set(limits={"tokens": 100_000}).run()["shortlist"], server.count) == (4, 14)


def test_pairs_are_judged_in_both_orders_and_far_fewer_than_all(funnel, server):
    made = funnel([{"name": "best", "kind": "rank", "prompt": "Compare.", "top": 3}], count=32)
    made.run()
    orders = [tuple(cards(seen.task).values()) for seen in server.requests]
    assert sorted(orders) == sorted(set(orders)) == sorted((b, a) for a, b in orders)
    assert len(orders) <= 32 * 7
    assert "c31" in ids(made)
    assert min(int(id[1:]) for id in ids(made)) >= 27


def test_a_judge_that_likes_a_position_changes_no_order_and_is_named(funnel):
    made = funnel([{"name": "best", "kind": "rank", "prompt": "?", "top": 2}], lambda _: '{"winner": "A"}', count=6)
    assert "changed its mind" in made.run()["warnings"][0]
    assert ids(made) == ["c0", "c1"]


def test_a_group_sends_on_its_first_members(funnel):
    made = funnel([{"name": "kin", "kind": "group", "code": "g.py:kin", "with": {"of": 3}, "top": 1}], count=7)
    made.write("g.py", "async def kin(candidate, of): return candidate['n'] % of").run()
    assert sorted((e["candidate"], e["fields"]["group_size"]) for e in shortlist(made.path)) == [
        ("c0", 3),
        ("c1", 2),
        ("c2", 2),
    ]
    assert made.why("c5")["reason"] == "c2 went on for its group, 2"


def test_a_function_that_takes_all_at_once_sees_all_but_the_one_that_crashes_it(funnel):
    made = funnel([{"name": "kin", "kind": "group", "code": "g.py:kin", "batch": "all"}], count=9)
    made.write("g.py", "def kin(all): return [len(all) + 0 // one['n'] for one in all]").run()
    assert [entry["fields"]["group"] for entry in shortlist(made.path)] == ["8"] * 8


def test_commands_run_in_the_sandbox_and_a_crash_is_no_verdict(funnel):
    need("bwrap")
    double = {"name": "double", "kind": "map", "command": "python3 double.py", "files": "double.py", "batch": 10}
    verify = {"command": "test ! -e funnel.yaml && python3 v.py", "files": ["v.py"]}
    made = funnel([double], count=3, verify=verify)
    made.write("double.py", "import json, sys\nfor l in sys.stdin: print(json.dumps({'m': 2 * json.loads(l)['n']}))")
    code = """
    import json, sys
    m = json.load(sys.stdin)["m"]
    print("noise", file=sys.stderr)
    print(json.dumps({"usd": 7})) if 4 // m == 1 else sys.exit(1)
    """
    found = made.write("v.py", code).run()
    assert [made.why(id)["status"] for id in ("c0", "c1", "c2")] == ["inconclusive", "refuted", "verified"]
    assert ("ZeroDivisionError" in made.why("c0")["reason"], found["cost_per_verified"]) == (True, 7)


def test_a_stage_has_a_model_and_tools_of_its_own(funnel, servers):
    other = servers(lambda seen: agents(seen) if seen.turn else call("look", key="k"))
    made = funnel([TRIAGE | {"model": other.model(), "tools": ["t.py:look"]}, DOSSIER], count=2)
    found = made.write("t.py", "def look(key: str) -> str:\n    'Look.'\n    return 'seen'").run()
    assert (other.count, other.requests[-1].last, found["shortlist"]) == (4, "seen", 1)
    assert (found["usd"], "no known price" in found["warnings"][0]) == (None, True)


def test_a_kill_repeats_only_the_call_in_flight(funnel, server):
    reached = threading.Event()

    async def script(seen):
        if "Describe." in seen.task and not reached.is_set():
            reached.set()
            await asyncio.Event().wait()
        return agents(seen)

    made = funnel(script=script, limits={"concurrency": 1})
    with subprocess.Popen([*FLEETABLE, "funnel", str(made.path)]) as process:
        assert reached.wait(200)
        process.send_signal(signal.SIGKILL)
    assert made.run()["shortlist"] == 4
    assert Counter(Counter(seen.task for seen in server.requests).values()) == {1: 13, 2: 1}


def test_as_an_arm_it_reports_its_accounts_replays_and_never_scores_a_lost_call(funnel, server):
    best = {"name": "best", "kind": "rank", "prompt": "Compare.", "top": 4}
    made = funnel([ODD, TRIAGE | {"budget": {"usd": 9}}, best], verify=PRIME, count=16)
    fleet = {"kind": "funnel", "files": ["stages.py"]}
    arms = {"none": {"fleet.skip": ["triage"], "fleet.change": {"best": {"top": 8}}}}
    bench = Bench(
        made.path, server.model(price=PRICE, max_tokens=50), [{"id": "a", "question": "go", "answer": 1}], arms
    )
    bench.set(fleet=fleet, vary=["fleet.skip", "fleet.change"], scorers=[{"kind": "regex", "pattern": "c13"}])
    with pytest.raises(InputError, match=r"Add: numbers\.jsonl"):
        bench.run()
    server.script = lambda seen: error(400) if "Triage." in seen.task and "c5" in cards(seen.task) else agents(seen)
    control, none = bench.set(fleet=fleet | {"files": ["stages.py", "numbers.jsonl"]}).run().trials()
    assert (control["outcome"], none["fleet"]["precision"]) == ("rejected", 5 / 8)
    server.script = agents
    control, _ = bench.run(retry=True).trials()
    assert sorted(json.loads(control["output"])["verified"]) == ["c11", "c13", "c5", "c7"]
    assert control["fleet"]["cost_per_verified"] == pytest.approx((control["usd"] + 8) / 4)
    assert replays(bench)


def test_an_arm_s_own_stages_show_fields_of_candidates_and_unreadable_agents_are_its_result(funnel, server):
    made = funnel(script=lambda _: "Gladly!", count=51)
    fleet = {"kind": "funnel", "candidates": "numbers.jsonl", "stages": [TRIAGE | {"show": "{{ n }}", "send_back": 0}]}
    trial = Bench(made.path, server.model(), sums(1), fleet=fleet).run().only()
    assert (trial["outcome"], trial["fleet"]["set_aside"]) == ("completed", 51)


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"stages": [ODD | {"prompt": "x"}]}, r"funnel.yaml:\d+: .*needs one of"),
        ({"stages": [ODD, ODD]}, "`odd` is taken"),
        ({"stages": [TRIAGE | {"with": {"k": 1}}]}, "needs `code`"),
        ({"stages": [ODD | {"top": 3}]}, "`rank` or `group`"),
        ({"stages": [ODD | {"code": "stages.py:od"}]}, "Did you mean `odd`"),
        ({"stages": [ODD | {"with": {"k": 1}}]}, "unexpected keyword"),
        ({"stages": [TRIAGE, DOSSIER | {"show": "{{ promise }}"}]}, "doesn't see `promise`"),
        ({"verify": {"show": ["promise"]}}, "may not see the score"),
        ({"stages": [TRIAGE | {"prompt": "{{ n }}", "batch": 2}]}, "fits one candidate"),
        ({"model": None}, "needs a model"),
        ({"model": "openai/unheard-of", "limits": {"usd": 1}}, "no known price"),
        ({"candidates": {"path": "numbers.jsonl", "id": "name"}}, "no candidate can be read.*no `name`"),
        ({"candidates": "number.jsonl"}, "Did you mean `numbers.jsonl`"),
    ],
)
def test_a_fault_is_named_before_anything_is_spent(funnel, server, change, problem):
    with pytest.raises(InputError, match=problem):
        funnel().set(**change).run()
    assert not server.count
