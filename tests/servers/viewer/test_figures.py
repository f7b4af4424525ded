"""The viewer's figures are the evidence's, and it leaves out no cost and no failure."""

import asyncio
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from fleetable import Stopped
from fleetable.apps.funnel.verification.verdicts import record_verdict, shortlist
from fleetable.models.batches import batcher, follower
from fleetable.report.comparison import comparison_of
from fleetable.report.study import write_report
from fleetable.study.analysis.evidence import Evidence
from fleetable.study.spec.design import Design
from tests.apps.grow.test_grow import Growing
from tests.servers.viewer import studies
from tests.servers.viewer.test_server import items, trial_of
from tests.support import funnels
from tests.support.commands import command
from tests.support.server import Say, call, error
from tests.support.studies import Bench, add, as_real_work, need, sql, sums
from tests.support.vendors.batches import BatchServer

TEN_CENTS = {"price": {"input": 0, "output": 100}, "max_tokens": 1000}
"""Each call reserves ten cents."""


def test_what_is_reserved_is_not_spent_and_a_trial_is_under_way_from_its_start(study, viewers):
    go_on = threading.Event()

    async def script(seen):
        while seen.task != "0+1" and not go_on.is_set():
            await asyncio.sleep(0.02)
        return Say(add(seen), prompt=10, output=10)

    bench = study(script, model=TEN_CENTS, limits={"usd": 5})
    viewer = viewers(bench.path)
    with ThreadPoolExecutor() as pool:
        run = pool.submit(bench.run)
        try:
            viewer.until("/", "1 of 4 · 3 under way Money $0.0010 spent of $5.00 · $0.30 reserved")
            found = command("status", bench.path, "--json").json
            assert (found["spent"]["usd"], found["reserved"]["usd"]) == (0.001, pytest.approx(0.3))
            assert re.search(r"Spent: 20 tokens, cost \$0.0010.*\nReserved .* \$0.30", command("status", bench.path))
        finally:
            go_on.set()
        run.result()
    words = viewer.until("/", "4 of 4 Money $0.0040 spent of $5.00 Tokens").words
    assert "reserved" not in words
    assert "no arm's cost" not in words


def test_after_a_kill_trials_are_suspended_and_what_was_in_flight_is_explained(study, server, viewers):
    async def hang(seen):
        if server.count == 4:
            process.kill()
        await asyncio.sleep(60)

    bench = study(hang, model=TEN_CENTS, limits={"usd": 1})
    process = bench.start()
    process.communicate()
    viewer = viewers(bench.path)
    words = viewer.ask("/").words
    assert "0 of 4 · 4 suspended Money $0.40 spent of $1.00 Tokens" in words
    assert "$0.40 of the money spent is in no arm's cost" in words
    assert "$0.40 of what was spent was in flight when a run died" in words
    assert "suspended" in viewer.ask("/item?id=q0").words
    assert "in flight when a run died" in command("status", bench.path)


def test_a_run_that_its_cap_stopped_says_so_until_it_goes_on(study, viewers):
    bench = study(lambda seen: Say(add(seen), prompt=10, output=1000), model=TEN_CENTS, limits={"usd": 0.25})
    with pytest.raises(Stopped):
        bench.run()
    assert "The last run stopped early. The budget is spent" in viewers(bench.path).ask("/").words
    assert "The budget is spent" in command("status", bench.path, "--json").json["stopped"]
    assert command("status", bench.set(limits={"usd": 1}).run().path, "--json").json["stopped"] is None


def test_a_judge_s_server_that_fails_is_a_failure_with_its_cause_and_a_link(study, servers, viewers):
    judge = servers(lambda seen: error(400, "the judge fell over") if "2+1" in seen.task else "VERDICT: PASS")
    viewer = viewers(
        study(scorers=["numeric", {"kind": "judge", "rubric": "Right?", "model": judge.model()}]).run().path
    )
    page = viewer.ask("/")
    assert re.search("1 no score the scorer's: missing from judge .*the judge fell over", page.words)
    assert items(viewer, page.link("1 no score").partition("?")[2]) == ["q2"]
    assert "the judge fell over" in viewer.ask(viewer.ask("/item?id=q2").link("a scorer's calls")).words


@pytest.mark.parametrize(
    ("prepare", "failure"), [(lambda bench: bench, "1 rejected"), (as_real_work, "1 lost an agent")]
)
def test_so_is_a_worker_s_and_a_delegation_leads_to_its_worker(study, viewers, prepare, failure):
    bench = prepare(study(studies.lead, items=[sums(1)[0] | {"id": "task"}], fleet="lead")).run()
    viewer, trial = viewers(bench.path), f"/trial/{trial_of(bench, item='task')}"
    assert re.search(f"{failure} the stack's: .*too busy", viewer.ask("/").words)
    assert "too busy" in viewer.ask(viewer.ask(trial).link("lead/worker-")).words
    if prepare is as_real_work:
        turns = viewer.ask(trial).text.split('<div class="turn tool')[1:]
        workers = [viewer.ask(re.search(r'href="([^"]*worker-\d)"', turn)[1]).words for turn in turns]
        assert [re.search(r"Objective: part (\d)", words)[1] for words in workers] == ["0", "1", "2"]


def test_a_lost_trial_s_link_opens_its_epoch_and_its_last_words_are_no_answer(study, server, viewers):
    def script(seen):
        if seen.turn:
            return error(400, "it fell over")
        return Say("My first guess is 999", [("note", {"key": "k", "text": "x"})]) if server.count == 2 else "1"

    bench = study(script, items=sums(1), epochs=3, tools=["note"], limits={"concurrency": 1}).run()
    viewer = viewers(bench.path)
    listed = viewer.ask(viewer.ask("/").link("1 rejected"))
    assert ("it fell over" in listed.words, "999" in listed.words) == (True, False)
    for page in (viewer.ask(listed.link("q0")), viewer.ask(viewer.ask("/items").link("rejected"))):
        assert "rejected: the stack's fault" in page.words
        assert ("last words My first guess" in page.words, 'class="answer"' in page.text) == (True, False)


def test_the_items_behind_a_verdict_are_those_that_count_and_its_threats_stand_beside_it(study, viewers):
    bench = study(lambda seen: "-1" if seen.system else add(seen), items=sums(12), arms={"x": {"system": "x"}}).run()
    sql(bench.path, f"DELETE FROM trials WHERE id = '{trial_of(bench, 'x', Design.load(bench.path).items[5].id)}'")
    viewer, contrast = viewers(bench.path), bench.compare()["arms"]["x"]["vs_control"]
    page = viewer.ask("/")
    assert (contrast["pairs"], len(items(viewer, page.link("5 items worse").partition("?")[2]))) == (5, 5)
    assert viewer.ask("/items").words.count("doesn't count yet") == 6
    assert re.findall(r">threat: (\w+)<", page.text) == [threat["code"] for threat in contrast["threats"]] != []


def test_a_tool_s_step_names_its_call_and_a_trial_shows_its_environment_s_state(study, viewers):
    shop = '''
        import fleetable

        class Shop(fleetable.Environment):
            def start(self, item): self.cart = []
            def state(self): return {"cart": self.cart, "city": "Bern"}

            @fleetable.tool
            def add(self, name: str) -> str:
                """Put a product in the cart."""
                self.cart.append(name)
                return "Added."
    '''
    both = Say(calls=[("add", {"name": "pear"}), ("add", {"name": "plum"})])
    bench = study(lambda seen: "1" if seen.turn else both, items=sums(1), environment="shop.py:Shop")
    viewer = viewers(bench.write("shop.py", shop).run().path)
    assert 'final state cart ["pear","plum"] city Bern' in viewer.ask("/item?id=q0").words
    assert "The call add name plum What it gave" in viewer.ask(f"/trial/{trial_of(bench)}/step?step=3").words
    assert items(viewer, "q=bern") == ["q0"]
    assert "Bern" in viewer.ask(viewer.ask("/items?q=bern").link("final state")).words


def test_shared_steps_show_where_a_trial_diverged_and_cost_nothing_twice(study, viewers):
    def script(seen):
        return add(seen) if seen.turn or seen.task != "1+1" else call("lookup", key="k")

    settings = {"vary": ["limits.tool_output"], "pairing": "shared", "tools": ["t.py:lookup"], "model": studies.PRICE}
    bench = study(script, arms={"short": {"limits.tool_output": 500}}, **settings).write("t.py", studies.TOOLS)
    viewer = viewers(bench.run().path)
    words = viewer.ask("/").words
    assert ("4 of its calls were shared" in words, "no arm's cost" in words, "add up to" in words) == (
        True,
        False,
        False,
    )
    assert items(viewer, "flag=diverged") == ["q1"]
    pair = viewer.ask("/item?id=q1")
    assert ("in a request, at turn 2 of main" in pair.words, pair.text.count(">shared</span>")) == (True, 1)


def test_a_race_names_its_winner(study, viewers):
    bench = study(lambda seen: add(seen) if seen.system else "-1", items=sums(40), arms={"x": {"system": "x"}})
    words = viewers(bench.run(race=True).path).ask("/").words
    assert bench.compare()["race"]["summary"] in words
    assert re.search(r"control left the race after \d+ items .* x better won the race", words)


def test_a_funnel_shows_every_cost_and_what_is_not_counted_and_lists_what_it_dropped(tmp_path, servers, viewers):
    model = servers(funnels.agents).model(price=funnels.PRICE)
    funnel = funnels.Funnel(tmp_path / "primes", model, [funnels.ODD, funnels.TRIAGE, funnels.TOP], verify={"audit": 2})
    funnel.run()
    viewer, sent = viewers(funnel.path), [entry["candidate"] for entry in shortlist(funnel.path)]
    left = re.findall(r"candidate=(c\d+)", viewer.ask("/candidates").text)
    assert sorted([*left, *sent]) == sorted(f"c{n}" for n in range(20))  # No audited reject is given away.
    for candidate in sent:
        record_verdict(funnel.path, candidate, True, 100, by="the lab")
    assert f"$400.00 on verifying the shortlist ${100 * (len(sent) - 4)}.00 on auditing" in viewer.ask("/funnel").words
    assert "10 candidates left" in viewer.ask(viewer.ask("/funnel").link("10 dropped")).words
    assert re.findall(r"candidate=(c\d+)", viewer.ask("/candidates?q=C12").text) == ["c12"]

    funnels.Funnel(funnel.path, model, [funnels.ODD, funnels.TRIAGE, funnels.TOP | {"top": 3}]).run()
    words, gone = viewer.ask("/funnel").words, len(sent) - 3
    assert f"Not counted: {gone} verdicts on candidates that an edit took off the shortlist" in words
    assert f"at a cost of ${100 * gone}.00" in words
    assert words.partition("Verdicts that are not counted")[2].count("the lab $100.00") == gone


def test_an_edit_that_is_broken_python_shows_its_code_and_the_reason(study, servers, viewers):
    need("bwrap")
    growing = Growing(study, servers)
    growing.grow("def solve(env, task:\n    return 'half done'")
    viewer = viewers(growing.bench.path)
    assert "Rejected: it is broken Python" in viewer.ask("/harness").words
    assert "could not be applied def solve(env, task: return 'half done'" in viewer.ask("/harness?version=1").words


def test_figures_are_worded_for_what_happened(study):
    def script(seen):
        if "delegate" not in seen.tools:
            return Say(add(seen), prompt=10)
        return Say(add(seen), prompt=5000) if seen.task == "0+1" else error(400, f"no {seen.task}")

    bench = study(
        script, vary=["fleet"], arms={"led": {"fleet": "lead"}, "unrun": {"fleet": "parallel"}}, tools=["note"]
    )
    evidence = Evidence(Design.load(bench.run("led").path))
    page = write_report(evidence, comparison_of(evidence)).read_text()
    for words in (
        "330 times the tokens",
        "were lost, for example rejected",
        "no call was made",
        "Nothing could be compared",
    ):
        assert words in page


def test_a_batch_that_outlives_its_run_is_listed_and_stays_reserved(tmp_path, viewers, monkeypatch):
    monkeypatch.setattr(follower, "FIRST_POLL_SECONDS", 0.01)
    monkeypatch.setattr(batcher, "QUIET_SECONDS", 0.2)
    with closing(BatchServer(add)) as server:
        server.on_poll = lambda batch: error(404)
        bench = Bench(tmp_path, server.model(batch=True, **TEN_CENTS), limits={"usd": 1})
        with pytest.raises(Stopped):
            bench.run()
    words = viewers(bench.path).ask("/").words
    assert "4 suspended Money $0.00 spent of $1.00 · $0.20 reserved" in words
    assert re.search(r"Waiting in batches .* \$0\.\d+ fleetable run collects them", words)
