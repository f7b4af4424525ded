"""The proxy holds the server's credentials. A client gets a token of its own, and only the tools that the policy allows."""

import time
from collections.abc import Callable
from typing import Any

from mcp import types
from mcp.server import Server as McpServer

from fleetable.access import audit
from fleetable.access.identity import Identity
from fleetable.access.policy import Ruling, Subject
from fleetable.agent.tools.mcp import Connection, Listed, Server
from fleetable.agent.tools.paths import with_real_paths
from fleetable.agent.tools.tool import ToolError, schema_check
from fleetable.core.errors import FleetableError, shorten
from fleetable.core.folder import Folder
from fleetable.core.items import cell_text
from fleetable.core.outcomes import Ended
from fleetable.journal.budget import Budget
from fleetable.runtime.runtime import Runtime, open_runtime
from fleetable.servers.proxy.http import serve_http


class Proxy:
    def __init__(self, runtime: Runtime, connection: Connection, listed: list[Listed], identity: Identity) -> None:
        assert identity.policy
        self._runtime, self._connection, self._identity, self._policy = runtime, connection, identity, identity.policy
        subjects = [(entry, Subject(entry.spec.name, entry.read_only)) for entry in listed]
        self._tools = {
            s.name: (entry, s) for entry, s in subjects if self._policy.at_best(identity, s).effect == "permitted"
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
                for name, (entry, _) in self._tools.items()
            ]
        )

    async def call_tool(self, _context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        name, arguments, identity = params.name, params.arguments or {}, self._identity
        ruling = await self._rule(name, arguments)
        allowed = ruling.effect == "permitted"
        record = audit.Record(
            agent=identity.agent,
            on_behalf_of=identity.principal,
            authorized_by=ruling.by,
            tool=shorten(name, 100),
            decision="allow" if allowed else "deny",
            purpose="a call through the proxy",
            reason=f"{ruling.effect} {ruling.detail}".strip(),
            arguments=shorten(cell_text(arguments), 300),
        )
        self._runtime.writer.put(audit.append, record)
        try:
            await self._runtime.writer.commit()
            if not allowed:
                raise ToolError(f"Denied: {ruling.effect}. {ruling.detail}".strip())
            text, failed = await self._connection.call(name, arguments), False
        except (ToolError, Ended, FleetableError) as error:
            text, failed = str(error), True
        return types.CallToolResult(content=[types.TextContent(type="text", text=text)], is_error=failed)

    async def _rule(self, name: str, arguments: dict[str, Any]) -> Ruling:
        if name not in self._tools:
            return Ruling("not granted", self._policy.name)
        entry, subject = self._tools[name]
        try:
            # A server may read "500" as 500, and the policy must judge what the server will do.
            real = await with_real_paths(
                schema_check(entry.spec.parameters)(arguments), None, str(self._runtime.folder.root)
            )
        except ToolError as error:
            return Ruling("error", "the gate", shorten(str(error), 300))
        return self._policy.decide(self._identity, subject, real, time.time())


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
    async with open_runtime(folder, Budget(tokens=0)) as runtime:  # a proxy calls no model
        connection = Connection(upstream, folder)
        runtime.cleanup.push_async_callback(connection.close)
        listed = [entry for entry in await connection.tools(accept=accept) if not entry.withheld]
        proxy = Proxy(runtime, connection, listed, identity)
        server = McpServer("fleetable", on_list_tools=proxy.list_tools, on_call_tool=proxy.call_tool)
        await serve_http(server, port, token, ready)
