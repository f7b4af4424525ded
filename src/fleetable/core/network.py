"""The one way to open an HTTP client, so that every client follows the machine's proxy and CA settings."""

import os
import ssl
from collections.abc import Awaitable, Callable, Sequence
from functools import cache
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from fleetable.core.errors import InputError

CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_LOOPBACK = ("127.0.0.1", "localhost", "::1")

Handler = Callable[[aiohttp.ClientRequest], Awaitable[aiohttp.ClientResponse]]
Middleware = Callable[[aiohttp.ClientRequest, Handler], Awaitable[aiohttp.ClientResponse]]


class ProxyRefused(aiohttp.ClientError):
    """A proxy did not pass a request on. Unlike aiohttp's own error, this doesn't quote the proxy's password."""

    def __init__(self, proxy: URL, status: int, reason: str | None) -> None:
        super().__init__(f"the proxy at {proxy.host}:{proxy.port} said {status} {reason or ''}".rstrip())
        self.status = status


def open_session(
    *,
    seconds: float | None = None,
    cookies: bool = False,
    middlewares: Sequence[Middleware] = (),
    **connector_options: Any,
) -> aiohttp.ClientSession:
    """Open a client. Each of `middlewares` sees a request after its proxy has been chosen.

    aiohttp's `trust_env` would not do: it also sends passwords from ~/.netrc, and it uses a thread for each request.
    """
    if getproxies():
        middlewares = [_through_proxy, *middlewares]
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=tls_context() or True, **connector_options),
        cookie_jar=None if cookies else aiohttp.DummyCookieJar(),
        middlewares=middlewares,
        timeout=aiohttp.ClientTimeout(seconds) if seconds else aiohttp.client.DEFAULT_TIMEOUT,
    )


def proxy_for(url: str) -> str | None:
    """Give the proxy that the environment names for this address. Loopback is always reached directly."""
    parts = urlsplit(url)
    if parts.hostname in _LOOPBACK or proxy_bypass(parts.netloc):
        return None
    proxies = getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if proxy and "://" not in proxy:
        return f"http://{proxy}"
    return proxy


def ca_bundle() -> str | None:
    """Give the file of further certificates that the environment names."""
    return next(filter(None, map(os.environ.get, CA_VARIABLES)), None)


def tls_context() -> ssl.SSLContext | None:
    """Trust the system's certificates and the environment's. Without any of the latter, the client's default serves."""
    bundle, folder = ca_bundle(), os.environ.get("SSL_CERT_DIR")
    return _trusting(bundle, folder) if bundle or folder else None


@cache
def _trusting(bundle: str | None, folder: str | None) -> ssl.SSLContext:
    """Loading certificates is slow, so each process does it once. OpenSSL finds the folder by its variable."""
    context = ssl.create_default_context()
    if bundle:
        try:
            context.load_verify_locations(bundle)
        except OSError as error:
            variable = next(name for name in CA_VARIABLES if os.environ.get(name))
            raise InputError(f"{variable} should name a PEM file of certificates ({error.strerror}).", bundle) from None
    return context


async def _through_proxy(request: aiohttp.ClientRequest, send: Handler) -> aiohttp.ClientResponse:
    address = proxy_for(str(request.url))
    if address is None:
        return await send(request)
    try:
        proxy = URL(address)
    except ValueError:
        raise aiohttp.InvalidURL("the proxy that the environment names", "it is not a URL") from None
    request.update_proxy(proxy, None, None)
    try:
        response = await send(request)
    except aiohttp.ClientHttpProxyError as error:
        raise ProxyRefused(proxy, error.status, error.message) from None
    if response.status == 407:  # With plain HTTP there is no tunnel, so a refusal comes as the reply.
        response.close()
        raise ProxyRefused(proxy, response.status, response.reason)
    return response
