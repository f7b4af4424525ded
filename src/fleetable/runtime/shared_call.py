"""A model call in a study with shared steps: the baseline's reply if the request is the same, and otherwise a paid one.

Whether a reply is taken never depends on what it says or how it ended, since that would bias the arm.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import msgspec

from fleetable.core.hashing import digest
from fleetable.core.outcomes import Ended
from fleetable.journal.order import Key
from fleetable.journal.sharing import Sharing
from fleetable.journal.step_record import Step
from fleetable.models.calls import Reply, Request
from fleetable.models.model import Model
from fleetable.models.prompt_memo import ENTRIES
from fleetable.models.relay import Relay

_NO_PART_OF_THE_PROMPT = ("metadata", "client_metadata", "user", "safety_identifier", "prompt_cache_key")
"""Clients put the name of their session in these fields."""


@dataclass(slots=True)
class SharedCall:
    sharing: Sharing
    key: Key
    kind: str
    offered: Step | None
    """The baseline's step, if it has one at this place that asked the same."""
    asked: Request
    relay: Relay | None
    seconds: float | None
    """The caller's own time limit on one call."""

    async def complete(self, model: Model, request: Request, pay: Callable[[Request], Awaitable[Reply]]) -> Reply:
        """`request` is what was asked, under any limit that the caller's allowance has put on the reply."""
        limit = 0 if request.max_tokens == self.asked.max_tokens else request.max_tokens or 0
        options = _client_options(self.relay, request) if self.relay else ""
        step = self.offered
        if step and step.state == "done":
            reply = msgspec.json.decode(step.result, type=Reply)
            is_limit_unknown = reply.stop == "allowance" and not reply.limited_to  # as fleetable 0.1.0 recorded it
            if (reply.limited_to, reply.client_options) == (limit, options) and not is_limit_unknown:
                return await self._take(model, reply)
            self.sharing.part(self.key[0], self.kind)
        elif step and step.state == "ended" and not (limit or options):
            await self._end_alike(step)
        self.sharing.order.give_up()
        reply = await pay(request)
        reply.client_options = options
        return reply

    async def _take(self, model: Model, reply: Reply) -> Reply:
        model.ledger.check()
        await self.sharing.order.deliver(self.key, reply.seconds)
        reply.shared = True
        reply.tokens_left, reply.guessed_tokens = None, 0  # They were the baseline's allowance's.
        if model.settings.vendor != "openrouter":  # It states the cost itself.
            reply.usd = model.tariff.cost(reply.usage, reply.hour_cache_write) if model.tariff and reply.usage else None
        return reply

    async def _end_alike(self, step: Step) -> None:
        """A refusal or an overflow is as much a sample as a reply is. A limit of the baseline's own is not."""
        outcome, detail = msgspec.json.decode(step.result)
        is_too_slow = outcome == "time_limit" and self.seconds is not None and self.seconds <= step.seconds
        if is_too_slow or outcome in ("refused", "context_overflow"):
            await self.sharing.order.deliver(self.key, step.seconds)
            raise Ended(outcome, detail)


def _client_options(relay: Relay, request: Request) -> str:
    """The digest of what a client of the gateway sends beside the request, such as a temperature or a document."""
    body = {key: value for key, value in relay.body(request).items() if key not in _NO_PART_OF_THE_PROMPT}
    for key in ENTRIES:
        if isinstance(body.get(key), list):  # A recorded reply may come back in other words than a live one.
            body[key] = [entry for entry in body[key] if isinstance(entry, dict) and entry.get("role") == "user"]
    return digest(body)
