"""A scripted model behind a real HTTP server. It shares no code with the package's own protocol modules."""

import asyncio
import inspect
import json
import threading
from dataclasses import dataclass, field
from functools import partial

from aiohttp import web

from tests.support.vendors import clouds, replies, rules, sdk_types

VENDORS = {"chat": "openai", "messages": "anthropic", "responses": "openai-responses"}


@dataclass
class Say:
    text: str = ""
    calls: list = field(default_factory=list)
    """Pairs of a name and its arguments."""
    stop: str = "end"
    prompt: int | None = None
    output: int = 5
    cached: int = 0
    model: str = "scripted"


def call(name, /, **arguments):
    return Say(calls=[(name, arguments)])


def error(status, message="it failed", headers=None, **fields):
    return web.json_response({"error": {"message": message, **fields}}, status=status, headers=headers)


def sse(*events):
    """A stream of exactly these events."""
    return web.Response(body=b"".join(map(_frame, events)), content_type="text/event-stream")


def _frame(event):
    name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
    return f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()


def _text(content):
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content or [])


@dataclass
class Seen:
    protocol: str
    body: dict
    headers: dict
    size: int
    http: web.Request
    from_url: dict = field(default_factory=dict)
    """The fields of `body` that came in the URL."""

    @property
    def entries(self):
        return self.body.get("messages") or self.body.get("contents") or self.body["input"]

    @property
    def turns(self):
        """The conversation as pairs of a role and its text, whatever the protocol."""
        if self.protocol == "gemini":
            return list(_gemini_turns(self.body))
        opening = self.body.get("system") or self.body.get("instructions")
        found = [("system", _text(opening))] if opening else []
        entries = self.entries
        for entry in [{"role": "user", "content": entries}] if isinstance(entries, str) else entries:
            blocks = entry.get("content") if isinstance(entry.get("content"), list) else []
            results = [("tool", _text(block.get("content"))) for block in blocks if block.get("type") == "tool_result"]
            if entry.get("type") == "function_call_output":
                found.append(("tool", _text(entry["output"])))
            elif entry.get("type") == "function_call":
                found += [("assistant", "")] * (found[-1][0] != "assistant")
            elif "role" in entry:
                text = _text(entry.get("content"))
                found += results + [(entry["role"], text)] * bool(text or not results)
        return found

    def texts(self, role):
        return [text for who, text in self.turns if who == role]

    @property
    def system(self):
        return "".join(self.texts("system"))

    @property
    def task(self):
        return self.texts("user")[0]

    @property
    def last(self):
        return self.turns[-1][1]

    @property
    def turn(self):
        return len(self.texts("assistant"))

    @property
    def tools(self):
        tools = [each for tool in self.body.get("tools", []) for each in tool.get("functionDeclarations", [tool])]
        return [tool.get("function", tool).get("name") for tool in tools]


def _gemini_turns(body):
    if "systemInstruction" in body:
        yield "system", _text(body["systemInstruction"]["parts"])
    for turn in body["contents"]:
        results = [part["functionResponse"]["response"] for part in turn["parts"] if "functionResponse" in part]
        yield from (("tool", result.get("output", result.get("error"))) for result in results)
        if _text(turn["parts"]) or not results:
            yield "assistant" if turn["role"] == "model" else "user", _text(turn["parts"])


def in_order(*replies):
    """A script that gives each conversation these replies, and then repeats the last."""
    return lambda seen: replies[min(seen.turn, len(replies) - 1)]


class ScriptedServer:
    """A `strict` one refuses what a vendor would, and passes its replies through the SDK's types. Benchmarks' don't."""

    def __init__(self, script=lambda seen: "ok", keep=True, strict=False):
        self.strict, self.refusals = strict, []
        self.script, self.requests, self.keep = script, [], keep
        self.active = self.peak = self.count = 0
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.port = asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        self.url = f"http://127.0.0.1:{self.port}"

    def model(self, protocol="chat", **settings):
        if self.strict:
            sdk_types.load(protocol)
        base_url = self.url if protocol in ("messages", "gemini") else f"{self.url}/v1"
        return {"name": f"{VENDORS.get(protocol, protocol)}/scripted", "base_url": base_url, **settings}

    def take_refusals(self):
        """Give the words of each refusal so far. A test fails if it leaves any untaken."""
        taken, self.refusals = self.refusals, []
        return taken

    def close(self):
        if self._thread.is_alive():
            asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()

    def routes(self):
        return [web.post(path, partial(self._handle, protocol)) for path, protocol in clouds.ROUTES.items()]

    async def _start(self):
        app = web.Application(client_max_size=2**28)
        app.add_routes(self.routes())
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.05, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=4096).start()
        return self._runner.addresses[0][1]

    async def _handle(self, protocol, request):
        raw = await request.read()
        sent, from_url = json.loads(raw), clouds.fields_in_url(request)
        body = {key: value for key, value in (sent | from_url).items() if key != "anthropic_version"}
        seen = Seen(protocol, body, dict(request.headers), len(raw), request, from_url)
        self.requests += [seen] * self.keep
        self.count += 1
        if self.strict and (refusal := self._refusal(seen, sent)):
            self.refusals.append(refusal[1])
            return error(*refusal)
        self.active += 1
        self.peak = max(self.peak, self.active)
        try:
            reply = self.script(seen)
            reply = await reply if inspect.isawaitable(reply) else reply
        finally:
            self.active -= 1
        if isinstance(reply, web.StreamResponse):
            return reply
        if isinstance(reply, dict):
            return web.json_response(reply)
        return self._say(seen, Say(reply) if isinstance(reply, str) else reply)

    def _refusal(self, seen, sent):
        words = clouds.host_refusal(seen.http, seen.protocol, sent)
        return (400, words) if words else rules.refusal(seen)

    def _say(self, seen, say):
        whole, events = replies.build(seen, say)
        if not seen.body.get("stream"):
            return web.json_response(replies.through_sdk(seen.protocol, whole) if self.strict else whole)
        if self.strict:
            events = [replies.through_sdk(seen.protocol, event, is_event=True) for event in events]
        return clouds.aws_stream(*events) if seen.http.path.startswith("/model/") else sse(*events)
