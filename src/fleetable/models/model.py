"""A model that answers or says why not: retries, the endpoint's limits and the budget, around one attempt."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import msgspec

from fleetable.core.errors import Stopped
from fleetable.core.outcomes import Ended
from fleetable.core.setting_names import setting_name
from fleetable.journal.budget import Cost
from fleetable.journal.ledger import Ledger
from fleetable.models import tool_modes
from fleetable.models.calls import Reply, Request
from fleetable.models.failures import Failure
from fleetable.models.limiter import Limiter
from fleetable.models.prices import Tariff
from fleetable.models.relay import Relay
from fleetable.models.settings import ModelSettings

if TYPE_CHECKING:  # It imports aiohttp, which commands that only read never need.
    from fleetable.models.endpoint import Endpoint

ASSUMED_OUTPUT = 4096
"""This many tokens are reserved for a reply when no `max_tokens` bounds it."""
TOOL_PREAMBLE = 800
"""Vendors add their own instructions to a prompt that has tools."""
SHORTEST_CONTEXT = 500
"""No server cuts a prompt of fewer tokens than this."""
FIRST_BACKOFF = 0.5
LONGEST_BACKOFF = 30
LONGEST_RETRY_AFTER = 600

_OUTCOMES = {"rejected": "rejected", "overflow": "context_overflow", "overtime": "time_limit", "garbled": "bad_reply"}


@dataclass
class Model:
    settings: ModelSettings
    endpoint: "Endpoint"
    limiter: Limiter
    ledger: Ledger
    tariff: Tariff | None

    async def complete(
        self, request: Request, retries: int, seconds: float | None = None, relay: Relay | None = None
    ) -> Reply:
        """Get a reply, or raise `Ended` for what loses this trial, and `Stopped` for what would lose them all."""
        settings = self.settings
        sent = tool_modes.wrap(request, settings.tool_mode)
        body = msgspec.json.encode(relay.body(sent) | settings.extra_body) if relay else self.encode(sent)
        prompt_bytes = len(body) + TOOL_PREAMBLE if sent.tools else len(body)
        worst = self.worst_case(prompt_bytes, request.max_tokens)
        reply = await self._with_retries(lambda: self.endpoint.send(body, relay, seconds), worst, retries, relay)
        reply.message = tool_modes.unwrap(reply.message, request, settings.tool_mode)
        reply.stack.sampling = settings.sampling
        # vLLM and local Responses endpoints label a reply as whole though the limit cut it off.
        at_limit = reply.usage and request.max_tokens and reply.usage.output >= request.max_tokens
        if at_limit and (reply.message.tool_calls or settings.provider.protocol == "responses"):
            reply.stop = "length"
        reply.prompt_cut = bool(reply.usage) and _was_cut(sent, reply.usage.prompt, len(body))
        return reply

    async def complete_uncorrected(self, body: bytes, retries: int) -> Reply:
        """Get a reply exactly as the server labelled it, for a probe."""
        return await self._with_retries(
            lambda: self.endpoint.send(body), self.worst_case(len(body), None), retries, None
        )

    def encode(self, request: Request, changes: dict[str, str] | None = None) -> bytes:
        return msgspec.json.encode(
            self.endpoint.codec.encode(request, self.settings) | self.settings.extra_body | (changes or {})
        )

    def worst_case(self, prompt_bytes: int, max_tokens: int | None) -> Cost:
        """Give the most that a call can cost. No token is shorter than a byte."""
        output = max_tokens or ASSUMED_OUTPUT
        return Cost(prompt_bytes + output, self.tariff.worst(prompt_bytes, output) if self.tariff else None)

    async def _with_retries(
        self, send: Callable[[], Awaitable[Reply]], worst: Cost, retries: int, relay: Relay | None
    ) -> Reply:
        failures, answered = 0, self.limiter.answered
        while True:
            backoff = min(LONGEST_BACKOFF, FIRST_BACKOFF * 2 ** min(failures, 10)) * random.uniform(0.75, 1)
            try:
                return await self._attempt(send, worst, backoff)
            except Failure as failure:
                # While the endpoint serves others, being told to wait is a queue, not a failure.
                if failure.kind != "busy" or self.limiter.answered == answered:
                    failures += 1
                answered = self.limiter.answered
                partly_relayed = relay is not None and relay.started
                self._give_up_if_due(failure, exhausted=partly_relayed or failures > retries)
                if failure.kind != "busy":
                    await asyncio.sleep(max(backoff, failure.retry_after or 0))

    async def _attempt(self, send: Callable[[], Awaitable[Reply]], worst: Cost, backoff: float) -> Reply:
        ticket = await self.limiter.acquire()
        try:
            await self.ledger.reserve(worst)
            actual = worst  # This stands if the call is cancelled, or reports no usage.
            try:
                reply = await send()
                self.limiter.succeed()
                actual = self._price(reply) or worst
                return reply
            except Failure as failure:
                actual = worst if failure.maybe_billed else Cost()
                if failure.kind == "busy" and (failure.retry_after or 0) <= LONGEST_RETRY_AFTER:
                    self.limiter.push_back(ticket, backoff if failure.retry_after is None else failure.retry_after)
                raise
            finally:
                self.ledger.settle(worst, actual)
        finally:
            self.limiter.release()

    def _price(self, reply: Reply) -> Cost | None:
        if reply.usage is None:
            return None
        if self.tariff and (reply.usd is None or self.settings.vendor != "openrouter"):
            reply.usd = self.tariff.cost(reply.usage)
        return Cost(reply.usage.total, reply.usd)

    def _give_up_if_due(self, failure: Failure, *, exhausted: bool) -> None:
        if remedy := self._reason_to_stop(failure, exhausted):
            raise Stopped(f"{self.settings.name} at {self.endpoint.base_url}: {failure.detail}\n{remedy}") from failure
        if failure.kind in ("rejected", "overflow", "overtime") or exhausted:
            raise Ended(_OUTCOMES.get(failure.kind, "retries_exhausted"), failure.detail) from failure

    def _reason_to_stop(self, failure: Failure, exhausted: bool) -> str | None:
        if failure.kind == "credentials":
            variable = self.settings.api_key_env or self.settings.provider.key_env
            variable = variable or f"a variable named by {setting_name('model.api_key_env')}"
            return f"The server refused the credentials. Put a valid key in {variable}, and the same command goes on."
        if failure.kind == "quota":
            return "The account's quota or credit is spent. Add to it, and the same command goes on."
        if failure.kind == "unreachable" and (exhausted or not self.limiter.answered):
            address = setting_name("model.base_url")
            return f"The server can't be reached. Start it or correct {address}, and the same command goes on."
        if (failure.retry_after or 0) > LONGEST_RETRY_AFTER:
            return f"The server asks for a wait of {failure.retry_after:.0f} s. After that, the same command goes on."
        return None


def _was_cut(request: Request, counted: int, size: int) -> bool:
    """Say whether the server counted clearly fewer tokens than the prompt has words."""
    # Two quick bounds settle nearly every call.
    if counted * 5 > size:
        return False
    if counted >= sum([message.content.count(" ") + message.content.count("\n") + 1 for message in request.messages]):
        return False
    words = sum(len(message.content.split()) for message in request.messages)
    return words > SHORTEST_CONTEXT and counted < 0.9 * words
