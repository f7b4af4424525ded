"""Shared steps: an arm pays only from where it differs from its baseline."""

import asyncio
import itertools
import json
import random
import re
from collections import Counter
from contextlib import nullcontext

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from fleetable import InputError, Stopped, Study
from fleetable.journal import order
from fleetable.study.analysis.sharing import divergence_in
from fleetable.study.run import runner
from fleetable.study.run.runner import RunOptions, run
from fleetable.study.run.spans import Spans
from fleetable.study.spec.design import Design
from tests.apps.forks.test_state import OWN_AGENT
from tests.released import cases
from tests.study.analysis.test_evidence import age
from tests.support import sharing
from tests.support.commands import command
from tests.support.server import Say, call, error, in_order
from tests.support.studies import add, need, replays, sql, sums

HARMLESS = {"vary": ["limits.turns"], "arms": {"x": {"limits": {"turns": 99}}}}
"""An arm whose change never acts."""
DOUBTED = {"vary": ["followups"], "arms": {"x": {"followups": ["Sure?"]}}}


@pytest.fixture
def shared(study):
    return lambda script=None, **settings: study(script, pairing="shared", **settings)


def never_the_same():
    numbers = itertools.count()
    return lambda seen: str(next(numbers))


def arm_of(bench, name="x"):
    return bench.compare().arms[name]


def codes(arm):
    return [threat.code for threat in arm.vs_control.threats_to_verdict]


def context_study(shared, count, **settings):
    return shared(sharing.Reader(), items=sums(count), **sharing.SETTINGS, **settings).write("tools.py", sharing.TOOL)


def test_a_late_change_pays_only_for_what_follows_it_and_is_compared_at_its_full_cost(shared, server):
    bench = context_study(shared, 12, model={"price": {"input": 3, "output": 15}}).run()
    control, cliff = bench.compare().arms.values()
    (place,) = cliff.sharing.places
    assert (cliff.sharing.trials, cliff.sharing.diverged, place.cause, place.agent) == (12, 3, "request", "main")
    assert place.first_turn == place.last_turn >= 11
    assert cliff.calls == control.calls == 12 * 13
    assert server.count - control.calls == cliff.sharing.paid_calls == 3 * (14 - place.first_turn)
    spent = Study(bench.path).status().spent
    assert spent["tokens"] == control.tokens.total + cliff.sharing.paid_tokens
    assert spent["usd"] == pytest.approx(control.usd + cliff.sharing.paid_usd, abs=1e-6)
    for ours, theirs in zip(bench.trials("cliff"), bench.trials("control"), strict=True):
        if not divergence_in(ours["counts"]):
            assert all(ours[key] == theirs[key] for key in ("output", "tokens", "usd", "messages"))
            assert ours["seconds"] == pytest.approx(theirs["seconds"], abs=0.5)
    assert "3 of 12 trials diverged" in cliff.summary
    assert f"3 in a request, at turn {place.first_turn} of main" in " ".join(command("compare", bench.path).split())
    assert replays(bench)


def test_an_arm_that_never_acts_is_inconclusive_and_fails_the_gate(shared, server):
    bench = shared(items=sums(60), margin=0.2, **HARMLESS).run()
    arm = arm_of(bench)
    assert (server.count, arm.vs_control.verdict, codes(arm)) == (60, "inconclusive", ["not_exercised"])
    assert command("gate", bench.path, "x", "--json", status=1).json["blocked_by"] == ["not_exercised"]
    command("gate", bench.path, "x", "--allow", "not_exercised")


def test_a_sequential_run_does_not_stop_at_the_equivalence_of_an_arm_that_never_acted(shared):
    assert arm_of(shared(items=sums(80), margin=0.3, **HARMLESS).run(sequential=True)).trials == 80


def test_epochs_and_replicates_share_nothing_and_a_followup_shares_the_first_answer(shared, server):
    arms = {"x": {"followups": ["Sure?"]}, "again": {"replicate": 1}}
    bench = shared(never_the_same(), epochs=2, vary=["followups"], arms=arms).run()
    first = {arm: [trial["messages"][1]["content"] for trial in bench.trials(arm)] for arm in ("control", *arms)}
    assert first["x"] == first["control"]
    assert len({*first["control"], *first["again"]}) == 16
    assert (server.count, arm_of(bench, "again").sharing) == (24, None)


@pytest.mark.parametrize("change", [{"system": "Add."}, {"model": {"temperature": 1}}])
def test_another_prompt_or_setting_shares_nothing(shared, server, change):
    bench = shared(vary=["system", "model.temperature"], arms={"x": change})
    assert "shares nothing" in Study(bench.path).estimate().arms["x"].basis
    arm = arm_of(bench.run())
    assert (server.count, arm.sharing.diverged, codes(arm), "diverged" in arm.summary) == (8, 4, [], False)


def test_arms_share_along_their_baselines_and_a_circle_shares_nothing(shared, server):
    arms = {
        "a": {"followups": ["1?", "2?", "3?"], "baseline": "b"},
        "b": {"followups": ["1?", "2?"], "baseline": "c"},
        "c": {"followups": ["1?"]},
        "p": {"followups": ["p?"], "baseline": "q"},
        "q": {"followups": ["q?"], "baseline": "p"},
    }
    bench = shared(never_the_same(), vary=["followups"], arms=arms).run("a")
    assert server.count == 4 * 4
    bench.run()
    assert server.count == 4 * 8


def test_a_limit_diverges_in_its_ending_and_pays_nothing(shared, server):
    script = in_order(*[call("note", key="k", text="x")] * 3, "1")
    bench = shared(script, tools=["note"], vary=["limits.turns"], arms={"x": {"limits": {"turns": 2}}}).run()
    arm = arm_of(bench)
    assert [(place.cause, place.first_turn, place.trials) for place in arm.sharing.places] == [("ending", 3, 4)]
    assert (server.count, arm.outcomes, codes(arm)) == (16, {"turn_limit": 4}, [])


def test_a_reply_under_another_allowance_is_not_shared_however_short_it_was(shared, server):
    limits = {"same": {"trial_tokens": 300, "turns": 9}, "more": {"trial_tokens": 400}}
    arms = {name: {"limits": own} for name, own in limits.items()}
    bench = shared(vary=["limits.trial_tokens", "limits.turns"], limits={"trial_tokens": 300}, arms=arms).run()
    assert [arm_of(bench, name).sharing.paid_calls for name in arms] == [0, 4]


def test_a_refusal_by_the_server_is_shared_as_any_other_sample(shared, server):
    bench = shared(lambda seen: error(400, "blocked", code="content_filter"), **HARMLESS).run()
    assert (server.count, arm_of(bench).outcomes, arm_of(bench).sharing.diverged) == (4, {"refused": 4}, 0)


def test_an_arm_takes_what_a_lost_baseline_had_and_is_not_lost_with_it(shared, server):
    failed = set()

    def script(seen):
        if seen.turn == 1 and seen.task == "0+1" and not failed:
            failed.add(seen.task)
            return error(400)
        return add(seen)

    bench = shared(script, followups=["Sure?"], **HARMLESS).run()
    arm = arm_of(bench)
    assert (arm.outcomes, arm.sharing.paid_calls, arm.sharing.trials) == ({"completed": 4}, 1, 3)
    assert "not_exercised" in codes(arm_of(bench.run(retry=True)))


def test_a_fault_that_disturbed_the_baseline_never_passes_for_a_change_that_acted(shared):
    bench = shared(never_the_same(), margin=0.9, scorers=["s.py:number"], **HARMLESS)
    bench.write("s.py", "def number(trial): return int(trial.output) / 10").run("control")
    sql(bench.path, """UPDATE trials SET counts = '{"flag:interrupted": 1}' WHERE item = 'q0'""")
    arm = arm_of(bench.run().run(retry=True))
    assert (arm.vs_control.diff != 0, codes(arm), arm.vs_control.verdict) == (True, ["not_exercised"], "inconclusive")


def test_an_arm_that_took_old_replies_stays_stale_until_it_too_has_run_afresh(shared, server):
    bench = shared(**DOUBTED).run("control")
    age(bench, 30)
    (threat,) = arm_of(bench.run()).vs_control.threats_to_verdict
    assert "`replicate: 1` in arms/control.yaml and arms/x.yaml" in threat.remedy
    (threat,) = arm_of(bench.arm("control", {"replicate": 1}).run()).vs_control.threats_to_verdict
    assert (threat.code, "30 days" in threat.text, threat.remedy[:16]) == ("stale", True, "To run x afresh,")
    arm = arm_of(bench.arm("x", {"followups": ["Sure?"], "replicate": 1}).run())
    assert (codes(arm), arm.sharing.shared_calls, server.count) == ([], 4, 16)


def test_tools_run_for_real_and_a_change_that_only_a_scorer_sees_counts(shared, server):
    need("bwrap")
    script = in_order(call("bash", command="cp seed out"), "done")
    scorer = {"kind": "command", "run": "grep -q good out"}
    arms = {"x": {"workspace": "good"}}
    bench = shared(
        script, items=sums(1), tools=["bash"], workspace="bad", vary=["workspace"], arms=arms, scorers=[scorer]
    )
    arm = arm_of(bench.write("bad/seed", "bad").write("good/seed", "good").run())
    assert (server.count, arm.sharing.diverged, arm.vs_control.diff, codes(arm)) == (2, 0, 1, [])


def test_an_environment_runs_for_real_and_a_simulated_user_shares(shared, server):
    code = """
    import fleetable

    class Box(fleetable.Environment):
        def start(self, item): self.things = []
        @fleetable.tool
        def put(self, thing: str) -> str:
            "Put a thing in the box."
            self.things.append(thing)
            return "Done."
        def state(self): return self.things

    def worth(trial): return float(trial.state[0])
    """

    def script(seen):
        return call("put", thing=str(random.random())) if seen.tools and not seen.turn else str(random.random())

    settings = {"environment": "e.py:Box", "scorers": ["e.py:worth"], "followups": [{"simulate": "Chat.", "turns": 2}]}
    arm = arm_of(shared(script, **settings, **HARMLESS).write("e.py", code).run())
    assert (server.count, arm.scored, arm.vs_control.diff, codes(arm)) == (arm.calls, 4, 0, ["not_exercised"])
    assert arm.simulated_user.tokens > 0


def test_a_judge_gives_the_same_answer_the_same_verdict_for_one_price(shared, servers):
    judge = servers(lambda seen: f"VERDICT: {random.choice(['PASS', 'FAIL'])}")
    scorer = {"kind": "judge", "rubric": "Is it right?", "model": judge.model()}
    arm = arm_of(shared(items=sums(10), scorers=[scorer], **HARMLESS).run())
    assert (judge.count, arm.scored, arm.vs_control.diff) == (10, 10, 0)


def test_an_arm_that_is_added_later_shares_with_a_control_that_ran_before_sharing_was_on(study, server):
    bench = study(vary=["followups"]).run().set(pairing="shared")
    assert bench.freeze()["arms"]["control"]["run"] == 0
    bench.arm("x", {"followups": ["Sure?"]}).run()
    assert (server.count, arm_of(bench).sharing.shared_calls) == (8, 4)


def test_pairing_is_one_of_two_words_and_the_same_for_all_arms(study, tmp_path):
    with pytest.raises(InputError, match="pairing"):
        study(pairing="common").run()
    with pytest.raises(InputError, match="all arms must share `pairing`"):
        study(vary=["pairing"]).run()
    command("init", tmp_path / "new")
    assert "\npairing: shared" in (tmp_path / "new/study.yaml").read_text()


def test_a_dry_run_counts_what_would_be_paid(shared, server):
    known = Study(shared(**DOUBTED).path).estimate().arms["x"]
    assert (known.calls, known.shared_calls) == (4, 4)
    bench = context_study(shared, 12)
    assert Study(bench.path).estimate().arms["cliff"].shared_calls is None
    assert "Shared steps will lower that" in command("run", bench.path, "--dry-run")
    bench.run().items(sums(24)).freeze()
    expected, before = Study(bench.path).estimate(), server.count
    bench.run()
    assert expected.calls == server.count - before
    assert expected.arms["cliff"].shared_calls == 12 * 13 - expected.arms["cliff"].calls


def test_the_cap_is_charged_only_for_paid_calls_and_the_same_command_goes_on(shared, server):
    def script(seen):
        return Say(add(seen), prompt=95)

    bench = shared(
        script, items=sums(20), model={"max_tokens": 5}, limits={"tokens": 2500, "concurrency": 2}, **DOUBTED
    )
    with pytest.raises(Stopped):
        bench.run()
    assert 15 < server.count == Study(bench.path).status().spent["tokens"] / 100 <= 25
    bench.set(limits={"tokens": 4500, "concurrency": 2}).run()  # Without sharing it would take 6,000.
    assert (server.count, arm_of(bench).scored) == (40, 20)


def test_processes_that_each_run_an_arm_wait_for_the_control_and_share_it(shared, server):
    async def script(seen):
        await asyncio.sleep(0.1)
        return add(seen)

    arms = {name: {"followups": [name]} for name in "ab"}
    bench = shared(script, items=sums(12), vary=["followups"], arms=arms, limits={"concurrency": 1})
    bench.freeze()

    async def both():
        designs = {name: Design.load(bench.path, [name]) for name in arms}
        await asyncio.gather(*(run(design, design.select([name]), RunOptions()) for name, design in designs.items()))

    asyncio.run(both())
    assert Counter(seen.turn for seen in server.requests) == {0: 12, 1: 24}


async def forum(seen):
    """Peers contend for claims, so what each one reads depends on the order of all their steps."""
    await asyncio.sleep(random.random() / 30)
    if not (peer := re.search(r"You are peer-(\d+)", seen.system)):
        return "Looked.\nVERDICT: ACCEPT"
    n = int(peer[1])
    turns = [
        call("claim", task=f"area {n % 2}"),
        Say(calls=[("board_post", {"kind": "fact", "text": f"from {n}"}), ("message", {"to": "peer-1", "text": "hi"})]),
        call("board_read"),
        call("submit", summary=f"bug {random.randrange(4)} is in the parser"),
        "done",
    ]
    return turns[seen.turn]


async def lead(seen):
    await asyncio.sleep(random.random() / 30)
    if "delegate" not in seen.tools:
        return call("note", key="k", text="x") if seen.turn < 2 else str(random.random())
    wave = [("delegate", {"objective": name, "output_format": "text", "boundaries": "none"}) for name in "abc"]
    return in_order(Say(calls=wave), "1")(seen)


async def guess(seen):
    await asyncio.sleep(random.random() / 30)
    return call("note", key="k", text="x") if seen.turn < 2 else str(random.randrange(3))


FIRST_TO_ANSWER = """
    async def run(team):
        tasks = [team.spawn(team.agent(name).ask(name)) for name in "abc"]
        winner = await team.first(tasks)
        for task in tasks:
            if task is not winner:
                task.cancel()
        return f"{'abc'[tasks.index(winner)]} {await winner}"
"""


@pytest.mark.parametrize(
    ("fleet", "script"),
    [({"kind": "forum", "n": 5}, forum), ("lead", lead), ({"kind": "parallel", "n": 3}, guess)],
    ids=["forum", "lead", "parallel"],
)
def test_a_fleet_follows_its_baselines_order_and_so_pays_nothing(shared, server, fleet, script):
    bench = shared(script, items=sums(3), fleet=fleet, tools=["note"], **HARMLESS).run()
    arm = arm_of(bench)
    assert (arm.sharing.paid_calls, arm.sharing.places, server.count) == (0, [], arm.calls)
    assert [trial["output"] for trial in bench.trials("x")] == [trial["output"] for trial in bench.trials("control")]
    assert replays(bench)


def test_the_baselines_agent_wins_a_race_again_and_no_loser_pays(shared):
    """A cancellation is no step, so a loser may be stopped one call sooner than in the baseline."""
    bench = shared(guess, items=sums(3), fleet="f.py:run", tools=["note"], **HARMLESS)
    bench.write("f.py", FIRST_TO_ANSWER).run()
    assert arm_of(bench).sharing.paid_calls == 0
    assert [trial["output"] for trial in bench.trials("x")] == [trial["output"] for trial in bench.trials("control")]
    assert replays(bench)


@pytest.mark.parametrize("name", ["SWARM", "WORLD", "HARNESS", "FUNNEL_FLEET"])
def test_a_fleet_with_state_outside_its_conversations_shares_all_its_calls(shared, server, name):
    case = getattr(cases, name)
    for program in case.needs:
        need(program)
    bench = shared(case.answer, arms={"x": {"limits": {"trial_seconds": 999}}})  # A swarm is told its limit on turns.
    for file, text in case.files.items():
        bench.write(file, text.replace(cases.BASE_URL, bench.settings["model"]["base_url"]))
    settings = json.loads((bench.path / "study.yaml").read_text())
    arm = arm_of(bench.set(**settings | {"vary": ["limits.trial_seconds"]}).run())
    assert (arm.sharing.paid_calls, arm.sharing.diverged, arm.vs_control.diff) == (0, 0, 0)
    assert server.count == arm.calls > 0
    assert replays(bench)


def test_an_agent_behind_the_gateway_shares_and_its_spans_bill_no_tokens_twice(shared, server, monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(runner, "tracing", lambda: nullcontext(Spans(provider.get_tracer("test"))))
    bench = shared(never_the_same(), items=sums(1), fleet="own.py:fleet", **HARMLESS)
    arm = arm_of(bench.write("own.py", OWN_AGENT).write("results", "same").run(otel=True))
    assert (server.count, arm.sharing.shared_calls, codes(arm)) == (3, 3, ["not_exercised"])
    spans = [span.attributes for span in exporter.get_finished_spans()]
    tokens = sum(span.get(f"gen_ai.usage.{kind}_tokens", 0) for span in spans for kind in ("input", "output"))
    assert tokens == Study(bench.path).status().spent["tokens"]
    assert sum("fleetable.shared" in span for span in spans) == 3


def test_once_an_agent_pays_the_others_replies_take_their_recorded_time(shared, server):
    async def script(seen):
        await asyncio.sleep(1 if seen.task == "slow" else 0)
        return seen.task

    code = """
    async def run(team, word="quick"):
        tasks = [team.spawn(team.agent(name).ask(text)) for name, text in (("a", "slow"), ("b", word))]
        winner = await team.first(tasks)
        await tasks[0]
        return await winner
    """
    arms = {"x": {"fleet": {"kind": "f.py:run", "word": "fast"}}}
    bench = shared(script, items=sums(1), fleet="f.py:run", vary=["fleet"], arms=arms).write("f.py", code).run()
    (trial,) = bench.trials("x")
    assert (trial["output"], server.count, trial["seconds"] >= 1) == ("fast", 3, True)


def test_agents_do_not_wait_for_ever_for_one_that_the_arm_lacks(shared, server, monkeypatch):
    monkeypatch.setattr(order, "PATIENCE_SECONDS", 0.05)
    arms = {"x": {"fleet": {"kind": "parallel", "n": 2}}}
    bench = shared(guess, fleet={"kind": "parallel", "n": 3}, tools=["note"], vary=["fleet"], arms=arms).run()
    arm = arm_of(bench)
    assert (arm.calls, arm.sharing.paid_calls, arm.sharing.diverged) == (4 * 2 * 3, 0, 4)


@pytest.mark.parametrize(("temperature", "paid"), [(0, 0), (1, 1)])
def test_an_outside_agent_shares_unless_it_sends_other_options(shared, server, temperature, paid):
    need("bwrap")
    need("curl")
    body = '{"messages": [{"role": "user", "content": "1+1"}], "temperature": %d}'
    post = "curl -s $OPENAI_BASE_URL/chat/completions -H \"Authorization: Bearer $OPENAI_API_KEY\" -d '%s'"
    fleets = [
        {"kind": "command", "command": f"{post % (body % value)} #{n}"} for n, value in enumerate((0, temperature))
    ]
    bench = shared(items=sums(1), fleet=fleets[0], vary=["fleet"], arms={"x": {"fleet": fleets[1]}}).run()
    assert (arm_of(bench).calls, arm_of(bench).sharing.paid_calls, server.count) == (1, paid, 1 + paid)


def test_a_kill_in_the_middle_of_a_shared_fleet_costs_no_call(shared, server):
    code = """
    import fleetable, os, pathlib

    @fleetable.tool(read_only=True)
    async def note_it(text: str) -> str:
        mark = pathlib.Path(__file__).with_name("kill")
        if text == "last" and mark.exists():
            mark.unlink()
            os.kill(os.getpid(), 9)
        return "ok"
    """

    async def script(seen):
        if seen.turn == 3 and "peer-2" in seen.system[:40]:
            return call("note_it", text="last")
        return await forum(seen)

    bench = shared(script, items=sums(1), fleet={"kind": "forum", "n": 4}, tools=["t.py:note_it"], **HARMLESS)
    bench.write("t.py", code).run("control").write("kill", "")
    calls, process = server.count, bench.start()
    assert (process.communicate()[1], process.returncode)[1] == -9
    arm = arm_of(bench.run())
    assert (server.count, arm.sharing.shared_calls, arm.sharing.diverged) == (calls, calls, 0)
    assert replays(bench)
