"""What the vendors' batch endpoints have in common."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any, ClassVar

import aiohttp
import msgspec

from fleetable.core.errors import Stopped, describe
from fleetable.models.endpoint import CONNECT_SECONDS, NOT_CONNECTED, failure_to_connect
from fleetable.models.failures import Failure, from_status
from fleetable.models.transports.direct import Transport

Json = dict[str, Any]
Payloads = Sequence[tuple[str, bytes]]
"""Each call's id, and the body that it would have outside a batch."""
Result = tuple[str, Json | Exception]
"""A call's id, and the body of its reply or the reason that it has none."""

CLOCK_SKEW_SECONDS = 900
_TIMEOUT = aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_SECONDS, sock_read=600)


class TooLarge(Exception):
    """The vendor's queue has no room for a batch of this size."""


class BatchApi(ABC):
    MAX_CALLS: ClassVar[int]
    MAX_BYTES: ClassVar[int]

    def __init__(self, transport: Transport) -> None:
        self.transport = transport

    @abstractmethod
    async def submit(self, name: str, calls: Payloads) -> str:
        """Create a batch, and give the vendor's id of it."""

    @abstractmethod
    async def find(self, name: str, calls: int, since: float) -> list[str]:
        """List the batches that may be one whose submission got no answer, the likeliest first."""

    @abstractmethod
    async def ended(self, id: str) -> Json | None:
        """Give the vendor's record of a batch, if it has ended."""

    @abstractmethod
    def results(self, batch: Json, calls: Sequence[str]) -> AsyncIterator[Result]:
        """Yield an ended batch's results, in any order. `calls` lists its ids as they were submitted."""

    def fate_of_the_rest(self, batch: Json) -> Exception:
        """Say why a call of an ended batch has no result."""
        return Failure("garbled", "the batch has no result for this call", maybe_billed=True)

    async def get(self, path: str) -> Json:
        async with self._request("GET", path) as response:
            return msgspec.json.decode(await response.read(), type=Json)

    async def post(self, path: str, body: Json | aiohttp.FormData) -> Json:
        data = body if isinstance(body, aiohttp.FormData) else aiohttp.BytesPayload(msgspec.json.encode(body))
        async with self._request("POST", path, data) as response:
            return msgspec.json.decode(await response.read(), type=Json)

    async def lines(self, path: str) -> AsyncIterator[Json]:
        """Read a JSONL file a line at a time, since all its replies together may not fit in memory."""
        async with self._request("GET", path) as response:
            rest = b""
            async for chunk in response.content.iter_any():
                *whole, rest = (rest + chunk).split(b"\n")
                for line in filter(bytes.strip, whole):
                    yield msgspec.json.decode(line, type=Json)
            if rest.strip():
                yield msgspec.json.decode(rest, type=Json)

    @asynccontextmanager
    async def _request(self, method: str, path: str, data: Any = None) -> AsyncIterator[aiohttp.ClientResponse]:
        transport = self.transport
        headers = dict(transport.headers)
        if data is None or isinstance(data, aiohttp.FormData):
            headers.pop("Content-Type", None)
        try:
            async with transport.session.request(
                method, transport.url(path), data=data, headers=headers, timeout=_TIMEOUT, allow_redirects=False
            ) as response:
                if response.status != 200:
                    text = transport.secrets.scrub((await response.read()).decode(errors="replace"))
                    raise from_status(response.status, text, response.headers)
                yield response
        except NOT_CONNECTED as error:
            failure = failure_to_connect(error)
            failure.detail = transport.secrets.scrub(failure.detail)
            raise failure from None
        except (aiohttp.ClientError, TimeoutError, msgspec.DecodeError) as error:
            raise Failure("failed", transport.secrets.scrub(describe(error)), maybe_billed=True) from None


def failure_of(status: int, error: Any) -> Failure:
    """Classify one call's error as if it had come with this status, outside a batch."""
    return from_status(status, msgspec.json.encode(error).decode(), {})


def expired() -> Failure:
    return Failure("failed", "the batch expired before this call ran")


def cancelled() -> Stopped:
    """Whoever cancels a batch wants the spending to stop, so its calls are not submitted again unasked."""
    return Stopped("A batch was cancelled at the vendor. Its replies are kept, and the same command submits the rest.")
