"""Whose fault it is when a call to an MCP server fails."""

from collections.abc import Callable
from typing import Any

from fleetable.agent.tools.tool import ToolError
from fleetable.core.errors import describe
from fleetable.core.extras import require
from fleetable.core.outcomes import Unavailable

_HTTP_FAILURE = -31_000
"""The JSON-RPC code under which an HTTP status reaches the call that met it. It is outside the reserved range."""
_REFUSES_THE_CLIENT = (401, 402, 403)
_WAS_NOT_RUN = (404, 429, 503)


def http_client(url: str, **options: Any) -> Any:
    """Make a client that keeps an outage's status. The SDK would report it as it does a tool's own error."""
    from fleetable.core.network import proxy_for, tls_context  # It imports aiohttp, which is slow.

    httpx = require("httpx2", "mcp")

    class Client(httpx.AsyncClient):
        async def send(self, request: Any, **keywords: Any) -> Any:
            response = await super().send(request, **keywords)
            if not (_is_outage(response.status_code) and b'"tools/call"' in request.content):
                return response
            await response.aclose()
            error = {"code": _HTTP_FAILURE, "message": f"HTTP {response.status_code}", "data": response.status_code}
            return httpx.Response(500, json={"jsonrpc": "2.0", "id": None, "error": error}, request=request)

    return Client(proxy=proxy_for(url), verify=tls_context() or True, trust_env=False, **options)


def _is_outage(status: int) -> bool:
    return status >= 500 or status in (*_REFUSES_THE_CLIENT, *_WAS_NOT_RUN, 408)


def failure_of(error: Exception, label: str, scrub: Callable[[str], str]) -> ToolError | Unavailable:
    """Only an answer about the call itself, such as "invalid arguments", is for the model to read."""
    from mcp import MCPError, types

    if not isinstance(error, MCPError):
        return Unavailable(scrub(f"{label} failed: {describe(error)}"))
    detail = scrub(f"{label} failed: {error.message}")
    if error.code == _HTTP_FAILURE:
        return Unavailable(detail, lasting=error.data in _REFUSES_THE_CLIENT, had_no_effect=error.data in _WAS_NOT_RUN)
    # The SDK writes the requests, so no model can make one invalid. It uses these codes for broken replies too.
    if error.code in (types.CONNECTION_CLOSED, types.REQUEST_TIMEOUT, types.PARSE_ERROR, types.INVALID_REQUEST):
        return Unavailable(detail)
    return ToolError(scrub(error.message))


def ends_the_session(error: Exception) -> bool:
    """Whether only a new connection can help. HTTP 404 says that the server has forgotten the session."""
    from mcp import MCPError, types

    if not isinstance(error, MCPError):
        return True
    return error.code == types.CONNECTION_CLOSED or (error.code == _HTTP_FAILURE and error.data == 404)
