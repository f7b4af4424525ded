"""A fleet's tools for an outside agent, over MCP's streamable HTTP, on the socket that its model calls use.

The SDK's server is ASGI, and would need a second socket and relay for each worker. This side of the protocol is small.
"""

import asyncio
import uuid
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from aiohttp import web

from fleetable.agent.loop import Agent
from fleetable.core.items import cell_text
from fleetable.core.messages import Part, ToolCall
from fleetable.journal.branch import Branch

VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26")
_NO_SUCH_METHOD, _BAD_REQUEST = -32601, -32600


class _Params(msgspec.Struct, rename="camel"):
    name: str = ""
    arguments: dict[str, Any] | None = None
    protocol_version: str = ""


class _Request(msgspec.Struct):
    method: str
    id: int | str | None = None
    params: _Params | None = None


class PeerTools:
    """Serves one agent's tools. Each result is followed by any messages that `mail` has for the agent."""

    def __init__(self, agent: Agent, mail: Callable[[Agent], Awaitable[str]]) -> None:
        self._agent, self._mail = agent, mail
        self._one_at_a_time = asyncio.Lock()

    async def handle(self, http: web.BaseRequest) -> web.Response:
        if http.method != "POST":
            return web.Response(status=405, headers={"Allow": "POST"})
        try:
            request = msgspec.json.decode(await http.read(), type=_Request)
        except (msgspec.DecodeError, RecursionError) as error:
            return _reply(None, 400, error={"code": _BAD_REQUEST, "message": str(error)})
        if request.id is None:
            return web.Response(status=202)
        if (result := await self._answer(request.method, request.params or _Params())) is None:
            return _reply(request.id, error={"code": _NO_SUCH_METHOD, "message": "Method not found"})
        return _reply(request.id, result=result)

    async def _answer(self, method: str, params: _Params) -> dict[str, Any] | None:
        gate = self._agent.gate
        await gate.tools.open()
        if method == "initialize":
            version = params.protocol_version if params.protocol_version in VERSIONS else VERSIONS[0]
            return {
                "protocolVersion": version,
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "fleetable", "version": "1"},
            }
        if method == "tools/list":
            tools = [
                {"name": spec.name, "description": spec.description, "inputSchema": spec.parameters}
                for spec in gate.tools.specs
            ]
            return {"tools": tools}
        if method == "tools/call":
            async with self._one_at_a_time:
                await gate.pass_all([ToolCall(uuid.uuid4().hex, params.name, cell_text(params.arguments or {}))])
                result = self._agent.history.pop()
                with Branch(self._agent.conversation.steps.branch()).entered():
                    parts = [*result.parts(), await self._mail(self._agent)]
            return {"content": [_content(part) for part in parts if part], "isError": result.is_error}
        return {} if method == "ping" else None


def _content(part: Part) -> dict[str, str]:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    return {"type": "image", "data": part.base64(), "mimeType": part.media_type}


def _reply(id: int | str | None, status: int = 200, **body: Any) -> web.Response:
    return web.json_response({"jsonrpc": "2.0", "id": id, **body}, status=status)
