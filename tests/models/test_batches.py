"""`model.batch`, against servers that hold each vendor's batch endpoint to its SDK."""

import asyncio
import signal
import threading
from collections import Counter

import aiohttp
import pytest

from fleetable import InputError, Stopped
from fleetable.agent.settings import Limits
from fleetable.gateway.serve import serve
from fleetable.models.batches import batcher, follower
from fleetable.models.batches.anthropic import AnthropicBatches
from fleetable.models.settings import ModelSettings
from fleetable.study.run import batched
from tests.support.commands import command
from tests.support.server import Say, call, error
from tests.support.slack import until
from tests.support.studies import add, replays, sql, sums
from tests.support.vendors.batches import CANCELLED, EXPIRED, NO_RESULT, Batch, BatchServer

VENDORS = ["messages", "responses", "gemini"]
NAMES = {
    "messages": "anthropic/claude-sonnet-5-5",
    "responses": "openai-responses/gpt-6.1-sol",
    "gemini": "gemini/gemini-3.8-flash",
    "chat": "openai/scripted",
}
MODEL = {"batch": True, "max_tokens": 100, "price": {"input": 0, "output": 2000}}  # a full reply costs $0.10 in a batch
TOOLS = 'def look() -> str:\n    """Look around."""\n    return "Nothing."\n'


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(follower, "FIRST_POLL_SECONDS", 0.01)
    monkeypatch.setattr(batcher, "QUIET_SECONDS", 0.04)
    monkeypatch.setattr(batcher, "FIRST_BACKOFF", 0.01)
    server = BatchServer(add, strict=True)
    yield server
    server.close()
    assert not server.refusals


def status(bench):
    return command("status", bench.path, "--json").json


def all_right(bench):
    trials = bench.trials()
    assert [trial["scores"]["numeric"] for trial in trials] == [1] * len(trials)
    return len(trials)


def once(*responses):
    """A hook that gives these responses, and then lets the server be."""
    left = list(responses)
    return lambda batch: left.pop(0) if left else None


@pytest.mark.parametrize("protocol", [*VENDORS, "chat"])
def test_an_agent_with_tools_takes_one_batch_for_each_turn_at_half_price(study, server, protocol):
    bench = study(
        lambda seen: call("look") if seen.turn < 2 else add(seen),
        protocol=protocol,
        model=MODEL | {"stream": True, "name": NAMES[protocol]},
        items=sums(5),
        tools=["tools.py:look"],
        vary=["model.max_tokens"],
        arms={"roomy": {"model.max_tokens": 200}},
        limits={"concurrency": 2},
    )
    assert all_right(bench.write("tools.py", TOOLS).run()) == 10
    assert server.sizes == [10, 10, 10]
    assert [trial["usd"] for trial in bench.trials()] == [pytest.approx(3 * 5 * 0.001)] * 10
    assert (status(bench)["spent"]["usd"], status(bench)["batches"]) == (pytest.approx(0.15), [])
    assert not sql(bench.path, "SELECT key FROM marks WHERE kind IN ('batch reply', 'batch manifest')")
    assert replays(bench)


@pytest.mark.parametrize("protocol", VENDORS)
def test_only_the_calls_that_failed_or_expired_go_in_the_next_batch(study, server, protocol):
    first_time = {"1+1": EXPIRED, "2+1": error(500), "3+1": NO_RESULT}
    always = {"4+1": error(400, "this prompt is malformed"), "5+1": error(529)}

    def script(seen):
        reply = first_time.pop(seen.task, always.get(seen.task))
        return add(seen) if reply is None else reply

    bench = study(script, protocol=protocol, model=MODEL, items=sums(6), limits={"retries": 1}).run()
    assert [trial["outcome"] for trial in bench.trials()] == ["completed"] * 4 + ["rejected", "retries_exhausted"]
    assert server.sizes == [6, 4]
    always.clear()
    assert all_right(bench.run(retry=True)) == 6


@pytest.mark.parametrize("protocol", VENDORS)
def test_a_cancelled_batch_keeps_its_replies_and_stops_the_run(study, server, protocol):
    bench = study(lambda seen: CANCELLED if seen.task == "0+1" else add(seen), protocol=protocol, model=MODEL)
    with pytest.raises(Stopped, match="cancelled"):
        bench.run()
    server.script = add
    assert all_right(bench.run()) == 4
    assert server.sizes == [4, 1]


@pytest.mark.parametrize(
    ("protocol", "moment", "sent"),
    [
        ("messages", "after_create", signal.SIGKILL),
        ("responses", "on_poll", signal.SIGKILL),
        ("gemini", "on_poll", signal.SIGINT),
    ],
)
def test_a_killed_run_picks_its_batch_up_and_submits_nothing_twice(study, server, protocol, moment, sent):
    has_died = threading.Event()

    def kill(batch):
        setattr(server, moment, lambda batch: None)
        process.send_signal(sent)
        if moment == "after_create":  # The vendor has the batch, and its id never reaches the run.
            has_died.wait(60)

    bench = study(protocol=protocol, model=MODEL, limits={"usd": 0.45})
    server.is_held = True
    setattr(server, moment, kill)
    process = bench.start(preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    errors = process.communicate(timeout=120)[1]
    has_died.set()
    assert process.returncode == (-9 if sent == signal.SIGKILL else 130), errors
    (waiting,) = status(bench)["batches"]
    assert (waiting["calls"], waiting["reserved"]["usd"]) == (4, pytest.approx(0.4))
    assert (waiting["id"] is None) == (moment == "after_create")
    assert "Waiting in batches" in command("status", bench.path)
    server.is_held = False
    assert all_right(bench.run()) == 4
    assert server.sizes == [4]
    assert (status(bench)["spent"]["usd"], status(bench)["batches"]) == (pytest.approx(0.02), [])


@pytest.mark.parametrize("protocol", VENDORS)
def test_a_submission_that_got_no_answer_is_found_among_other_peoples_batches(study, server, protocol):
    def lose_the_answer(batch):
        for number in range(3):  # They look alike, and one was made at the very moment that the run began to submit.
            calls = {f"theirs-{id}": seen for id, seen in batch.calls.items()}
            label = batch.label | {"metadata": {}} if protocol == "responses" else "theirs"
            server.batches[f"x{number}"] = Batch(f"x{number}", calls, label, batch.created + number - 0.001)
        return error(502)

    server.after_create = lose_the_answer
    assert all_right(study(protocol=protocol, model=MODEL).run()) == 4
    assert list(server.batches) == ["b0", "x0", "x1", "x2"]


def test_passing_failures_of_submitting_and_polling_lose_nothing(study, server):
    server.before_create = once(error(429), error(500))
    server.on_poll = once(error(503), error(500))
    bench = study(protocol="messages", model=MODEL).run()
    assert (all_right(bench), server.sizes, status(bench)["spent"]["usd"]) == (4, [4], pytest.approx(0.02))


@pytest.mark.parametrize(
    ("refusal", "words"),
    [((404, "no such route"), "remove `model.batch`"), ((401, "bad key"), "refused the credentials")],
)
def test_a_refused_batch_stops_the_run_and_loses_no_trial(study, server, refusal, words):
    server.before_create = once(error(*refusal))
    bench = study(model=MODEL)
    with pytest.raises(Stopped, match=words):
        bench.run()
    assert (bench.trials(), status(bench)["spent"]["usd"]) == ([], 0)
    assert all_right(bench.run()) == 4


def test_a_wrong_model_stops_the_run_though_only_the_results_say_so(study):
    bench = study(lambda seen: error(404, "model: scripted"), protocol="messages", model=MODEL)
    with pytest.raises(Stopped, match="no such model"):
        bench.run()
    assert bench.trials() == []


def test_a_batch_that_is_gone_is_given_up_only_the_second_time(study, server):
    server.on_poll = once(error(404), error(404))
    bench = study(model=MODEL)
    with pytest.raises(Stopped, match="Use the key that submitted it"):
        bench.run()
    assert server.sizes == [4]
    assert (all_right(bench.run()), status(bench)["spent"]["usd"]) == (4, pytest.approx(0.42))


def test_a_batch_keeps_within_the_limits_on_calls_and_bytes(study, server, monkeypatch):
    monkeypatch.setattr(AnthropicBatches, "MAX_CALLS", 4)
    assert all_right(study(protocol="messages", model=MODEL, items=sums(10)).run()) == 10
    assert server.sizes == [4, 4, 2]
    monkeypatch.setattr(AnthropicBatches, "MAX_BYTES", 25_000)
    assert all_right(study(protocol="messages", model=MODEL, items=sums(5), system="x" * 10_000).run()) == 5
    assert server.sizes[3:] == [2, 2, 1]


def test_a_batch_that_the_accounts_queue_has_no_room_for_is_halved(study, server):
    def validate(batch):
        if len(batch.calls) > 2:
            batch.error = {"code": "token_limit_exceeded", "message": "Enqueued token limit reached."}

    server.after_create = validate
    assert all_right(study(model=MODEL, items=sums(8), limits={"retries": 0}).run()) == server.count == 8


def test_a_cap_holds_at_batch_prices(study, server):
    bench = study(lambda seen: Say(add(seen), output=50), model=MODEL, items=sums(30), limits={"usd": 1})
    for _ in range(2):
        with pytest.raises(Stopped, match="budget is spent"):
            bench.run()
        assert server.sizes == [10, 5, 2, 1, 1]  # Each reserves $0.10 a call, and costs half of that.
    assert (all_right(bench), status(bench)["spent"]["usd"]) == (19, pytest.approx(0.95))


def test_a_cap_with_no_max_tokens_sends_a_limit_and_loses_a_reply_that_reaches_it(study, server):
    def script(seen):
        return Say("1", stop="length", output=seen.body["max_tokens"])

    bench = study(script, model={"batch": True}, items=sums(1), limits={"tokens": 20_000}).run()
    assert (bench.only()["outcome"], server.requests[0].body["max_tokens"]) == ("bad_reply", 16_000)


@pytest.mark.parametrize("fleet", ["solo", {"kind": "parallel", "n": 3}])
def test_a_study_too_large_for_memory_still_takes_one_batch_for_each_turn(study, server, monkeypatch, fleet):
    monkeypatch.setattr(batched, "MAX_LIVE", 3)
    judge = {"kind": "judge", "rubric": "Is it right?", "model": server.model(**MODEL)}
    bench = study(
        lambda seen: "VERDICT: PASS" if "Is it right?" in seen.task else add(seen),
        model=MODEL,
        items=sums(12),
        fleet=fleet,
        followups=["Sure?"] if fleet == "solo" else [],
        scorers=["numeric", judge],
    )
    assert all_right(bench.run()) == 12
    assert server.sizes == ([12, 12, 12] if fleet == "solo" else [36, 12])
    assert Counter(trial["scores"]["judge"] for trial in bench.trials()) == {1: 12}


def test_a_trial_whose_tool_may_remember_something_is_never_put_down(study, server, monkeypatch):
    monkeypatch.setattr(batched, "MAX_LIVE", 3)
    bench = study(
        lambda seen: add(seen) if seen.turn else call("look"), model=MODEL, items=sums(6), tools=["tools.py:look"]
    )
    assert all_right(bench.write("tools.py", TOOLS).run()) == 6
    assert server.sizes == [6, 3, 3]
    assert b"memory_lost" not in b"".join(row[0] for row in sql(bench.path, "SELECT counts FROM trials"))


def test_turning_batches_on_keeps_the_trials_that_ran(study, server):
    bench = study(model=MODEL | {"batch": False}, items=sums(2)).run()
    bench.set(model=server.model(**MODEL)).items(sums(5)).freeze()
    assert (all_right(bench.run()), server.sizes) == (5, [3])
    assert sorted(trial["usd"] for trial in bench.trials()) == pytest.approx([0.005] * 3 + [0.01] * 2)


def test_a_vendor_with_no_batches_and_a_cluster_are_refused(study):
    with pytest.raises(InputError, match=r"study\.yaml:\d+: .*ollama/ has no batches"):
        study(model={"name": "ollama/small", "batch": True}).run()
    with pytest.raises(InputError, match="without --ray"):
        study(model=MODEL).run(ray="local")


async def test_the_gateway_refuses_to_keep_a_client_waiting_for_a_batch(tmp_path, server):
    urls = []
    serving = asyncio.create_task(
        serve(ModelSettings(**server.model(**MODEL)), Limits(), None, tmp_path, 0, "token", urls.append)
    )
    await until(lambda: urls)
    async with aiohttp.ClientSession(headers={"x-api-key": "token"}) as http:
        response = await http.post(
            f"{urls[0]}/v1/chat/completions", json={"messages": [{"role": "user", "content": "1+1"}]}
        )
        assert "can't wait for a batch" in await response.text()
    serving.cancel()
    await asyncio.wait([serving])
    assert (server.count, server.sizes) == (0, [])


def test_googles_own_client_reads_the_test_server_as_fleetable_does(server):
    """The other two SDKs have types for their batches, which the server uses."""
    from google import genai

    client = genai.Client(api_key="key", http_options={"base_url": server.url, "api_version": "v1beta"})
    server.strict = False  # This client adds the model's name to each call.
    asked = {"contents": [{"role": "user", "parts": [{"text": "1+1"}]}], "metadata": {"key": "a"}}
    name = client.batches.create(model="scripted", src=[asked], config={"display_name": "ours"}).name
    server.strict = True
    ended = client.batches.get(name=name)
    assert (ended.state, [batch.display_name for batch in client.batches.list()]) == ("JOB_STATE_SUCCEEDED", ["ours"])
    assert [(one.metadata, one.response.text) for one in ended.dest.inlined_responses] == [({"key": "a"}, "2")]


def test_a_race_with_shared_steps_submits_only_what_differs_and_stops_early(study, server):
    arms = {"x": {"followups": ["Sure?"]}}
    settings = {"pairing": "shared", "vary": ["followups"], "arms": arms, "model": MODEL}
    bench = study(lambda seen: add(seen) if seen.turn else "-1", items=sums(200), protocol="messages", **settings)
    found = bench.run(race=True).compare()
    arm = found.arms["x"]
    assert (found.best, arm.sharing.shared_calls, arm.sharing.paid_calls) == ("x", arm.trials, arm.trials)
    assert found.arms["control"].trials < 150
