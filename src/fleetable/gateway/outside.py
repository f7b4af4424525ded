"""A gateway for one trial's outside agent, under that trial's accounts and limits."""

import asyncio
import itertools
import secrets
import time

from aiohttp import web

from fleetable.agent.context.cliff import Cliff
from fleetable.agent.tools.turns import NO_RESPONSE, classify, schema_checks
from fleetable.agent.trial import TrialState
from fleetable.core.errors import FleetableError
from fleetable.core.outcomes import LOST, Ended
from fleetable.gateway.conversations import Conversation
from fleetable.gateway.exchange import Exchange
from fleetable.gateway.peer_tools import PeerTools
from fleetable.gateway.server import Gateway
from fleetable.journal.allowance import Allowance
from fleetable.journal.branch import Cancelled
from fleetable.journal.steps import Steps
from fleetable.models.calls import Reply, Request
from fleetable.runtime.client import ModelClient

NAME = "outside-"


class TrialGateway(Gateway):
    """After a crash the agent starts again. While it asks what it asked before, the journal answers."""

    def __init__(self, trial: TrialState, name: str, allowance: Allowance, tools: PeerTools | None) -> None:
        """`name` starts the names of its steps."""
        settings = trial.settings
        assert settings.model
        self.token = secrets.token_urlsafe(24)
        super().__init__(
            settings.model, self.token, self._line, settings.context if isinstance(settings.context, Cliff) else None
        )
        self.ending: asyncio.Future[BaseException] = asyncio.Future()
        """Set when a limit or a failure must end the agent."""
        self.last_failure: Ended | None = None
        self.answer = ""
        self._trial, self._name, self._allowance, self._tools = trial, name, allowance, tools
        self._taken: set[str] = set()
        self._longest = self._calls = 0
        self._opened = time.monotonic()
        self._in_flight: list[float] = []

    def mostly_waited(self) -> bool:
        """Whether one unanswered call has taken over half of the agent's time."""
        now = time.monotonic()
        return any(now - sent > (now - self._opened) / 2 for sent in self._in_flight)

    async def call(self, conversation: Conversation, request: Request, exchange: Exchange) -> Reply:
        counts, names = self._trial.tally.counts, [tool.name for tool in request.tools]
        try:
            if self.ending.done():
                raise self.ending.result()
            if (turns := self._trial.settings.limits.turns) <= self._calls:
                raise Ended("turn_limit", f"no answer after {turns} model calls")
            self._calls += 1
            self._in_flight.append(sent := time.monotonic())
            reply = await super().call(conversation, request, exchange)
            self._in_flight = [other for other in self._in_flight if other != sent]
        except (Ended, FleetableError) as failure:
            if isinstance(failure, Ended) and failure.outcome == "context_overflow":  # the agent may compact by itself
                self.last_failure, self._in_flight = failure, []
            elif not self.ending.done():
                self.ending.set_result(failure)
                counts.update(
                    [f"turn:{NO_RESPONSE}"] * (isinstance(failure, Ended) and failure.outcome in LOST and bool(names))
                )
            raise
        self.last_failure = None
        if names:
            counts[f"turn:{classify(reply, schema_checks(request.tools))}"] += 1
        if len(conversation.history) >= self._longest:  # side calls, such as for a title, are short
            self._longest, self.answer = len(conversation.history), reply.message.content
        return reply

    async def _handle(self, http: web.BaseRequest) -> web.StreamResponse:
        if not (self._tools and http.path == "/mcp" and self._is_allowed(http)):
            return await super()._handle(http)
        try:
            return await self._tools.handle(http)
        except (Ended, FleetableError, Cancelled) as failure:
            if not self.ending.done():
                self.ending.set_result(failure)
            return web.Response(status=503)

    def _line(self, request: Request) -> ModelClient:
        trial, limits = self._trial, self._trial.settings.limits
        recorded = {agent for agent, _ in trial.log.recorded}
        fresh = next(
            name for number in itertools.count(1) if (name := f"{self._name}{number}") not in self._taken | recorded
        )
        names = [*sorted(name for name in recorded - self._taken if name.startswith(self._name)), fresh]
        lines = (
            ModelClient(
                trial.runtime, Steps(trial.log, name), self._model, trial.tally, limits.retries, self._allowance
            )
            for name in names
        )
        line = next(line for line in lines if line.can_go_on_with(request))
        self._taken.add(line.steps.agent)
        return line
