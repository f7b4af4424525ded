"""Listening on loopback, as all of fleetable's servers do."""

import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from fleetable.core.errors import InputError


def listen(port: int) -> tuple[socket.socket, str]:
    """Open a socket on loopback, and return it with its URL. Port 0 picks a free one."""
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise InputError(f"Port {port} can't be used ({error.strerror}). Choose another with --port.") from None
    return listener, f"http://127.0.0.1:{listener.getsockname()[1]}"


@asynccontextmanager
async def serving(app: web.Application | web.BaseRunner, port: int) -> AsyncIterator[str]:
    """Serve an application for the length of the block, which gets its URL."""
    listener, url = listen(port)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1) if isinstance(app, web.Application) else app
    await runner.setup()
    try:
        await web.SockSite(runner, listener, backlog=4096).start()
        yield url
    finally:
        await runner.cleanup()
