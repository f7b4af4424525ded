"""Which addresses `fetch` may reach: public ones, and those that the study allows."""

import asyncio
import ipaddress
import socket
from collections.abc import Sequence
from typing import Any

import aiohttp

from fleetable.core.network import Handler

_HOLD_IPV4 = [ipaddress.ip_network(prefix) for prefix in ("::ffff:0:0/96", "64:ff9b::/96", "::/96")]
_PRIVATE = "it is a private address, which `allow` doesn't list"


class FetchGuard:
    """Checks each hop of one fetch, redirects included."""

    def __init__(self, allowed: Sequence[Any]) -> None:
        self._allowed = allowed
        self._dials_a_proxy = False

    def socket(self, info: Any) -> socket.socket:
        """The check is on the address that is dialled, so it covers names that change their address."""
        if not self._dials_a_proxy and not may_fetch(info[4][0], self._allowed):
            raise OSError(0, _PRIVATE)
        return socket.socket(*info[:3])

    async def middleware(self, request: aiohttp.ClientRequest, send: Handler) -> aiohttp.ClientResponse:
        """A proxy dials the page's host itself, so that host's name is looked up and checked here first."""
        self._dials_a_proxy = request.proxy is not None
        if self._dials_a_proxy and not await self._may_ask_proxy_for(request.url.raw_host or ""):
            raise aiohttp.ClientConnectionError(_PRIVATE)
        return await send(request)

    async def _may_ask_proxy_for(self, host: str) -> bool:
        try:
            found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError):
            # Behind some proxies, outside names can't be looked up. A name with no dot is never an outside one.
            return "." in host.strip(".")
        return all(may_fetch(str(info[4][0]), self._allowed) for info in found)


def may_fetch(host: str, allowed: Sequence[Any]) -> bool:
    address = ipaddress.ip_address(host.partition("%")[0])
    if any(address in network for network in allowed):
        return True
    if isinstance(address, ipaddress.IPv6Address):
        held = ipaddress.IPv4Address(int(address) % 2**32) if any(address in net for net in _HOLD_IPV4) else None
        address = held or address.sixtofour or address
    return address.is_global and not address.is_multicast
