"""A trial's gateway for an agent that runs in this process, such as one written with another framework."""

import asyncio
import socket
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from aiohttp import web

from fleetable.agent.trial import GATEWAY, TrialState
from fleetable.core.errors import InputError
from fleetable.core.outcomes import Ended
from fleetable.gateway.conversations import Conversation
from fleetable.gateway.exchange import Exchange
from fleetable.gateway.outside import TrialGateway
from fleetable.models.calls import Reply, Request

HOST = "127.0.0.1"

_BLOCKING = (
    "The fleet called its gateway with a blocking client, which would wait forever, since the gateway runs on the same "
    "event loop. Use the async form, such as `AsyncOpenAI` or `ainvoke`, or call it with `await asyncio.to_thread(…)`."
)


@dataclass(frozen=True)
class Connection:
    """What an SDK needs to reach the arm's model. It works until the `async with` block ends."""

    base_url: str
    api_key: str = field(repr=False)
    model: str
    """The model's name at its vendor. The arm's model answers, whatever name a request has."""
    system: str
    """The arm's system prompt. The gateway doesn't add it, so give it to the agent."""


class InProcessGateway(TrialGateway):
    """The agent's own code runs again in a resumed trial, and the journal answers what it has asked before."""

    def __init__(self, trial: TrialState, taken: set[str]) -> None:
        """`taken` holds the names of the conversations of all of this trial's gateways."""
        super().__init__(trial, GATEWAY, trial.allowance, None, trial.settings.limits.trial_seconds)
        self.model_seconds = 0.0
        """The sum over its calls, which unlike the clock is the same in a replay."""
        self._taken = taken
        self._thread = threading.get_ident()
        self._in_flight: set[asyncio.Future[None]] = set()

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[Connection]:
        """Serve on loopback. A limit or a failure ends the block, and is raised whatever the agent made of it."""
        system = self._trial.settings.system_text(self._trial.runtime.folder)
        async with self._listening() as port:
            try:
                async with self._until_ending():
                    yield Connection(f"http://{HOST}:{port}/v1", self.token, self._model.model_id, system)
            except Exception as error:
                await self._finish_calls()
                raise (self.ending.result() if self.ending.done() else self.last_failure or error) from None
            await self._finish_calls()
            if self.ending.done():
                raise self.ending.result()

    async def call(self, conversation: Conversation, request: Request, exchange: Exchange) -> Reply:
        finished: asyncio.Future[None] = asyncio.Future()
        self._in_flight.add(finished)
        try:
            reply = await super().call(conversation, request, exchange)
        finally:
            self._in_flight.remove(finished)
            finished.set_result(None)
        self.model_seconds += reply.seconds
        return reply

    def refuse_if_blocking(self, client: socket.socket) -> None:
        if threading.get_ident() == self._thread and client.getblocking():
            self.end(error := InputError(_BLOCKING))
            raise error

    def _check_limits(self) -> None:
        super()._check_limits()
        if self._seconds and self.model_seconds > self._seconds:
            raise Ended("time_limit", f"the work took more than {self._seconds:g} s")

    @asynccontextmanager
    async def _listening(self) -> AsyncIterator[int]:
        _watch_connections()
        runner = self.runner()
        await runner.setup()
        try:
            await web.TCPSite(runner, HOST, 0).start()
            address = runner.addresses[0]
            _LISTENING[address] = self
            try:
                yield address[1]
            finally:
                del _LISTENING[address]
        finally:
            await runner.cleanup()

    @asynccontextmanager
    async def _until_ending(self) -> AsyncIterator[None]:
        """Cancel the block at the ending, since an agent may catch errors and try again forever."""

        def expire(_: object) -> None:
            with suppress(RuntimeError):  # The block has ended by itself.
                deadline.reschedule(0)

        async with asyncio.timeout(None) as deadline:
            self.ending.add_done_callback(expire)
            yield

    async def _finish_calls(self) -> None:
        """A call that the agent has given up on is still billed, so it is recorded."""
        while self._in_flight:
            await asyncio.wait(self._in_flight)


_LISTENING: dict[tuple[str, int], InProcessGateway] = {}


@cache
def _watch_connections() -> None:
    """A blocking client on the event loop would hang the whole run, so it is refused as it connects."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "socket.connect" and isinstance(arguments[1], tuple) and (gateway := _LISTENING.get(arguments[1])):
            gateway.refuse_if_blocking(arguments[0])

    sys.addaudithook(hook)
