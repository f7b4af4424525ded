"""The gateway's routes."""

import hmac
from collections.abc import Callable
from typing import Any

import msgspec
from aiohttp import web

from fleetable.agent.context.cliff import Cliff
from fleetable.agent.context.cut import TIGHTER
from fleetable.core.errors import FleetableError, InputError, describe
from fleetable.core.messages import Message
from fleetable.core.outcomes import Ended
from fleetable.gateway.conversations import Conversation, Conversations
from fleetable.gateway.dialects import Dialect
from fleetable.gateway.exchange import DIALECTS, Exchange
from fleetable.models.calls import Reply, Request
from fleetable.models.failures import Failure
from fleetable.models.settings import ModelSettings
from fleetable.runtime.client import ModelClient

MAX_REQUEST_BYTES = 32_000_000

_ROUTES = {
    "/chat/completions": "chat",
    "/messages": "messages",
    "/messages/count_tokens": "messages",
    "/responses": "responses",
}
_MALFORMED = (InputError, ValueError, LookupError, TypeError, AttributeError, RecursionError, msgspec.DecodeError)


class Gateway:
    def __init__(
        self,
        model: ModelSettings,
        token: str,
        open_client: Callable[[Request], ModelClient],
        context: Cliff | None = None,
    ) -> None:
        self._model, self._token, self._open_client, self._context = model, token, open_client, context
        self._conversations = Conversations()

    def runner(self) -> web.ServerRunner:
        return web.ServerRunner(web.Server(self._handle, access_log=None), shutdown_timeout=1)

    async def call(self, conversation: Conversation, request: Request, exchange: Exchange) -> Reply:
        """Call the model. This is the gateway's only call, so a subclass can refuse it or see how it went."""
        if not (conversation.client and conversation.client.can_go_on_with(request)):
            conversation.client = self._open_client(request)
            conversation.recorded = 0
        client, compaction = conversation.client, exchange.cut
        for message in conversation.history[conversation.recorded :]:
            client.steps.say(message)
        reply = await client.send(request, relay=exchange)
        if compaction and compaction != conversation.shown:
            conversation.shown = compaction
            client.tally.counts["compactions"] += 1
            await client.steps.keep("compaction", compaction.resume, compaction)
        return reply

    async def _handle(self, http: web.BaseRequest) -> web.StreamResponse:
        # Some clients add /v1 to a base URL that already ends in it.
        path = http.path.removeprefix("/v1").removeprefix("/v1").rstrip("/")
        protocol = _ROUTES.get(path, "chat")
        dialect = DIALECTS[protocol]("")
        if not self._is_allowed(http):
            return _error(dialect, 401, "authentication_error", "Send the gateway's token as the API key.")
        if (http.method, path) == ("GET", "/models"):
            model = {"id": self._model.model_id, "object": "model", "type": "model", "created": 0}
            return web.json_response({"object": "list", "data": [model | {"owned_by": "fleetable"}]})
        if http.method != "POST" or path not in _ROUTES:
            routes = ", ".join("/v1" + route for route in _ROUTES)
            return _error(dialect, 404, "not_found_error", f"POST to one of: {routes}.")
        try:
            body = msgspec.json.decode(await http.clone(client_max_size=MAX_REQUEST_BYTES).read(), type=dict)
            exchange = Exchange(http, protocol, body, self._model)
        except web.HTTPRequestEntityTooLarge:
            return _error(dialect, 413, "request_too_large", f"A request holds at most {MAX_REQUEST_BYTES:,} bytes.")
        except _MALFORMED as error:
            return _error(
                dialect, 400, "invalid_request_error", f"The request can't be served: {describe(error).rstrip('.')}."
            )
        if path.endswith("count_tokens"):
            return web.json_response({"input_tokens": sum(message.tokens() for message in exchange.asked.messages)})
        try:
            return await exchange.finish(await self._answer(exchange))
        except (Ended, FleetableError) as failure:
            status, code, headers = _explain(failure)
            if exchange.started:
                return await exchange.fail_stream(code, str(failure))
            return _error(dialect, status, code, str(failure), headers)

    async def _answer(self, exchange: Exchange) -> Reply:
        asked = exchange.asked
        conversation = self._conversations.take(asked.messages)
        threshold = conversation.threshold or (self._context.threshold if self._context else 0)
        while True:
            messages = self._compact(conversation, exchange, threshold)
            try:
                request = Request(messages, asked.tools, exchange.max_tokens, asked.schema, bool(asked.tools))
                reply = await self.call(conversation, request, exchange)
                break
            except Ended as end:
                conversation.recorded = len(conversation.history)
                refused = conversation.cut.size()
                if end.outcome != "context_overflow" or not self._context:
                    raise
                conversation.threshold = threshold = int(refused * TIGHTER)
                if sum(message.tokens() for message in self._compact(conversation, exchange, threshold)) >= refused:
                    raise
        conversation.history.append(reply.message)
        conversation.recorded = len(conversation.history)
        self._conversations.put_back(conversation)
        return reply

    def _compact(self, conversation: Conversation, exchange: Exchange, threshold: int) -> list[Message]:
        cut = conversation.cut
        if self._context:
            self._context.advance(cut, conversation.history, threshold)
            exchange.cut = cut.compaction()
        return list(cut.prompt(conversation.history))

    def _is_allowed(self, http: web.BaseRequest) -> bool:
        offered = (http.headers.get("x-api-key", ""), http.headers.get("Authorization", "").partition(" ")[2])
        return any(hmac.compare_digest(key.encode(errors="replace"), self._token.encode()) for key in offered)


def _explain(failure: Exception) -> tuple[int, str, dict[str, str]]:
    """Choose the status, error code and headers for a failure.

    The gateway has already retried, and the official clients obey `x-should-retry`.
    """
    cause = failure.__cause__ if isinstance(failure.__cause__, Failure) else None
    if cause and cause.kind == "overflow":
        return 400, "context_length_exceeded", {}
    if cause and cause.kind == "rejected":
        return cause.status or 400, "invalid_request_error", {}
    if cause and cause.kind == "refused":
        return 400, "content_policy_violation", {}
    if cause and cause.kind == "busy":
        return 429, "rate_limit_error", {"Retry-After": f"{cause.retry_after or 1:.0f}"}
    if cause and cause.kind != "quota":
        return 502, "api_error", {"x-should-retry": "false"}
    return 402, "insufficient_quota", {}


def _error(
    dialect: Dialect, status: int, code: str, message: str, headers: dict[str, Any] | None = None
) -> web.Response:
    return web.json_response(dialect.error(code, message), status=status, headers=headers)
