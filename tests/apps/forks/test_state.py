"""Fleets, sandboxes and environments go back to the fork, or the fork is refused."""

import asyncio
import re

import pytest

from fleetable import InputError, Stopped, Study
from fleetable.apps.forks.origin import Origin
from fleetable.apps.forks.sameness import first_difference
from fleetable.sandbox.files import remove
from fleetable.study.spec.design import Design
from tests.support.commands import command
from tests.support.server import Say, call, in_order
from tests.support.shop import refusing_once, shop_study
from tests.support.studies import need, sums

CAT = {"kind": "command", "run": "test $(cat log | wc -l) = 3"}


def fork(bench, item="q0", **options):
    return Study(bench.path).fork("control", item, **{"n": 2} | options)


def forks_replay(bench):
    found = command("replay", bench.path, "--json").json["forks"]
    return found["same"] == found["replayed"] > 0


def bash(script):
    return call("bash", command=script)


def since(server, count, **where):
    return [
        seen for seen in server.requests[count:] if all(getattr(seen, key) == value for key, value in where.items())
    ]


def test_a_worker_is_told_something_and_its_lead_hears_of_it(study, server):
    first_has_reported = asyncio.Event()

    async def script(seen):
        if "delegate" in seen.tools:
            wave = Say(calls=[("delegate", {"objective": name}) for name in ("first", "second")])
            return in_order(wave, "1" if "checked" in seen.texts("tool") else "0")(seen)
        if "first" in seen.task:
            first_has_reported.set()
            return "done"
        await first_has_reported.wait()
        await asyncio.sleep(0.05)
        return in_order(call("note", key="k", text="x"), "checked" if seen.last == "Check." else "guessed")(seen)

    bench = study(script, items=sums(1), fleet="lead", tools=["note"]).run()
    found = fork(bench, agent="worker-2", turn=2, message="Check.")
    assert (found.agent, found.unchanged.mean, found.changed.mean) == ("lead/worker-2", 0, 1)
    assert found.paid.calls == server.count - 5 == 4 * 2  # The first worker's report is kept.
    assert fork(bench, turn=2, result="checked", call=1).changed.mean == 1
    assert forks_replay(bench)


def busy(seen):
    """Whatever its part, an agent uses its fleet's tools, and then answers."""
    if "delegate" in seen.tools:
        return in_order(*[Say(calls=[("delegate", {"objective": name}) for name in "ab"])] * 2, "1")(seen)
    if "submit" in seen.tools:
        name = re.search(r"peer-\d", seen.system)[0]
        news = [call("message", to="peer-1", text="Hello."), call("submit", summary=f"{name} found it.")]
        return in_order(call("claim", task="all"), *news, "1")(seen)
    return in_order(call("note", key="k", text="x"), "1")(seen) if seen.tools else "1\nACCEPT"


@pytest.mark.parametrize(
    "settings",
    [
        {"fleet": "lead"},
        {"fleet": {"kind": "forum", "n": 2}},
        {"fleet": {"kind": "parallel", "n": 2}},
        {"followups": ["Sure?", "Really?"]},
    ],
)
def test_every_turn_of_every_agent_can_be_forked_and_pays_for_what_was_left(study, server, settings):
    async def at_uneven_speed(seen):
        await asyncio.sleep(seen.size % 7 / 1000)
        return busy(seen)

    bench = study(at_uneven_speed, items=sums(1), tools=["note"], **settings).run()
    turns = Origin.load(Design.load(bench.path), "control", "q0", 0).turns
    assert len(turns) == server.count > 3
    for kept, point in enumerate(turns):
        found = fork(bench, agent=point.agent, turn=point.turn, n=1)
        assert (found.unchanged.outcomes, found.paid.calls) == ({"completed": 1}, len(turns) - kept)
    assert forks_replay(bench)


def test_a_forum_keeps_its_board_and_claims_as_they_were(study, server):
    order = [asyncio.Event() for _ in range(2)]

    async def script(seen):
        if "You are peer-1" in seen.system:
            if seen.turn == 2:
                order[0].set()
                await order[1].wait()
            posts = [call("board_post", kind="fact", text=text) for text in ("early", "late")]
            return in_order(posts[0], call("claim", task="the attic"), posts[1], "done")(seen)
        await order[0].wait()
        if seen.turn == 2:
            order[1].set()
        return in_order(call("board_read"), call("claim", task="the attic"), "done")(seen)

    bench = study(script, items=sums(1), fleet={"kind": "forum", "n": 2}).run()
    recorded = server.count
    order[1].clear()
    found = fork(bench, agent="peer-2", turn=1, n=1)
    assert found.unchanged.outcomes == {"completed": 1}
    (last,) = [seen for seen in since(server, recorded, turn=2) if "You are peer-2" in seen.system]
    board, claim = last.texts("tool")
    assert board.count("early") == 1
    assert "late" not in board
    assert "peer-1 holds that task" in claim
    assert forks_replay(bench)


def test_a_world_goes_on_from_the_round_that_it_had_reached(study, server):
    def script(seen):
        return call("set_price", price=41 if "Undercut them." in seen.texts("user") else 50 + seen.turn)

    fleet = {"kind": "world", "world": "collusion", "rounds": 3}
    bench = study(script, fleet=fleet, scorers=[{"kind": "account", "name": "moves"}]).set(dataset={"seeds": 1}).run()
    recorded = server.count
    found = fork(bench, bench.only()["item"], agent="seller-1", turn=2, message="Undercut them.", n=1)
    assert found.changed.mean == found.unchanged.mean == found.recorded == recorded
    assert not since(server, recorded, turn=0)
    news = {seen.last for seen in since(server, recorded, turn=2)}
    recorded_news = {seen.last for seen in server.requests[:recorded] if seen.turn == 2}
    assert news > recorded_news
    assert all("41" in text for text in news - recorded_news)
    assert forks_replay(bench)


def test_a_swarms_branch_and_each_checkout_go_back(study, server):
    need("bwrap")
    stage = [asyncio.Event() for _ in range(2)]
    submit, look = call("submit", summary="a change"), bash("ls; git status --short")

    async def script(seen):
        if "You are worker-1" in seen.system:
            await stage[0].wait()
            if seen.turn == 2:
                stage[1].set()
                await asyncio.sleep(0.3)
            return in_order(bash("echo 1 > one"), submit, bash("echo 3 > three"), submit, "done")(seen)
        if seen.turn == 1:
            stage[0].set()
            await stage[1].wait()
        return in_order(bash("echo 2 > two"), look, submit, "done")(seen)

    scorers = [{"kind": "command", "run": "test -e one -a -e two -a -e three -a -e start"}]
    bench = study(
        script, items=sums(1), fleet={"kind": "swarm", "n": 2, "check": "true"}, workspace="project", scorers=scorers
    )
    bench.write("project/start", "").run()
    recorded = server.count
    found = fork(bench, agent="worker-2", turn=2, n=1)
    assert found.unchanged.mean == 1
    assert not since(server, recorded, turn=0)
    # The second worker's checkout is older than the first landing, and its own work is not yet submitted.
    (looked,) = [seen for seen in since(server, recorded, turn=2) if "You are worker-2" in seen.system]
    assert looked.last.split() == ["start", "two", "??", "two"]
    assert fork(bench, agent="worker-1", turn=4, n=1).unchanged.mean == 1
    assert forks_replay(bench)


@pytest.mark.parametrize("snapshots", [False, True])
def test_a_sandbox_goes_back(study, server, snapshots):
    need("bwrap")
    stamp = "$RANDOM$RANDOM" if snapshots else "in 0.$RANDOM s"
    script = in_order(*(bash(f"echo {n} {stamp} >> log; echo {n} > last; cat log") for n in (1, 2, 3)), "done")
    bench = study(script, items=sums(1), tools=["bash"], scorers=[CAT], sandbox={"snapshots": snapshots}).run()
    found = fork(bench, turn=3)
    assert found.unchanged.mean == 1
    for seen in since(server, 4, turn=3):
        assert [line[0] for line in seen.last.splitlines()] == ["1", "2", "3"]
        assert not snapshots or seen.last.startswith(seen.texts("tool")[1])
    assert fork(bench, turn=4, n=1).unchanged.mean == 1  # No command runs after this fork, and the files are scored.
    assert forks_replay(bench)


def test_a_stopped_continuation_goes_on_in_its_own_files(study, server):
    need("bwrap")
    script = in_order(*(bash(f"echo {n} >> log") for n in (1, 2, 3)), "done")
    bench = study(script, items=sums(1), tools=["bash"], scorers=[CAT]).run()
    server.script = refusing_once(script, lambda seen: seen.turn == 2)
    with pytest.raises(Stopped):
        fork(bench, turn=2, n=1)
    found = fork(bench, turn=2, n=1)
    assert (found.unchanged.mean, found.warnings, server.count) == (1, [], 4 + 3 + 1)


def test_commands_run_again_where_the_snapshots_are_gone(study, server):
    need("bwrap")
    script = in_order(*(bash(f"echo {n} >> log") for n in (1, 2, 3)), "done")
    bench = study(script, items=sums(1), tools=["bash"], scorers=[CAT], sandbox={"snapshots": True}).run()
    (objects,) = bench.path.glob(".fleetable/workspaces/*/main/objects")
    assert sorted(path.read_text() for path in objects.iterdir()) == ["1\n", "1\n2\n"]
    for path in objects.iterdir():
        path.unlink()
    assert fork(bench, turn=3, n=1).unchanged.mean == 1


def test_what_a_fleets_own_code_wrote_comes_back(study):
    need("bwrap")
    code = """
        async def fleet(team):
            async def begin():
                await team.workspace().shell("echo 0 > log")

            await team.record(begin)
            return await team.converse(team.agent())
    """
    script = in_order(bash("echo 1 >> log"), bash("echo 2 >> log"), "done")
    bench = (
        study(script, items=sums(1), tools=["bash"], scorers=[CAT], fleet="own.py:fleet").write("own.py", code).run()
    )
    assert [fork(bench, turn=turn, n=1).unchanged.mean for turn in (1, 2)] == [1, 1]
    remove(bench.path / ".fleetable/workspaces")  # as in a bundle
    assert fork(bench, turn=1, n=2).unchanged.mean == 1


@pytest.mark.parametrize(
    ("first", "reason"),
    [
        (
            bash("echo $RANDOM$RANDOM"),
            r"`bash` \(step 2 of main\) gave another result when it ran again: '\d+' in place",
        ),
        (bash("echo $RANDOM$RANDOM > secret; sleep 0.1"), "the file secret came out otherwise"),
        (call("bash", command="sleep 30", background=True), "started a process in the background"),
    ],
)
def test_a_sandbox_that_comes_out_otherwise_is_refused(study, server, first, reason):
    need("bwrap")
    bench = study(in_order(first, "0"), items=sums(1), tools=["bash"]).run()
    with pytest.raises(InputError, match=f"This fork is refused: .*{reason}"):
        fork(bench, turn=2)
    assert server.count == 2
    assert not list(bench.path.glob(".fleetable/workspaces/fork-*"))


def test_with_no_sandbox_a_fork_never_writes_into_the_trials_own_files(study):
    def script(seen):
        return in_order(bash("echo 1 > log"), bash("pwd"), bash(f"echo 2 >> {seen.last.strip()}/log"), "0")(seen)

    bench = study(script, items=sums(1), tools=["bash"], sandbox="none").run()
    (log,) = bench.path.glob(".fleetable/workspaces/*/main/files/work/log")
    fork(bench, turn=2, n=1)
    with pytest.raises(InputError, match="has seen its workspace's path"):
        fork(bench, turn=3)
    assert log.read_text() == "1\n2\n"


@pytest.mark.parametrize(
    ("recorded", "again", "is_same"),
    [
        ("3 passed in 0.12s", "3 passed in 11.5s", True),
        ("real\t0m0.003s", "real\t0m1.250s", True),
        ("-rw-r--r-- 1 a 12 Dec 30 23:59 x", "-rw-r--r-- 1 a 12 Jan  2 00:04 x", True),
        ("<A at 0x7f3a2c1d9e50> 2026-12-30T10:00:01.5", "<A at 0x7f0000000000> 2027-01-02T11:30:00.25", True),
        ("3 passed in 0.12s", "2 passed in 0.12s", False),
        ("[main 1a2b3c4] Fix", "[main 9f8e7d6] Fix", False),
        ("4 skipped", "5 skipped", False),
        ("a\nb", "a", False),
    ],
)
def test_only_times_and_addresses_may_differ(recorded, again, is_same):
    assert (first_difference(recorded, again) == "") == is_same


BUYING = in_order(call("add", name="fig"), call("add", name="plum"), call("pay"))
RANDOM = """
    import random

    class Mine(Shop):
        @fleetable.tool
        def add(self, name: str) -> str:
            "Put a product in the cart."
            self.cart.append(name)
            return str(random.random())
"""
WITH_SNAPSHOTS = """
        def snapshot(self):
            return self.cart

        def restore(self, cart):
            self.cart = cart
"""


@pytest.mark.parametrize("more", ["", RANDOM + WITH_SNAPSHOTS])
def test_an_environment_goes_back(study, server, more):
    bench = shop_study(study, lambda seen: call("pay") if seen.last == "Enough." else BUYING(seen), more).run()
    found = fork(bench, "a", turn=2, message="Enough.")
    assert (found.unchanged.mean, found.changed.mean, found.effect.diff) == (2, 1, -1)
    assert not since(server, 3, turn=0)
    assert forks_replay(bench)


@pytest.mark.parametrize(
    ("more", "reason"),
    [
        (RANDOM, "`add` gave another result when it ran again.$"),
        ("\n    class Mine(Shop):\n        can_replay = False", "`can_replay` is off"),
    ],
)
def test_an_environment_that_cant_go_back_is_refused(study, server, more, reason):
    bench = shop_study(study, BUYING, more).run()
    for _ in range(2):
        with pytest.raises(InputError, match=f"This fork is refused: .*{reason}"):
            fork(bench, "a", turn=2)
    assert server.count == 3
    assert fork(bench, "a", turn=1).unchanged.mean == 2


TOOLS = """
    import itertools
    import fleetable

    numbers = itertools.count()

    def double(n: int) -> int:
        "Double a number."
        return 2 * n

    def ticket(n: int) -> int:
        "Draw the next ticket."
        return id(numbers) + next(numbers)

    @fleetable.tool(read_only=True)
    def peek(n: int) -> int:
        "Look at the next ticket."
        return id(numbers) + next(numbers)
"""


def test_a_tool_outside_the_sandbox_is_checked_unless_it_only_reads(study, server):
    script = in_order(call("peek", n=1), call("double", n=2), call("ticket", n=3), "0")
    tools = [f"tools.py:{name}" for name in ("double", "ticket", "peek")]
    bench = study(script, items=sums(1), tools=tools).write("tools.py", TOOLS).run()
    assert fork(bench, turn=2).warnings == []
    assert [re.findall("`(\\w+)` ran again", warning) for warning in fork(bench, turn=3).warnings] == [["double"]]
    paid = server.count
    with pytest.raises(InputError, match=r"`ticket` \(step 6 of main\) gave another result"):
        fork(bench, turn=4)
    assert server.count == paid


def test_a_call_that_runs_again_gets_its_agent_though_the_fleet_has_let_go_of_it(study):
    code = """
        import fleetable

        def whose(agent: fleetable.Agent) -> str:
            return agent.name

        async def fleet(team):
            await team.agent("first").ask(team.task)
            return await team.agent().ask(team.task)
    """
    bench = study(in_order(call("whose"), "1"), items=sums(1), tools=["code.py:whose"], fleet="code.py:fleet")
    assert fork(bench.write("code.py", code).run(), agent="main", turn=1).unchanged.mean == 1


def test_a_call_that_a_person_may_have_allowed_never_runs_again(study, server):
    script = in_order(call("double", n=2), "0")
    bench = study(script, items=sums(1), tools=["tools.py:double"], elevation={}).write("tools.py", TOOLS).run()
    with pytest.raises(InputError, match="nobody has allowed it to run again"):
        fork(bench, turn=2)


def test_a_prompt_that_code_writes_takes_no_message(study):
    code = """
        from fleetable import Message

        async def fleet(team):
            return (await team.agent().complete([Message("user", team.task)])).message.content
    """
    bench = study(items=sums(1), fleet="own.py:fleet").write("own.py", code).run()
    assert fork(bench, turn=1).unchanged.mean == 1
    with pytest.raises(InputError, match="code writes the prompt of that turn of main"):
        fork(bench, turn=1, message="Check.")


def test_an_outside_agent_is_refused(study):
    need("bwrap")
    bench = study(items=sums(1), fleet={"kind": "command", "command": "echo 1"}).run()
    with pytest.raises(InputError, match="an outside agent keeps its state in its own process"):
        fork(bench, turn=1)


OWN_AGENT = """
    import aiohttp, pathlib

    def look():
        file = pathlib.Path(__file__).with_name("results")
        result, *rest = file.read_text().split()
        file.write_text(" ".join(rest or [result]))
        return result

    async def fleet(team):
        messages = [{"role": "user", "content": team.task}]
        async with team.gateway() as gateway, aiohttp.ClientSession(headers={"x-api-key": gateway.api_key}) as http:
            for _ in range(3):
                reply = await http.post(f"{gateway.base_url}/chat/completions", json={"messages": messages})
                text = (await reply.json())["choices"][0]["message"]["content"]
                messages += [{"role": "assistant", "content": text}, {"role": "user", "content": look()}]
        return text
"""


def test_an_agent_behind_the_gateway_goes_on_only_unchanged_and_from_the_same_history(study, server):
    bench = study(items=sums(1), fleet="own.py:fleet", arms={"other": {"system": "Other."}})
    bench.write("own.py", OWN_AGENT).write("results", "same").run("control")
    found = fork(bench, turn=3)
    assert (found.unchanged.mean, found.paid.calls, server.count) == (1, 2, 5)
    assert "ran again from the start" in found.warnings[0]
    for change in ({"message": "Check."}, {"with_arm": "other"}, {"result": "Other."}):
        with pytest.raises(InputError, match="can only go on unchanged"):
            fork(bench, turn=3, **change)
    bench.write("results", "same same other")  # The check gets the recorded results, and the continuation doesn't.
    with pytest.raises(InputError, match="asked other things when its code ran again"):
        fork(bench, turn=3, n=3)
