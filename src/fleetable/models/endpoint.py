"""One attempt at one call, over HTTP. The transport says where it goes, and the codec reads the reply."""

import asyncio
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import aiohttp
import msgspec

from fleetable.core.errors import Stopped, describe, shorten
from fleetable.core.messages import decode_object
from fleetable.core.network import ProxyRefused
from fleetable.core.registry import import_attribute
from fleetable.models.calls import Reply, WireCall
from fleetable.models.failures import MALFORMED, Failure, from_malformed, from_status
from fleetable.models.prompt_memo import PromptMemo
from fleetable.models.protocols.reader import Reader
from fleetable.models.relay import Relay
from fleetable.models.settings import ModelSettings
from fleetable.models.transports.direct import Transport

MAX_REPLY_BYTES = 64_000_000
CONNECT_SECONDS = 10
STALL_SECONDS = 5
USAGE_GRACE_SECONDS = 5
"""How long a stream may take, after its finish reason, to send the usage and close."""
LONGEST_STREAM_SECONDS = 3600
"""How long a stream that keeps coming may last when no `timeout` is set. Anthropic's SDK allows this for 128,000 tokens."""

NOT_CONNECTED = (ProxyRefused, aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.InvalidURL)
"""The errors after which the server can't have seen the request."""

_HTTP_TIMEOUT = aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_SECONDS)


class Endpoint:
    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self.codec = transport.codec
        self.scrub = transport.secrets.scrub
        self._timeout = transport.model.timeout
        self._timeout_is_stated = "timeout" in transport.model.model_fields_set

    def prepare(
        self, body: dict[str, Any], headers: dict[str, str] | None = None, memo: PromptMemo | None = None
    ) -> WireCall:
        """Turn a codec's body, which this may change, into what each attempt sends."""
        streams, own_headers = bool(body.get("stream")), dict(headers or {})
        url = self.transport.route(body, own_headers)
        return WireCall(url, memo.payload(body) if memo else msgspec.json.encode(body), own_headers, streams)

    async def send(self, call: WireCall, relay: Relay | None = None, seconds: float | None = None) -> Reply:
        """`seconds` is the caller's own time limit. A model that is still writing then has overrun it."""
        headers = await self.transport.sign(call.url, call.payload)
        started = time.monotonic()
        reader = self.codec.reader()
        try:
            await self._exchange(call, call.headers | headers, reader, relay, seconds)
            reply = reader.reply(may_pause=relay is not None)
        except Failure as failure:
            failure.detail = self.scrub(failure.detail)
            raise
        except MALFORMED as error:
            failure = from_malformed(error)
            failure.detail = self.scrub(failure.detail)
            raise failure from None
        reply.seconds = round(time.monotonic() - started, 4)
        return reply

    async def _exchange(
        self, call: WireCall, headers: dict[str, str], reader: Reader, relay: Relay | None, seconds: float | None
    ) -> None:
        limit, http_timeout = self._timeout, _HTTP_TIMEOUT
        if call.streams and not self._timeout_is_stated:
            # To cut off a reply that is still coming would only have it written, and billed, again.
            limit = LONGEST_STREAM_SECONDS
            http_timeout = aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_SECONDS, sock_read=self._timeout)
        limit = min(limit, seconds or limit)
        try:
            async with (
                asyncio.timeout(limit) as deadline,
                self.transport.session.post(
                    call.url, data=call.payload, headers=headers, timeout=http_timeout, allow_redirects=False
                ) as response,
            ):
                await self._read(response, reader, relay, deadline)
        except NOT_CONNECTED as error:
            raise failure_to_connect(error) from None
        except TimeoutError as error:
            if reader.stop is None:  # Otherwise the reply is whole, and only its usage may be missing.
                waited = self._timeout if isinstance(error, aiohttp.SocketTimeoutError) else limit
                raise _timed_out(reader, waited, seconds) from None
        except aiohttp.ClientError as error:
            if reader.stop is None:
                kind = "garbled" if isinstance(error, aiohttp.ClientPayloadError) else "failed"
                raise Failure(kind, describe(error), maybe_billed=True) from None

    async def _read(
        self, response: aiohttp.ClientResponse, reader: Reader, relay: Relay | None, deadline: asyncio.Timeout
    ) -> None:
        reader.stack.server = self.transport.server_version or response.headers.get("Server", "")
        if response.status != 200:
            text = self.scrub((await _body(response)).decode(errors="replace"))
            if not reader.read_error(text):
                raise from_status(response.status, text, response.headers)
        elif events := self.transport.events(response.content_type, _chunks(response)):
            await _read_stream(events, reader, relay, deadline)
        else:
            await _read_whole(response, reader, relay)


async def open_endpoint(model: ModelSettings, session: aiohttp.ClientSession, study_root: Path) -> Endpoint:
    """Open the transport of a model's provider. It makes no call to the model."""
    transport: Transport = import_attribute(model.provider.transport)(model, session, study_root)
    try:
        await transport.open()
    except Failure as failure:
        remedy = f"{transport.how_to_sign_in()}, and the same command goes on."
        raise Stopped(f"{model.name}: {failure.detail}\n{remedy}") from None
    return Endpoint(transport)


def failure_to_connect(error: aiohttp.ClientError) -> Failure:
    if isinstance(error, ProxyRefused) and error.status < 500:
        return Failure("proxy", str(error))
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return Failure("certificate", str(error.certificate_error))
    return Failure("unreachable", str(error))


def _timed_out(reader: Reader, limit: float, callers_limit: float | None) -> Failure:
    still_writing = time.monotonic() - reader.last_event_at < min(limit / 4, STALL_SECONDS)
    if limit == callers_limit and still_writing:
        return Failure("overtime", f"the model was still writing after {limit:g} s", maybe_billed=True)
    return Failure("failed", f"no whole reply within {limit:g} s", maybe_billed=True)


async def _chunks(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    size = 0
    while chunk := await response.content.readany():
        size += len(chunk)
        if size > MAX_REPLY_BYTES:
            raise Failure(
                "garbled", f"the reply is longer than the limit of {MAX_REPLY_BYTES:,} bytes", maybe_billed=True
            )
        yield chunk


async def _body(response: aiohttp.ClientResponse) -> bytes:
    return b"".join([chunk async for chunk in _chunks(response)])


async def _read_whole(response: aiohttp.ClientResponse, reader: Reader, relay: Relay | None) -> None:
    data = await _body(response)
    reader.read_whole(_decode(data))
    if relay:
        await relay.watch(reader, data, streamed=False)


async def _read_stream(
    events: AsyncIterator[bytes], reader: Reader, relay: Relay | None, deadline: asyncio.Timeout
) -> None:
    async for data in events:
        if data == b"[DONE]":
            continue  # read on to the end, so that the connection can be used again
        was_open = reader.stop is None
        reader.last_event_at = time.monotonic()
        reader.read_event(_decode(data))
        if relay:
            await relay.watch(reader, data, streamed=True)
        if was_open and reader.stop:
            deadline.reschedule(asyncio.get_running_loop().time() + USAGE_GRACE_SECONDS)


def _decode(data: bytes) -> dict[str, Any]:
    try:
        return decode_object(data)
    except msgspec.DecodeError:
        raise ValueError(f"not a JSON object: {shorten(data.decode(errors='replace'), 200)!r}") from None
