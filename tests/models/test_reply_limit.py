"""With a cap and no `max_tokens`, the limit that was reserved is sent, and it never changes a score."""

import asyncio
from contextlib import suppress

import aiohttp
import pytest

from fleetable import Stopped
from fleetable.agent.settings import Limits
from fleetable.gateway.serve import serve
from fleetable.models.settings import ModelSettings
from tests.support.server import Say, error
from tests.support.slack import until
from tests.support.studies import add, replays, sums

PRICE = {"price": {"input": 3, "output": 15}}


def limit_of(seen):
    return seen.body.get("max_tokens") or seen.body.get("max_output_tokens")


class Thinker:
    """A model that needs this many tokens for an answer, and keeps the vendor's bill."""

    def __init__(self, tokens):
        self.tokens, self.usd, self.billed = tokens, 0, 0

    def __call__(self, seen):
        output = min(self.tokens, limit_of(seen) or self.tokens)
        self.usd += (10 * 3 + output * 15) / 1e6
        self.billed += 10 + output
        if output < self.tokens:
            return Say("Let me think", stop="length", prompt=10, output=output)
        return Say(add(seen), prompt=10, output=output)


@pytest.mark.parametrize("protocol", ["chat", "responses"])
def test_long_replies_never_pass_a_cap_on_money_and_none_that_it_cut_is_scored(study, protocol):
    model = Thinker(30_000)
    bench = study(model, protocol=protocol, items=sums(16), model=PRICE, limits={"usd": 1})
    with pytest.raises(Stopped, match="budget is spent"):
        bench.run()
    assert 0.9 < model.usd <= 1
    assert sorted((trial["outcome"], trial["scores"].get("numeric")) for trial in bench.trials()) == [
        ("bad_reply", None),
        ("completed", 1),
        ("completed", 1),
    ]
    control = bench.set(limits={"usd": 20}).run(retry=True).compare()["arms"]["control"]
    assert (control["scored"], control["mean"]) == (16, 1)


def test_a_cap_on_tokens_holds_too(study):
    model = Thinker(9000)
    with pytest.raises(Stopped, match=r"limits\.tokens"):
        study(model, items=sums(16), limits={"tokens": 50_000}).run()
    assert 45_000 < model.billed <= 50_000


def test_the_limit_is_no_part_of_the_request_and_is_sent_only_under_a_cap(study, server):
    bench = study(items=sums(1), followups=["Sure?"], model=PRICE, limits={"usd": 1}).run()
    assert [(limit_of(seen), seen.body.get("stream")) for seen in server.requests] == [(32_000, None)] * 2
    assert replays(bench.set(limits={}))
    study(items=sums(1)).run()
    assert limit_of(server.requests[-1]) is None


def test_a_reply_that_the_servers_own_limit_cut_is_scored_as_without_a_cap(study):
    bench = study(lambda seen: Say("1", stop="length", output=2048), items=sums(1), limits={"tokens": 100_000})
    assert bench.run().only()["outcome"] == "truncated"


@pytest.mark.parametrize(
    ("most", "words"),
    [
        (16_384, "max_tokens is too large: {0}. This model supports at most 16384 completion tokens."),
        (8192, "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]"),
        (2000, "The maximum context length is 2048 tokens. You requested {1} tokens (48 in the messages, {0} in the completion)."),
        (1000, "'max_tokens' is too large: {0}. The maximum context length is 8192 tokens and your request has 7192 input tokens."),
        (5000, "max_tokens is out of range"),
    ],
)  # fmt: skip
def test_a_server_with_a_lower_limit_is_sent_one_that_it_takes(study, server, most, words):
    def script(seen):
        limit = limit_of(seen)
        return error(400, words.format(limit, limit + 48)) if limit > most else add(seen)

    bench = study(script, items=sums(3), limits={"tokens": 1_000_000}).run()
    assert [trial["scores"] for trial in bench.trials()] == [{"numeric": 1}] * 3
    assert limit_of(server.requests[-1]) > most / 2


def test_a_prompt_that_is_too_long_still_overflows(study, server):
    bench = study(lambda seen: error(400, "prompt is too long"), items=sums(1), limits={"tokens": 100_000})
    assert (bench.run().only()["outcome"], server.count) == ("context_overflow", 1)


async def test_the_gateway_limits_a_client_that_sets_no_limit(tmp_path, server):
    server.script = model = Thinker(30_000)
    urls, statuses = [], []
    settings = ModelSettings(**server.model(**PRICE))
    serving = asyncio.create_task(serve(settings, Limits(usd=1), None, tmp_path, 0, "token", urls.append))
    await until(lambda: urls)
    async with aiohttp.ClientSession(headers={"x-api-key": "token"}) as http:
        for _ in range(4):
            body = {"messages": [{"role": "user", "content": "1+1"}]}
            async with http.post(f"{urls[0]}/v1/chat/completions", json=body) as response:
                statuses.append(response.status)
    serving.cancel()
    with suppress(asyncio.CancelledError):
        await serving
    assert statuses == [200, 200, 402, 402]
    assert model.usd <= 1
