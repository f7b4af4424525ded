"""The proxy holds the server's credentials. A client gets a token of its own, and only the tools that the policy allows."""

import time
from collections.abc import Callable
from typing import Any

from mcp import types
from mcp.server import Server as McpServer

from fleetable.access import audit
from fleetable.access.identity import Identity
from fleetable.access.policy import Ruling, ToolResource
from fleetable.agent.tools.mcp import Connection, Listed, Server
from fleetable.agent.tools.paths import with_real_paths
from fleetable.agent.tools.tool import ToolError, schema_check
from fleetable.core.errors import FleetableError, shorten
from fleetable.core.folder import Folder
from fleetable.core.items import cell_text
from fleetable.core.messages import Message, Part
from fleetable.core.outcomes import Ended
from fleetable.journal.budget import Budget
from fleetable.runtime.runtime import Runtime, open_runtime
from fleetable.servers.proxy.http import serve_http


class Proxy:
    """Answers a client's MCP requests from another server, after the policy has ruled on each."""

    def __init__(self, runtime: Runtime, connection: Connection, listed: list[Listed], identity: Identity) -> None:
        assert identity.policy
        self._runtime = runtime
        self._connection = connection
        self._identity = identity
        self._policy = identity.policy
        self._tools = {
            entry.spec.name: entry
            for entry in listed
            if self._policy.at_best(identity, _resource(entry)).effect == "permitted"
        }

    async def list_tools(self, _context: Any, _params: Any) -> types.ListToolsResult:
        return types.ListToolsResult(
            tools=[
                types.Tool(
                    name=name,
                    description=entry.spec.description,
                    input_schema=entry.spec.parameters,
                    annotations=types.ToolAnnotations(read_only_hint=entry.read_only),
                )
                for name, entry in self._tools.items()
            ]
        )

    async def call_tool(self, _context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        name = params.name
        arguments = params.arguments or {}
        ruling = await self._rule(name, arguments)
        allowed = ruling.effect == "permitted"
        record = audit.Record(
            agent=self._identity.agent,
            on_behalf_of=self._identity.principal,
            authorized_by=ruling.by,
            tool=shorten(name, 100),
            decision="allow" if allowed else "deny",
            purpose="a call through the proxy",
            reason=f"{ruling.effect} {ruling.detail}".strip(),
            arguments=audit.excerpt(cell_text(arguments), 300),
        )
        self._runtime.writer.put(audit.append, record)
        try:
            await self._runtime.writer.commit()
            if not allowed:
                raise ToolError(f"Denied: {ruling.effect}. {ruling.detail}".strip())
            return _result(await self._connection.call(name, arguments))
        except (ToolError, Ended, FleetableError) as error:
            return _result(Message("tool", str(error), is_error=True))

    async def _rule(self, name: str, arguments: dict[str, Any]) -> Ruling:
        if name not in self._tools:
            return Ruling("not granted", self._policy.name)
        entry = self._tools[name]
        try:
            # A server may read "500" as 500, and the policy must judge what the server will do.
            real = await with_real_paths(
                schema_check(entry.spec.parameters)(arguments), None, str(self._runtime.folder.root)
            )
        except ToolError as error:
            return Ruling("error", "the gate", shorten(str(error), 300))
        return self._policy.decide(self._identity, _resource(entry), real, time.time())


def _result(output: str | Message) -> types.CallToolResult:
    message = Message("tool", output) if isinstance(output, str) else output
    return types.CallToolResult(content=list(map(_content, message.parts() or [""])), is_error=message.is_error)


def _content(part: Part) -> types.ContentBlock:
    if isinstance(part, str):
        return types.TextContent(type="text", text=part)
    return types.ImageContent(type="image", data=part.base64(), mime_type=part.media_type)


def _resource(entry: Listed) -> ToolResource:
    return ToolResource(entry.spec.name, entry.read_only)


async def serve(
    upstream: Server,
    identity: Identity,
    folder: Folder,
    port: int,
    token: str,
    ready: Callable[[str], None],
    *,
    accept: bool,
) -> None:
    """Serve until cancelled. `ready` gets the URL. With `accept`, tools that changed since they were pinned are pinned anew."""
    async with open_runtime(folder, Budget(tokens=0)) as runtime:  # a proxy calls no model
        connection = Connection(upstream, folder)
        runtime.cleanup.push_async_callback(connection.close)
        listed = [entry for entry in await connection.tools(accept=accept) if not entry.withheld]
        proxy = Proxy(runtime, connection, listed, identity)
        server = McpServer("fleetable", on_list_tools=proxy.list_tools, on_call_tool=proxy.call_tool)
        await serve_http(server, port, token, ready)
