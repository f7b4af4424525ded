"""One client's call: what is sent upstream, and what is passed back as it comes."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from aiohttp import web
from msgspec.structs import replace

from fleetable.agent.context.policy import DROPPED_IMAGE, Compaction
from fleetable.core.messages import Message, ToolSpec
from fleetable.gateway.dialects import ClientRequest, Dialect, Entry, Event, gemini
from fleetable.gateway.dialects.chat import ChatDialect
from fleetable.gateway.dialects.messages import MessagesDialect
from fleetable.gateway.dialects.responses import ResponsesDialect
from fleetable.models import protocols
from fleetable.models.calls import Reply, Request
from fleetable.models.protocols.claude import binds_thinking
from fleetable.models.protocols.messages import with_thinking_of
from fleetable.models.protocols.reader import Reader
from fleetable.models.settings import ModelSettings
from fleetable.models.vision import refuse_if_blind

DIALECTS: dict[str, type[Dialect]] = {"chat": ChatDialect, "messages": MessagesDialect, "responses": ResponsesDialect}


class _EventHead(msgspec.Struct):
    type: str = ""
    choices: list[msgspec.Raw] | None = None


class Exchange:
    """One call, as a `Relay`. On the upstream's own protocol it passes bytes through, and on another it translates."""

    def __init__(self, http: web.BaseRequest, protocol: str, body: dict[str, Any], model: ModelSettings) -> None:
        self._http, self._body, self._model = http, body, model
        self.dialect = DIALECTS[protocol](str(body.get("model") or model.model_id))
        self.asked = self.dialect.read(body)
        _check_types(self.asked)
        self.dialect.client_tool_names = self.asked.client_tool_names
        self.passes_through = protocol == model.protocol and model.tool_mode == "native"
        self.headers: dict[str, str] = {}
        self._options: dict[str, Any] = {}
        if self.passes_through:
            self.headers = {name: http.headers[name] for name in self.dialect.HEADERS if name in http.headers}
        elif model.protocol in DIALECTS:
            self._options = DIALECTS[model.protocol].options(self.asked)
        self.started = False
        self.unread_images = self.asked.unread_images
        self.cut: Compaction | None = None
        self._streams = bool(body.get("stream"))
        self._response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "Cache-Control": "no-cache"})
        self._whole: bytes | None = None
        self._texts_sent = 0
        self._passed_events = False
        self._limit_fields = [name for name in self.dialect.LIMITS if body.get(name) is not None]
        limits = [msgspec.convert(body[name], int) for name in self._limit_fields]
        if not self.asked.messages or min(limits, default=1) < 1:
            raise ValueError("it needs a message, and a positive limit on tokens")
        if model.max_tokens:
            limits.append(model.max_tokens)
        self.max_tokens = min(limits, default=model.output_limit)
        if any(message.images for message in self.asked.messages):
            refuse_if_blind(model)
        if self.asked.untranslatable and not self.passes_through:
            part = self.asked.untranslatable[0]
            raise ValueError(f"it holds a part ({part}) that only a server of its own protocol can take")

    def body(self, request: Request) -> dict[str, Any]:
        """Word the request for the upstream. What the arm sets overrides what the client asks."""
        codec = protocols.codec(self._model.protocol)
        return self._amended(codec, request) if self.passes_through else self._translated(codec, request)

    def _translated(self, codec: protocols.Codec, request: Request) -> dict[str, Any]:
        sampling = {key: self._body[key] for key in ("temperature", "top_p") if self._body.get(key) is not None}
        options = {key: value for key, value in self._options.items() if value}
        if not request.tools:
            options.pop("tool_choice", None)
        encoded = codec.encode(replace(request, messages=_one_system(request.messages)), self._upstream())
        if self._model.protocol == "gemini":
            return gemini.with_client_options(encoded, self.asked, sampling)
        return sampling | encoded | options

    def _amended(self, codec: protocols.Codec, request: Request) -> dict[str, Any]:
        """Keep the client's own body, with the arm's settings and any compaction applied to it."""
        bridge_only = Request(self.cut.bridge if self.cut else (), max_tokens=request.max_tokens)
        ours = codec.encode(bridge_only, self._upstream(cache=False))
        bridge = ours.pop(self.dialect.ENTRIES)
        ours.pop("store", None)  # The client may refer to items that the server kept.
        if self._limit_fields:  # The limit goes under the names that the client used.
            ours = {key: value for key, value in ours.items() if key not in self.dialect.LIMITS}
            ours |= dict.fromkeys(self._limit_fields, request.max_tokens)
        entries = self._body[self.dialect.ENTRIES]
        if self.cut:
            entries = self._compacted(entries, bridge, self.cut)
            if self._model.protocol == "messages" and binds_thinking(self._model.model_id):
                entries = with_thinking_of(request, entries)
        body = dict(self._body)
        for key, value in ours.items():
            body[key] = (body.get(key) or {}) | value if isinstance(value, dict) else value
        body[self.dialect.ENTRIES] = entries
        return body if self._model.reasoning is None else self.dialect.enforce_reasoning(body, ours)

    def _compacted(self, entries: list[Entry], bridge: list[Entry], cut: Compaction) -> list[Entry]:
        origins = [*self.asked.origins, len(entries)]
        head, resume, whole = origins[cut.head], origins[cut.resume], origins[max(cut.resume, cut.images_from)]
        bare = [self.dialect.without_images(entry, DROPPED_IMAGE) for entry in entries[resume:whole]]
        return self.dialect.spliced(entries[:head], entries[head:resume], bridge + bare + entries[whole:])

    async def watch(self, reader: Reader, data: bytes, *, streamed: bool) -> None:
        if self.passes_through and not streamed:
            self._whole = data
        elif self.passes_through and self._streams:
            await self._pass_event(data)
        elif self._streams and streamed and self._model.tool_mode in ("native", "hint"):
            delta = "".join(reader.text[self._texts_sent :])
            self._texts_sent = len(reader.text)
            if delta:
                await self._emit(self.dialect.text(delta))

    async def finish(self, reply: Reply) -> web.StreamResponse:
        if not self._streams:
            body = self._whole or msgspec.json.encode(self.dialect.whole(reply))
            return web.Response(body=body, content_type="application/json")
        if not self._passed_events:
            if reply.message.content and not self.started:
                await self._emit(self.dialect.text(reply.message.content))
            await self._emit(self.dialect.end(reply))
        await self._write(self.dialect.CLOSING)
        return self._response

    async def fail_stream(self, code: str, message: str) -> web.StreamResponse:
        await self._write(_frame(self.dialect.stream_error(code, message)))
        return self._response

    def _upstream(self, **changes: Any) -> ModelSettings:
        return self._model.model_copy(update={"stream": self._streams, **changes})

    async def _pass_event(self, data: bytes) -> None:
        event = msgspec.json.decode(data, type=_EventHead)
        if event.choices == [] and not (self._body.get("stream_options") or {}).get("include_usage"):
            return  # the usage that we asked for, and the client didn't
        self._passed_events = True
        name = f"event: {event.type}\n" if event.type and event.type.isprintable() else ""
        await self._write(name.encode() + b"data: " + data.replace(b"\n", b" ") + b"\n\n")

    async def _emit(self, events: Iterable[Event]) -> None:
        opening = [] if self.started else list(self.dialect.begin())
        await self._write(b"".join(map(_frame, [*opening, *events])))

    async def _write(self, data: bytes) -> None:
        """If the client has left, the reply is still read to its end: it will be billed, so it is recorded."""
        with suppress(ConnectionError):
            if not self.started:
                self.started = True
                await self._response.prepare(self._http)
            await self._response.write(data)


def _check_types(asked: ClientRequest) -> None:
    """Raise if the client sent, say, a number where a message has text."""
    msgspec.convert(msgspec.to_builtins([asked.messages, asked.tools]), tuple[list[Message], list[ToolSpec]])


def _frame(event: Event) -> bytes:
    name = f"event: {event['type']}\n" if "type" in event else ""
    return name.encode() + b"data: " + msgspec.json.encode(event) + b"\n\n"


def _one_system(messages: Sequence[Message]) -> list[Message]:
    """Many chat templates take one system message, at the start."""
    first = next((index for index, message in enumerate(messages) if message.role != "system"), len(messages))
    rest = [replace(message, role="user") if message.role == "system" else message for message in messages[first:]]
    if first == 0:
        return rest
    return [Message("system", "\n\n".join(message.content for message in messages[:first])), *rest]
