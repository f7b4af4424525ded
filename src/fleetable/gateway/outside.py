"""A gateway for one trial's outside agent, under that trial's accounts and limits."""

import asyncio
import itertools
import secrets

from aiohttp import web

from fleetable.agent.context.cliff import Cliff
from fleetable.agent.tools.turns import NO_RESPONSE, classify, schema_checks
from fleetable.agent.trial import TrialState
from fleetable.core.errors import FleetableError
from fleetable.core.outcomes import LOST, Ended
from fleetable.gateway.clock import AgentClock
from fleetable.gateway.conversations import Conversation
from fleetable.gateway.exchange import Exchange
from fleetable.gateway.peer_tools import PeerTools
from fleetable.gateway.server import Gateway
from fleetable.journal.allowance import Allowance
from fleetable.journal.cancellation import Cancelled
from fleetable.journal.steps import Diverged, Steps
from fleetable.models.calls import Reply, Request
from fleetable.runtime.client import ModelClient

NAME = "outside-"


class TrialGateway(Gateway):
    """After a crash the agent starts again. While it asks what it asked before, the journal answers."""

    def __init__(
        self, trial: TrialState, name: str, allowance: Allowance, tools: PeerTools | None, seconds: float | None
    ) -> None:
        """`name` starts the names of its steps, and `seconds` is the agent's time limit."""
        settings = trial.settings
        assert settings.model
        self.token = secrets.token_urlsafe(24)
        context = settings.context if isinstance(settings.context, Cliff) else None
        super().__init__(settings.model, self.token, self._client_for, context)
        self.ending: asyncio.Future[BaseException] = asyncio.Future()
        """It is set when a limit or a failure must end the agent."""
        self.last_failure: Ended | None = None
        self.answer = ""
        self._trial, self._name, self._allowance, self._tools = trial, name, allowance, tools
        self._taken: set[str] = set()
        self._longest_history = self._calls = 0
        self._seconds = seconds
        self.clock = AgentClock()

    async def call(self, conversation: Conversation, request: Request, exchange: Exchange) -> Reply:
        counts = self._trial.tally.counts
        try:
            self._check_limits()
            self._calls += 1
            with self.clock.waiting():
                reply = await super().call(conversation, request, exchange)
                self.clock.count_reply(reply.seconds)
        except (Ended, FleetableError) as failure:
            if isinstance(failure, Ended) and failure.outcome == "context_overflow":  # the agent may compact by itself
                self.last_failure = failure
            elif not self.ending.done():
                self.ending.set_result(failure)
                if request.tools and isinstance(failure, Ended) and failure.outcome in LOST:
                    counts[f"turn:{NO_RESPONSE}"] += 1
            raise
        self.last_failure = None
        if request.tools:
            counts[f"turn:{classify(reply, schema_checks(request.tools))}"] += 1
        if len(conversation.history) >= self._longest_history:  # side calls, such as for a title, are short
            self._longest_history, self.answer = len(conversation.history), reply.message.content
        return reply

    def end(self, failure: BaseException) -> None:
        """End the agent with this failure, unless another came first."""
        if not self.ending.done():
            self.ending.set_result(failure)

    def _check_limits(self) -> None:
        if self.ending.done():
            raise self.ending.result()
        if (turns := self._trial.settings.limits.turns) <= self._calls:
            raise Ended("turn_limit", f"no answer after {turns} model calls")

    async def _handle(self, http: web.BaseRequest) -> web.StreamResponse:
        try:
            if self._tools and http.path == "/mcp" and self._is_allowed(http):
                return await self._tools.handle(http)
            return await super()._handle(http)
        except (Ended, FleetableError, Cancelled, Diverged) as failure:
            self.end(failure)
            return web.Response(status=503)

    def _client_for(self, request: Request) -> ModelClient:
        """Take up a recorded conversation that began with this request, or else start one under a new name."""
        recorded = {agent for agent, _ in self._trial.log.recorded}
        for name in sorted(recorded - self._taken):
            if name.startswith(self._name) and self._client(name).can_go_on_with(request):
                break
        else:
            in_use = self._taken | recorded
            names = (f"{self._name}{number}" for number in itertools.count(1))
            name = next(name for name in names if name not in in_use)
        self._taken.add(name)
        return self._client(name)

    def _client(self, name: str) -> ModelClient:
        trial = self._trial
        steps = Steps(trial.log, name)
        return ModelClient(
            trial.runtime,
            steps,
            self._model,
            trial.tally,
            trial.settings.limits.retries,
            self._allowance,
            self._seconds,
        )
