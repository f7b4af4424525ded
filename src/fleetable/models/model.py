"""A model that answers or says why not: retries, the endpoint's limits and the budget, around one attempt."""

import asyncio
import random
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from fleetable.core.errors import BudgetSpent, InputError, Stopped
from fleetable.core.interrupt import InFlight
from fleetable.core.known_secrets import scrub_json
from fleetable.core.outcomes import Ended
from fleetable.core.setting_names import setting_name
from fleetable.journal.batches import Entry
from fleetable.journal.budget import Cost
from fleetable.journal.ledger import Ledger
from fleetable.models import tool_modes, vision
from fleetable.models.batches.calls import Call, SubmitAgain
from fleetable.models.calls import Reply, Request, WireCall
from fleetable.models.failures import Failure
from fleetable.models.limiter import Limiter
from fleetable.models.prices import Tariff
from fleetable.models.protocols import claude
from fleetable.models.protocols.encoding import merged
from fleetable.models.relay import Relay
from fleetable.models.remedies import LONGEST_RETRY_AFTER, remedy_for_access, remedy_for_setting
from fleetable.models.reply_limit import TIGHTEST, ReplyLimit, lose_if_reached, steps_down
from fleetable.models.settings import ModelSettings

if TYPE_CHECKING:  # It imports aiohttp, which commands that only read never need.
    from fleetable.models.batches.batcher import Batcher
    from fleetable.models.endpoint import Endpoint

ASSUMED_OUTPUT = 4096
"""Estimates and allowances count a reply as this long when no `max_tokens` bounds it."""
TOOL_PREAMBLE = 800
"""Vendors add their own instructions to a prompt that has tools."""
SHORTEST_CONTEXT = 500
"""No server cuts a prompt of fewer tokens than this."""
FIRST_BACKOFF = 0.5
LONGEST_BACKOFF = 30

_SUMMARY_REFUSED = re.compile(r"reasoning[. ]summar|thinking\.(\w+\.)?display|include_?thoughts", re.IGNORECASE)
_OUTCOMES = {
    "rejected": "rejected",
    "refused": "refused",
    "overflow": "context_overflow",
    "overtime": "time_limit",
    "garbled": "bad_reply",
}


@dataclass
class Model:
    settings: ModelSettings
    endpoint: "Endpoint"
    limiter: Limiter
    ledger: Ledger
    tariff: Tariff | None
    batcher: "Batcher | None" = None
    asks_for_reasoning: bool = True
    """It is unset once the server has refused a summary of reasoning, as OpenAI does to an unverified organisation."""
    reply_limit: ReplyLimit = field(default_factory=ReplyLimit)

    async def complete(
        self,
        request: Request,
        retries: int,
        seconds: float | None = None,
        relay: Relay | None = None,
        *,
        own_tools: bool = True,
        step: str = "",
    ) -> Reply:
        """Get a reply, or raise `Ended` for what loses this trial, and `Stopped` for what would lose them all.

        Without `own_tools`, the tools are one item's, so a refusal of them says nothing of other trials.
        `step` names the call in a batch, and must be the same in every run.
        """
        settings = self.settings
        sent, stamp = tool_modes.wrap(request, settings.tool_mode), None
        if self.endpoint.transport.protocol == "messages" and claude.binds_thinking(settings.model_id):
            sent, stamp = claude.without_stale_thinking(sent)
        asked_for_reasoning = self.asks_for_reasoning and not relay
        try:
            call, reply = await self._send(sent, retries, seconds, relay, step)
        except Ended as end:
            if asked_for_reasoning and end.outcome == "rejected" and _SUMMARY_REFUSED.search(end.detail):
                self.asks_for_reasoning = False
                return await self.complete(request, retries, seconds, own_tools=own_tools, step=step)
            self._stop_if_a_setting_is_to_blame(end, own_tools=own_tools and not relay)
            raise
        reply.message = tool_modes.unwrap(reply.message, request, settings.tool_mode)
        if stamp:
            reply.message = claude.stamped(reply.message, stamp)
        reply.stack.sampling = settings.sampling
        if _was_cut_off_unlabelled(request, reply):
            reply.stop = "length"
        if reply.usage:
            reply.prompt_cut = _prompt_was_cut(sent, reply.usage.prompt, len(call.payload))
        return reply

    async def _send(
        self, request: Request, retries: int, seconds: float | None, relay: Relay | None, step: str
    ) -> tuple[WireCall, Reply]:
        if self.batcher and relay:
            raise InputError(f"An outside agent or SDK can't wait for a batch. Remove {setting_name('model.batch')}.")
        if self.batcher:
            return await self._send_in_batch(self.batcher, step, request, retries)
        if request.max_tokens is None and self.ledger.is_capped:
            return await self._send_limited(request, retries, seconds, relay)
        call = self._wire_call(request, relay)
        worst = self.worst_case(call, request.max_tokens, has_tools=bool(request.tools))
        return call, await self._with_retries(
            lambda _: self.endpoint.send(call, relay, seconds), [worst], retries, relay
        )

    async def _send_limited(
        self, request: Request, retries: int, seconds: float | None, relay: Relay | None
    ) -> tuple[WireCall, Reply]:
        """Send a request that has no limit on its reply, with the limit that the cap has reserved for it."""
        limit = self.reply_limit.ceiling
        while True:
            call = self._wire_call(request, relay, limit)
            limits = {self.worst_case(call, one, has_tools=bool(request.tools)): one for one in steps_down(limit)}

            def send(reserved: Cost, limits: dict[Cost, int] = limits) -> Awaitable[Reply]:
                nonlocal call, limit
                if limits[reserved] != limit:
                    limit = limits[reserved]
                    call = self._wire_call(request, relay, limit)
                return self.endpoint.send(call, relay, seconds)

            try:
                reply = await self._with_retries(send, list(limits), retries, relay)
            except Ended as end:
                failure = end.__cause__
                lower = self.reply_limit.after_refusal(limit, failure) if isinstance(failure, Failure) else None
                if lower is None or (relay and relay.started):
                    raise
                limit = lower
            else:
                lose_if_reached(reply, limit)
                return call, reply

    async def _send_in_batch(
        self, batcher: "Batcher", step: str, request: Request, retries: int
    ) -> tuple[WireCall, Reply]:
        """Put a call in a batch, and in a later one for each retry. The batch reserves and settles its cost."""
        limit = self.reply_limit.ceiling if request.max_tokens is None and self.ledger.is_capped else None
        attempts = failures = 0
        while True:
            attempts += 1
            call = self._wire_call(request, None, limit)
            worst = self.worst_case(call, limit or request.max_tokens, has_tools=bool(request.tools))
            try:
                # A caller that left during a retry would lose count of them.
                answer = await batcher.complete(
                    Call(Entry(step, worst, limit), call.payload, self.tariff), may_leave=attempts == 1
                )
            except SubmitAgain:
                continue
            except BudgetSpent:
                if limit is None or limit <= TIGHTEST:
                    raise
                limit = steps_down(limit)[1]
            except Failure as failure:
                if limit and (lower := self.reply_limit.after_refusal(limit, failure)):
                    limit = lower
                    continue
                failures += 1
                self._give_up_if_due(failure, exhausted=failures > retries)
            else:
                if answer.limit:
                    lose_if_reached(answer.reply, answer.limit)
                return call, answer.reply

    async def complete_uncorrected(self, call: WireCall, retries: int) -> Reply:
        """Get a reply exactly as the server labelled it, for a probe."""
        return await self._with_retries(
            lambda _: self.endpoint.send(call), [self.worst_case(call, None)], retries, None
        )

    def encode(self, request: Request, changes: dict[str, str] | None = None) -> WireCall:
        return self.endpoint.prepare(self._body(request, self.settings) | (changes or {}))

    def _body(self, request: Request, settings: ModelSettings) -> dict[str, Any]:
        body = self.endpoint.codec.encode(request, settings)
        if self.asks_for_reasoning:
            self.endpoint.codec.ask_for_reasoning(body, settings)
        return merged(body, settings.extra_body)

    def _wire_call(self, request: Request, relay: Relay | None, caps_limit: int | None = None) -> WireCall:
        """Encode a call, with no known secret in it but those that `extra_body` means to send."""
        settings = self.settings
        if caps_limit:  # That limit says nothing of how long a reply will be, so it doesn't turn streaming on.
            request = replace(request, max_tokens=caps_limit)
            settings = settings.model_copy(update={"stream": settings.streams(None)})
        if relay:
            call = self.endpoint.prepare(merged(relay.body(request), settings.extra_body), relay.headers)
        else:
            call = self.endpoint.prepare(self._body(request, settings), memo=request.memo)
        payload = scrub_json(call.payload, keep=msgspec.json.encode(settings.extra_body))
        correction = vision.correction(request.messages, settings, relay.unread_images if relay else 0)
        return replace(call, payload=payload, image_correction=correction)

    def worst_case(self, call: WireCall, max_tokens: int | None, *, has_tools: bool = False) -> Cost:
        """Give the most that a call can cost. No token of text is shorter than a byte."""
        prompt = len(call.payload) + call.image_correction + (TOOL_PREAMBLE if has_tools else 0)
        output = max_tokens or ASSUMED_OUTPUT
        if self.tariff is None:
            return Cost(prompt + output, None)
        hour_cache = self.endpoint.transport.protocol == "messages" and b'"ttl":"1h"' in call.payload
        return Cost(prompt + output, self.tariff.worst(prompt, output, hour_cache=hour_cache))

    async def _with_retries(
        self, send: Callable[[Cost], Awaitable[Reply]], worst: list[Cost], retries: int, relay: Relay | None
    ) -> Reply:
        """`worst` lists the reservations that would do, the preferred one first. `send` is told which was made."""
        failures, answered = 0, self.limiter.answered
        while True:
            try:
                return await self._attempt(send, worst, failures)
            except Failure as failure:
                backoff = _backoff(failures)
                # While the endpoint serves others, being told to wait is a queue, not a failure.
                if failure.kind != "busy" or self.limiter.answered == answered:
                    failures += 1
                answered = self.limiter.answered
                partly_relayed = relay is not None and relay.started
                self._give_up_if_due(failure, exhausted=partly_relayed or failures > retries)
                if failure.kind != "busy":
                    await asyncio.sleep(max(backoff, failure.retry_after or 0))

    async def _attempt(self, send: Callable[[Cost], Awaitable[Reply]], choices: list[Cost], failures: int) -> Reply:
        ticket = await self.limiter.acquire()
        try:
            worst = await self.ledger.reserve(*choices)
            actual = Cost()
            try:
                async with InFlight():
                    actual = worst  # This stands if the call is cancelled, or reports no usage.
                    reply = await send(worst)
                self.limiter.succeed()
                actual = self._price(reply) or worst
                return reply
            except Failure as failure:
                actual = worst if failure.maybe_billed else Cost()
                if failure.kind == "busy" and (failure.retry_after or 0) <= LONGEST_RETRY_AFTER:
                    pause = _backoff(failures) if failure.retry_after is None else failure.retry_after
                    self.limiter.push_back(ticket, pause)
                raise
            finally:
                self.ledger.settle(worst, actual)
        finally:
            self.limiter.release()

    def _price(self, reply: Reply) -> Cost | None:
        if reply.usage is None:
            return None
        if self.tariff and (reply.usd is None or self.settings.vendor != "openrouter"):
            reply.usd = self.tariff.cost(reply.usage, reply.hour_cache_write)
        return Cost(reply.usage.total, reply.usd)

    def _give_up_if_due(self, failure: Failure, *, exhausted: bool) -> None:
        may_come_back = bool(self.limiter.answered) and not exhausted
        if remedy := remedy_for_access(failure, self.endpoint.transport.how_to_sign_in(), may_come_back=may_come_back):
            raise self._stopped(failure, remedy) from failure
        if failure.kind in ("rejected", "refused", "overflow", "overtime") or exhausted:
            raise Ended(_OUTCOMES.get(failure.kind, "retries_exhausted"), failure.detail) from failure

    def _stop_if_a_setting_is_to_blame(self, end: Ended, *, own_tools: bool) -> None:
        failure = end.__cause__
        if not isinstance(failure, Failure) or failure.kind != "rejected":
            return
        if remedy := remedy_for_setting(failure, self.settings, own_tools=own_tools):
            raise self._stopped(failure, f"{remedy} No trial was lost.") from failure

    def _stopped(self, failure: Failure, remedy: str) -> Stopped:
        address = self.settings.base_url or self.endpoint.transport.base_url  # A variable's value may be secret.
        return Stopped(f"{self.settings.name} at {address}: {failure.detail}\n{remedy}")


def _backoff(failures: int) -> float:
    """Give the seconds to wait after an attempt that followed this many failures."""
    return min(LONGEST_BACKOFF, FIRST_BACKOFF * 2 ** min(failures, 10)) * random.uniform(0.75, 1)


def _was_cut_off_unlabelled(request: Request, reply: Reply) -> bool:
    """vLLM's tool calls, and local servers' Responses, are labelled as whole though the limit cut them off."""
    if not (reply.usage and request.max_tokens) or reply.usage.output < request.max_tokens:
        return False
    return bool(reply.message.tool_calls) or reply.stack.protocol == "responses"


def _prompt_was_cut(request: Request, counted: int, size: int) -> bool:
    """Say whether the server counted clearly fewer tokens than the prompt has words."""
    # Two quick bounds settle nearly every call.
    if counted * 5 > size:
        return False
    if counted >= sum([message.content.count(" ") + message.content.count("\n") + 1 for message in request.messages]):
        return False
    words = sum(len(message.content.split()) for message in request.messages)
    return words > SHORTEST_CONTEXT and counted < 0.9 * words
