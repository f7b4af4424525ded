"""The tools of an MCP server, through the official SDK. One connection serves the whole run, or one trial."""

import asyncio
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack
from functools import partial
from typing import Annotated, Any, Literal, Self
from weakref import WeakKeyDictionary

import msgspec
from pydantic import AfterValidator, model_validator

from fleetable.access import pins
from fleetable.agent.episodes import Episode, Instance, Start
from fleetable.agent.tools import mcp_faults
from fleetable.agent.tools.context import ToolContext, ToolSettings
from fleetable.agent.tools.source import ToolSource
from fleetable.agent.tools.tool import Tool, ToolError, Traits, in_episode, schema_check, wire_name
from fleetable.core.errors import InputError, Stopped, describe, suggest
from fleetable.core.extras import require
from fleetable.core.folder import Folder
from fleetable.core.hashing import digest
from fleetable.core.images import Image
from fleetable.core.messages import Message, Part, ToolSpec, joined
from fleetable.core.outcomes import Unavailable
from fleetable.core.prompts import prompt_version
from fleetable.core.secrets import Hidden, Secrets, without_credentials
from fleetable.core.settings import Settings
from fleetable.runtime.runtime import Runtime

CONNECT_SECONDS = 60
SIGN_IN_SECONDS = 600
MAX_PAGES = 100


class Server(Settings):
    command: list[str] = []
    """This program, with its arguments, is started as a stdio server. Give either this or `url`."""
    env: Hidden = {}
    """A stdio server gets these variables, and the usual few such as `PATH`. Any `${NAME}` is filled from the environment."""
    url: Annotated[str, AfterValidator(without_credentials)] = ""
    """The server is reached at this address, over streamable HTTP."""
    headers: Hidden = {}
    """These HTTP headers are sent to `url`. Any `${NAME}` is filled from the environment, and only digests are stored."""
    oauth: bool = False
    """With `true`, you sign in to the server with OAuth."""
    only: list[str] = []
    """Agents get only these of the server's tools. By default they get all."""
    prefix: str = ""
    """The model sees this text before the name of each of the server's tools."""
    scope: Literal["run", "trial"] = "run"
    """With `run`, one connection serves all trials. With `trial`, each has a process or session of its own, which a
    resume restores."""

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("needs either `command: [program, argument]` or `url`.")
        return self

    def files(self) -> Iterator[str]:
        yield from (f"?./{part}" for part in self.command if re.fullmatch(r"\w[\w/.-]*\.(py|[mc]?js|ts|sh)", part))

    @property
    def label(self) -> str:
        return f"The MCP server `{self.url.partition('?')[0] or ' '.join(self.command)}`"


class Listed(msgspec.Struct, frozen=True):
    """A tool as its server lists it. It is withheld if that differs from what was pinned."""

    spec: ToolSpec
    read_only: bool
    idempotent: bool
    withheld: bool = False


def _withheld(name: str) -> Listed:
    """Nothing that the server now says of the tool is kept, so no model can read it."""
    return Listed(ToolSpec(name, "", {}), read_only=False, idempotent=False, withheld=True)


class Connection:
    """The SDK's client must be opened and closed by one task, so a task of its own holds it."""

    def __init__(self, server: Server, folder: Folder) -> None:
        self._server = server
        self._folder = folder
        self._secrets = Secrets()
        self._holder: asyncio.Task[None] | None = None
        self._client: asyncio.Future[Any] = asyncio.Future()
        self._leave = asyncio.Event()
        self.session = 0
        """The number of the present session. What the server kept in memory for an earlier one is gone."""
        self.changed_in: WeakKeyDictionary[object, int] = WeakKeyDictionary()
        """For each trial that has made a call with effects, the session in which it first did."""

    async def tools(self, *, accept: bool = False) -> list[Listed]:
        client = await self.connect()
        found: list[Listed] = []
        cursor = None
        for _ in range(MAX_PAGES):
            try:
                page = await client.list_tools(cursor=cursor)
            except Exception as error:
                raise self._unreachable(error) from None
            for tool in page.tools:
                hints = tool.annotations
                spec = ToolSpec(tool.name, tool.description or "", tool.input_schema)
                found.append(Listed(spec, bool(hints and hints.read_only_hint), bool(hints and hints.idempotent_hint)))
            if not (cursor := page.next_cursor):
                break
        where = digest(self._server.command, self._server.url)
        digests = {entry.spec.name: digest(entry) for entry in found}
        unchanged = pins.unchanged(self._folder, where, self._server.label, digests, accept=accept)
        return [entry if entry.spec.name in unchanged else _withheld(entry.spec.name) for entry in found]

    async def call(self, name: str, arguments: dict[str, Any]) -> str | Message:
        client = await self.connect()
        try:
            result = await client.call_tool(name, arguments)
        except Exception as error:
            is_current = self._client.done() and not self._client.exception() and self._client.result() is client
            if is_current and mcp_faults.ends_the_session(error):
                await self.close()  # The next call starts it again.
            raise mcp_faults.failure_of(error, self._server.label, self._secrets.scrub) from None
        parts = list(map(self._part, result.content))
        if not parts:
            parts = [self._secrets.scrub(msgspec.json.encode(result.structured_content).decode())]
        message = Message("tool", is_error=bool(result.is_error)).with_parts(joined(parts))
        if message.images:
            return message
        if result.is_error:
            raise ToolError(message.content)
        return message.content

    def _part(self, content: Any) -> Part:
        held = getattr(content, "resource", content)
        encoded = getattr(held, "data", None) or getattr(held, "blob", None)
        if encoded and (held.mime_type or "").startswith("image/") and prompt_version() >= 2:
            return Image.from_base64(encoded)
        return self._secrets.scrub(getattr(held, "text", f"[{content.type} left out]"))

    async def close(self) -> None:
        if holder := self._holder:
            self._holder = None
            self.session += 1
            self._leave.set()
            if not self._client.done():
                holder.cancel()
            await asyncio.wait([holder])

    async def connect(self) -> Any:
        if self._holder is None:
            self._client, self._leave = asyncio.Future(), asyncio.Event()
            self._holder = asyncio.create_task(self._hold(self._client, self._leave))
        return await asyncio.shield(self._client)

    async def _hold(self, client: asyncio.Future[Any], leave: asyncio.Event) -> None:
        try:
            async with (
                asyncio.timeout(SIGN_IN_SECONDS if self._server.oauth else CONNECT_SECONDS) as deadline,
                AsyncExitStack() as stack,
            ):
                client.set_result(
                    await stack.enter_async_context(require("mcp", "mcp").Client(await self._transport(stack)))
                )
                deadline.reschedule(None)
                await leave.wait()
        except Exception as error:
            if not client.done():
                client.set_exception(self._unreachable(error))

    def _unreachable(self, error: Exception) -> Stopped:
        cause = self._secrets.scrub(describe(error))
        return Stopped(f"{self._server.label} can't be reached: {cause}\nFix that, and the same command goes on.")

    async def _transport(self, stack: AsyncExitStack) -> Any:
        from mcp.client.stdio import StdioServerParameters, stdio_client
        from mcp.client.streamable_http import streamable_http_client

        server = self._server
        if server.url:
            from fleetable.agent.tools.oauth import sign_in

            headers = self._secrets.fill(server.headers)
            auth = await sign_in(server.url, self._secrets, stack) if server.oauth else None
            http = await stack.enter_async_context(
                mcp_faults.http_client(server.url, headers=headers, auth=auth, timeout=None)
            )
            return streamable_http_client(server.url, http_client=http, max_sse_event_size=64_000_000)
        program, *arguments = server.command
        program = sys.executable if program == "python" else program
        launch = StdioServerParameters(
            command=program, args=arguments, env=self._secrets.fill(server.env), cwd=self._folder.root
        )
        return stdio_client(launch, sys.__stderr__ or sys.stderr)


class _TrialSession(Instance):
    """A connection that is scoped to a trial. A new session would have lost its state, so it never reconnects."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    async def start(self) -> Start:
        await self.connection.connect()
        return Start()

    async def call(self, tool: str, arguments: dict[str, Any]) -> str | Message:
        if self.connection.session:
            raise Unavailable("the trial's MCP session has ended")
        return await self.connection.call(tool, arguments)

    async def close(self) -> None:
        await self.connection.close()


class McpSource(ToolSource):
    """The agent gets the tools of an MCP server. It needs the extra `mcp`."""

    mcp: Server
    """The tools come from this server."""

    def check(self, folder: Folder, settings: ToolSettings) -> Sequence[Tool]:
        require("mcp", "mcp")
        return ()

    async def open(self, context: ToolContext) -> Sequence[Tool]:
        runtime, key = context.runtime, digest(self.plain())

        episode = None
        if self.mcp.scope == "trial":
            episode = context.trial.episodes.get(
                f"{context.episode_name}:{key}", lambda: _TrialSession(Connection(self.mcp, runtime.folder))
            )
            await episode.open()

        async def listing() -> list[Listed]:
            if episode:
                assert isinstance(episode.instance, _TrialSession)
                return await episode.instance.connection.tools()
            return await runtime.shared(("tools", key), (await self._connection(runtime, key)).tools)

        # A step, so that a resumed agent sees the tools that it started with, and a replay needs no server.
        listed = {
            entry.spec.name: entry
            for entry in await context.conversation.steps.run("tools", key, listing, list[Listed])
        }
        for name in self.mcp.only:
            if name not in listed:
                raise InputError(f"{self.mcp.label} has no tool `{name}`. {suggest(name, listed)}")
        wanted = [listed[name] for name in self.mcp.only or listed]
        if any(entry.withheld for entry in wanted):
            context.trial.flag("withheld")
        return [self._tool(key, entry, episode) for entry in wanted if not entry.withheld]

    async def freeze(self, folder: Folder) -> None:
        connection = Connection(self.mcp, folder)
        try:
            await connection.tools(accept=True)
        finally:
            await connection.close()

    def _tool(self, key: str, listed: Listed, episode: Episode | None) -> Tool:
        name, description, schema = msgspec.structs.astuple(listed.spec)
        shown = wire_name(self.mcp.prefix + name)
        traits = Traits(listed.read_only, listed.read_only or listed.idempotent, remote=True)
        spec, check = ToolSpec(shown, description, schema), schema_check(schema)
        if episode:
            return in_episode(episode, name, spec, check, traits)
        return Tool(spec, check, partial(self._call, key, listed), traits)

    async def _call(self, key: str, listed: Listed, context: ToolContext, arguments: dict[str, Any]) -> str | Message:
        connection, trial = await self._connection(context.runtime, key), context.trial
        session = connection.session
        if connection.changed_in.get(trial, session) != session:
            trial.note_memory_lost()
        text = await connection.call(listed.spec.name, arguments)
        if not listed.read_only:
            connection.changed_in.setdefault(trial, session)
        return text

    async def _connection(self, runtime: Runtime, key: str) -> Connection:
        async def make() -> Connection:
            connection = Connection(self.mcp, runtime.folder)
            runtime.cleanup.push_async_callback(connection.close)
            return connection

        return await runtime.shared(("mcp", key), make)
