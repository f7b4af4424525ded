"""One attempt at one call, over HTTP."""

import asyncio
import os
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import msgspec

from fleetable.core.errors import InputError, Stopped, describe, shorten
from fleetable.core.messages import decode_object
from fleetable.core.secrets import Secrets
from fleetable.models import protocols
from fleetable.models.calls import Reply
from fleetable.models.failures import Failure, from_status
from fleetable.models.protocols.reader import Reader
from fleetable.models.relay import Relay
from fleetable.models.settings import ModelSettings

MAX_REPLY_BYTES = 64_000_000
CONNECT_SECONDS = 10
STALL_SECONDS = 5
USAGE_GRACE_SECONDS = 5
"""How long a stream may take, after its finish reason, to send the usage and close."""

_HTTP_TIMEOUT = aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_SECONDS)
_MALFORMED = (msgspec.DecodeError, RecursionError, LookupError, TypeError, AttributeError, ValueError)


class Endpoint:
    def __init__(self, model: ModelSettings, session: aiohttp.ClientSession, base_url: str, key: str | None) -> None:
        self.codec = protocols.codec(model.provider.protocol)
        self.base_url = base_url
        self.version = ""
        parts = urlsplit(base_url)
        self._url = parts._replace(path=parts.path + self.codec.PATH).geturl()
        self._session = session
        self._timeout = model.timeout
        self._secrets = Secrets(key)
        self.scrub = self._secrets.scrub
        self._headers = {
            "Content-Type": "application/json",
            **self.codec.headers(key),
            **self._secrets.fill(model.headers),
        }
        if not all(text.isprintable() for header in self._headers.items() for text in header):
            raise InputError(f"The key or a header of {model.name} holds a line break or control character. Remove it.")
        is_direct = parts.hostname in ("127.0.0.1", "localhost", "::1") or proxy_bypass(parts.netloc)
        self._proxy = None if is_direct else getproxies().get(parts.scheme)

    async def send(self, body: bytes, relay: Relay | None = None, seconds: float | None = None) -> Reply:
        """`seconds` is the caller's own time limit. A model that is still writing then has overrun it."""
        started = time.monotonic()
        reader = self.codec.reader()
        try:
            await self._exchange(body, reader, relay, seconds)
            reply = reader.reply()
        except Failure as failure:
            failure.detail = self.scrub(failure.detail)
            raise
        except _MALFORMED as error:
            detail = self.scrub(f"the reply breaks the protocol ({describe(error)})")
            raise Failure("garbled", detail, maybe_billed=True) from None
        reply.seconds = round(time.monotonic() - started, 4)
        return reply

    async def ask_version(self) -> None:
        """Ask Ollama for its version, which its replies don't name."""
        url = f"{self.base_url.removesuffix('/v1')}/api/version"
        timeout = aiohttp.ClientTimeout(total=CONNECT_SECONDS)
        with suppress(aiohttp.ClientError, TimeoutError, *_MALFORMED):
            async with self._session.get(
                url, headers=self._headers, proxy=self._proxy, timeout=timeout, allow_redirects=False
            ) as response:
                self.version = f"ollama {shorten(_decode(await response.content.read(1000))['version'], 40)}"

    async def _exchange(self, body: bytes, reader: Reader, relay: Relay | None, seconds: float | None) -> None:
        headers = relay.headers | self._headers if relay else self._headers
        limit = min(self._timeout, seconds or self._timeout)
        try:
            async with (
                asyncio.timeout(limit) as deadline,
                self._session.post(
                    self._url,
                    data=body,
                    headers=headers,
                    proxy=self._proxy,
                    timeout=_HTTP_TIMEOUT,
                    allow_redirects=False,
                ) as response,
            ):
                if response.status != 200:
                    text = (await _body(response)).decode(errors="replace")
                    raise from_status(response.status, self.scrub(text), response.headers)
                reader.stack.server = self.version or response.headers.get("Server", "")
                if response.content_type == "text/event-stream":
                    await _read_stream(response, reader, relay, deadline)
                else:
                    await _read_whole(response, reader, relay)
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.InvalidURL) as error:
            raise Failure("unreachable", str(error)) from None
        except TimeoutError:
            if reader.stop is not None:
                return  # The reply is whole, and only its usage may be missing.
            still_writing = time.monotonic() - reader.last_event_at < min(limit / 4, STALL_SECONDS)
            if limit == seconds and still_writing:
                raise Failure("overtime", f"the model was still writing after {limit:g} s", maybe_billed=True) from None
            raise Failure("failed", f"no whole reply within {limit:g} s", maybe_billed=True) from None
        except aiohttp.ClientError as error:
            if reader.stop is not None:
                return
            kind = "garbled" if isinstance(error, aiohttp.ClientPayloadError) else "failed"
            raise Failure(kind, describe(error), maybe_billed=True) from None


def api_key(model: ModelSettings) -> str | None:
    name = model.api_key_env or model.provider.key_env
    key = os.environ.get(name, "").strip() if name else None
    if name and not key and (model.api_key_env or not model.base_url):
        raise Stopped(f"{model.name} needs a key. Set {name}, then run the same command.")
    return key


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
    response: aiohttp.ClientResponse, reader: Reader, relay: Relay | None, deadline: asyncio.Timeout
) -> None:
    async for data in server_sent_events(_chunks(response)):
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


async def server_sent_events(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Yield the data of each event. Every protocol repeats an event's name inside its data."""
    partial: list[bytes] = []
    data: list[bytes] = []
    async for chunk in chunks:
        partial.append(chunk)
        if b"\n" not in chunk:
            continue
        *lines, rest = b"".join(partial).split(b"\n")
        partial = [rest]
        for line in lines:
            if line.startswith(b"data:"):
                data.append(line[5:].strip())
            elif not line.strip() and any(data):
                yield b"\n".join(data).strip()
                data = []
    if (rest := b"".join(partial)).startswith(b"data:"):
        data.append(rest[5:].strip())
    if any(data):
        yield b"\n".join(data).strip()
