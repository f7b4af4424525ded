"""MCP over streamable HTTP: on loopback, and only with the token."""

import asyncio
import hmac
from collections.abc import Callable
from typing import Any

import uvicorn
from mcp.server import MCPServer, Server
from starlette.responses import PlainTextResponse

from fleetable.core.loopback import listen


async def serve_http(tools: Server[Any] | MCPServer[Any], port: int, token: str, ready: Callable[[str], None]) -> None:
    """Serve these tools until cancelled. `ready` gets the URL once the port is open."""
    app = tools.streamable_http_app(stateless_http=True, json_response=True)
    refusal = PlainTextResponse("Send this server's token as a bearer token.", 401)

    async def with_token(scope: Any, receive: Any, send: Any) -> None:
        offered = dict(scope.get("headers", ())).get(b"authorization", b"").partition(b" ")[2]
        allowed = scope["type"] == "lifespan" or hmac.compare_digest(offered, token.encode())
        await (app if allowed else refusal)(scope, receive, send)

    listener, url = listen(port)
    server = uvicorn.Server(uvicorn.Config(with_token, log_level="warning", ws="none", timeout_graceful_shutdown=1))
    serving = asyncio.create_task(server.serve([listener]))
    ready(f"{url}/mcp")
    try:
        await asyncio.shield(serving)
    finally:
        server.should_exit = True
        await serving
