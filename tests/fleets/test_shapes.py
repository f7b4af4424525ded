"""The parallel, lead and forum fleets."""

import asyncio
import json
import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetable import InputError, Study
from fleetable.fleets.claims import Claims
from fleetable.fleets.parallel import ballot
from fleetable.scoring.findings import split_findings
from fleetable.study.spec.scaffold import scaffold
from tests.support.server import Say, call, error, in_order
from tests.support.studies import killed, need, replays, sums


def by_seed(*answers):
    """Parallel agents differ in their seed alone."""
    return lambda seen: answers[seen.body["seed"]]


def one(study, script, **settings):
    return study(script, items=sums(1), model={"seed": 0}, **settings)


@pytest.mark.parametrize(
    ("answers", "chosen"),
    [
        (["3", "0 + 1 makes 1.", "The answer is 1.0. I checked it 2 times."], 1),
        (["Rome", "It is clear.\nAnswer: **Paris**", "paris."], 1),
        (["a", "b", "c"], 0),
        (["", "", "b"], 2),
    ],
)
def test_a_vote_counts_what_answers_say_not_how(study, answers, chosen):
    bench = one(study, by_seed(*answers), fleet={"kind": "parallel", "n": 3}).run()
    assert (bench.only()["output"], bench.only()["outcome"]) == (answers[chosen], "completed")


def test_a_ballot_can_be_a_pattern():
    assert ballot("first (a), then (B) in 1999", r"\((\w)\)") == "b"


def test_a_fleet_whose_agents_were_all_lost_gets_no_score(study):
    trial = one(study, lambda seen: error(400), fleet="parallel").run().only()
    assert (trial["blame"], trial["scores"]["numeric"]) == ("stack", None)


@pytest.mark.parametrize(
    ("fleet", "verdict"),
    [({"kind": "parallel", "combine": "best"}, "2"), ({"kind": "forum", "reviews": 0}, "ACCEPT")],
)
def test_losing_the_agent_that_decides_loses_the_trial_and_a_retry_asks_only_it(study, server, fleet, verdict):
    def script(seen):
        if "VERDICT" in seen.task:
            return ruling
        return in_order(call("submit", summary="1"), "done")(seen) if seen.tools else str(seen.body["seed"])

    ruling = error(503)
    bench = one(study, script, fleet=fleet | {"n": 2}, limits={"retries": 0}).run()
    assert (bench.only()["blame"], bench.only()["scores"]["numeric"]) == ("stack", None)
    ruling = f"VERDICT: {verdict}"
    trial = bench.run(retry=True).only()
    assert (trial["scores"]["numeric"], trial["calls"]) == (1, server.count - 1)
    assert replays(bench)


def test_a_union_deals_out_shards_and_keeps_each_finding_once(study):
    def script(seen):
        return "- common\n" + "".join(f"- {name} is ill\n" for name in re.findall(r"host\d", seen.system))

    items = [{"id": "a", "question": "Which?", "answer": 1, "hosts": [f"host{n}" for n in range(5)]}]
    fleet = {"kind": "parallel", "n": 2, "combine": "union", "shards": "{{ hosts | tojson }}"}
    trial = study(script, items=items, fleet=fleet).run().only()
    assert sorted(trial["output"].splitlines()) == ["common", *(f"host{n} is ill" for n in range(5))]
    assert trial["fleet"]["overlap"] == pytest.approx(1 / 7)


def test_best_picks_a_workspace_by_the_visible_check_and_a_judge_that_sees_no_hidden_test(study, server):
    need("bwrap")

    def script(seen):
        if not seen.tools:
            return "VERDICT: " + re.search(r"<candidate (\d)>[^<]*\+right", seen.task)[1]
        content = ["", "wrong", "right"][seen.body["seed"]]
        return in_order(call("write_file", path="out", content=content), "done")(seen)

    scorer = {"kind": "command", "files": "hidden", "run": "sh secret.sh"}
    fleet = {"kind": "parallel", "n": 3, "combine": "best", "check": "test -s out && ! test -e secret.sh"}
    bench = one(study, script, fleet=fleet, tools=["write_file"], scorers=[scorer])
    trial = bench.write("hidden/secret.sh", "grep -q right out").run().only()
    assert (trial["scores"]["command"], trial["fleet"]["passed_check"]) == (1, 2)
    assert server.requests[-1].task.count("<candidate") == 2
    assert bench.run(score_only=True).only()["scores"]["command"] == 1
    assert replays(bench)


def wave(*objectives):
    return Say(
        calls=[("delegate", {"objective": o, "output_format": "text", "boundaries": "none"}) for o in objectives]
    )


def test_workers_run_at_once_and_each_failure_costs_only_its_own_share(study, servers):
    everyone = asyncio.Barrier(4)

    async def worker(seen):
        if not seen.turn:
            await everyone.wait()
        task = seen.task.split()[1]
        replies = {
            "fail": Say("No.", stop="refusal"),
            "loop": call("note", key="k", text="x" * 500),
            "long": "word " * 2000 + "END",
        }
        return replies.get(task, "fine")

    def lead(seen):
        if seen.turn == 1:
            return call("read_artifact", id=re.search(r"artifact-\w+", "".join(seen.texts("tool")))[0])
        return in_order(wave("fail", "loop", "long", "ok", "extra"), None, "1")(seen)

    workers = servers(worker)
    fleet = {"kind": "lead", "max_workers": 4, "worker_model": workers.model(max_tokens=50)}
    bench = study(lead, items=sums(1), fleet=fleet, tools=["note"], limits={"trial_tokens": 40_000}).run()
    failed, looped, long, fine, extra, whole = bench.results()
    assert ("refused" in failed, "token_limit" in looped, fine) == (True, True, "fine")
    assert "All 4 workers" in extra
    assert len(long) < 3000 < len(whole)
    assert whole.endswith("END")
    assert not any("delegate" in seen.tools or "0+1" in seen.task for seen in workers.requests)
    trial = bench.only()
    assert trial["scores"]["numeric"] == 1
    assert trial["fleet"]["tokens_by_role"]["worker"] < 40_000 * 0.6 / 4 + 1000
    assert 0 < trial["fleet"]["coordination"] < 1
    assert replays(bench)


def test_a_policy_can_forbid_delegation_to_some_and_binds_the_workers(study):
    policy = """
    permit (principal, action, resource);
    forbid (principal, action == Action::"delegate", resource) when { context.args.objective == "no" };
    forbid (principal, action == Action::"note", resource);
    """

    def script(seen):
        return in_order(wave("no", "yes"), "1")(seen) if "delegate" in seen.tools else f"tools: {seen.tools}"

    bench = study(script, items=sums(1), fleet="lead", tools=["note"], policy="p.cedar").write("p.cedar", policy).run()
    assert bench.results() == ["Denied. The policy forbids this call.", "tools: []"]


def test_a_kill_in_the_middle_of_a_delegation_loses_no_finished_step(study, server):
    async def script(seen):
        await asyncio.sleep(random.random() / 20)
        if "delegate" in seen.tools:
            return in_order(wave(*"abcde"), "1")(seen)
        return call("note", key="k", text="x") if seen.turn < 5 else seen.task

    bench = study(items=sums(1), fleet="lead", tools=["note"])
    assert killed(bench, server, script, after=20) > 10
    assert bench.only()["calls"] == 2 + 5 * 6
    assert [text.split()[1] for text in bench.results()] == list("abcde")
    assert replays(bench)


def test_a_killed_forum_of_45_resumes_with_other_latencies_and_replays_exactly(study, server):
    async def script(seen):
        await asyncio.sleep(random.random() / 10)
        if not (peer := re.search(r"You are peer-(\d+)", seen.system)):
            bad = "<finding>\nbug 3 " in seen.task
            return f"Looked.\nVERDICT: {'REJECT' if bad else 'ACCEPT'}"
        n = int(peer[1])
        turns = [
            call("claim", task=f"area {n % 30}"),
            Say(
                calls=[
                    ("board_post", {"kind": "fact", "text": f"from {n}"}),
                    ("message", {"to": f"peer-{n % 45 + 1}", "text": "hi"}),
                ]
            ),
            call("board_read"),
            call("submit", summary=f"bug {n % 15} is in the parser"),
            "done",
        ]
        return turns[seen.turn]

    bench = study(items=sums(1), fleet={"kind": "forum", "n": 45})
    assert killed(bench, server, script, after=170) > 100
    trial = bench.only()
    assert sorted(trial["output"].splitlines()) == sorted(f"bug {n} is in the parser" for n in range(15) if n != 3)
    figures = [trial["fleet"][f"findings_{state}"] for state in ("accepted", "duplicate", "rejected")]
    assert (figures, trial["fleet"]["claims"]) == ([14, 28, 3], 30)
    assert trial["fleet"]["tokens_by_role"].keys() == {"peer", "reviewer", "arbiter"}
    assert any("Message from peer" in text for seen in server.requests for text in seen.texts("user"))
    assert replays(bench)


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["claim", "release", "deliver", "leave"]),
            st.sampled_from("abc"),
            st.sampled_from(["x", "X ", "y"]),
        )
    )
)
def test_no_task_is_held_twice_and_a_done_one_is_never_taken_again(operations):
    claims, holders, done = Claims(), {}, set()
    for operation, agent, task in operations:
        key = task.strip().lower()
        if operation == "claim":
            claim, _ = claims.claim(agent, task)
            granted = (claim.holder, claim.state) == (agent, "held")
            assert granted == (holders.get(key, agent) == agent and key not in done)
            holders |= {key: agent} if granted else {}
        elif operation == "deliver":
            claims.deliver(agent)
        else:
            for claim in claims.release(agent, task if operation == "release" else None):
                assert holders.pop(claim.task.strip().lower()) == agent
                done |= {claim.task.strip().lower()} if claim.delivered else set()


@pytest.mark.parametrize(
    ("answer", "findings"),
    [
        ("one\ntwo", ["one", "two"]),
        ("one\nmore\n\ntwo", ["one\nmore", "two"]),
        ("Found:\n1. one\n```\n- x\n\ny\n```\n2) two\n  - detail", ["one\n```\n- x\n\ny\n```", "two\n  - detail"]),
        ("", []),
    ],
)
def test_an_answer_splits_into_findings(answer, findings):
    assert split_findings(answer) == findings


def test_settings_that_would_do_nothing_are_refused(study):
    with pytest.raises(InputError, match="applies only to `combine: best`"):
        study(fleet={"kind": "parallel", "judge_model": "openai/m"}).run()


def test_the_bugs_example_counts_only_planted_bugs_that_a_script_shows(tmp_path, server):
    need("bwrap")
    tests = [
        "shipping(5000) == 0",
        "shipping(5000) < 1",
        "split(5, 3) == [2, 2, 1]",
        "total([]) == 1",
        "total([]) == 0",
    ]
    submitted = [
        ("submit", {"summary": f"Case {n}\n```python\nimport prices\nassert prices.{t}\n```"})
        for n, t in enumerate(tests)
    ]

    def script(seen):
        if "submit" not in seen.tools:
            return "VERDICT: ACCEPT"
        return in_order(Say(calls=submitted if "peer-" in seen.system else submitted[:1]), "done")(seen)

    server.script = script
    scaffold(tmp_path, "bugs", "openai/m", f"{server.url}/v1")
    (tmp_path / "items.jsonl").write_text('{"module": "prices"}')
    found = Study(tmp_path).run()
    assert [arm["mean"] for arm in found["arms"].values()] == [1, 2]
    fleet = found["arms"]["forum"]["fleet"]
    assert [fleet["findings"][key] for key in ("verified", "shared_with_baseline", "only_here")] == [2, 1, 1]
    assert fleet["accounts"]["findings_unproven"] == 3
    assert [y for _, y in fleet["curves"]["bugs/tokens"]][-1] == 2
    assert any("spent unequally" in warning for warning in found["warnings"])
    assert (tmp_path / "report/curves.png").exists()
    for module, fixes in json.loads((tmp_path / "hidden/fixes.json").read_text()).items():
        assert [(tmp_path / f"code/{module}.py").read_text().count(wrong) for wrong, _ in fixes.values()] == [1] * 3
