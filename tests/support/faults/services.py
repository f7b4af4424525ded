"""All that a study depends on, with faults that can be switched on.

The scripted model gives each item's true result while all is well. If it notices anything amiss, it gives the opposite.
So a fault that reaches an agent, or an agent that drops out of its fleet, changes a score.
"""

import asyncio
import json
import os
import re
from collections import Counter
from contextlib import ExitStack, contextmanager
from functools import partial
from types import SimpleNamespace
from unittest import mock

from aiohttp import web

from fleetable import Stopped, Unavailable
from fleetable.journal.store import Store
from fleetable.sandbox import errors as sandbox_errors
from tests.support.faults.schedules import ARMS, Run
from tests.support.funnels import cards
from tests.support.server import Say, ScriptedServer, call, error

FINE = "all is well"
MAX_TOKENS = 20
TOO_LONG = (
    "This model's maximum context length is 8192 tokens. However, you requested 8201 tokens "
    "(9 in the messages, 8192 in the completion)."
)

_SPOOL = f'#!/usr/bin/env bash\nif test -e "$0.full"; then echo data > /dev/full || exit; fi\necho {FINE}\n'
_RUNNER = '#!/bin/sh\ngrep -qs GOOD "$FLEETABLE_ANSWER" answer || { echo "1 failed in process $$"; exit 1; }\n'
_MCP_TOOL = {"name": "look", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}

current = None
"""The services that are running. A study's own Python files find them here."""


class Services(ScriptedServer):
    """The models, an MCP server and a search provider on one port, and the programs in `bin`."""

    def __init__(self, home):
        global current
        current = self
        self.home = home
        self.bin = home / "bin"
        self.bin.mkdir(parents=True)
        for name, text in {"spool": _SPOOL, "bats": _RUNNER}.items():
            (self.bin / name).write_text(text)
            (self.bin / name).chmod(0o755)
        self.schedule, self.run = None, Run()
        self.memory = {}
        """What the study's tools keep in memory. Each run starts without it, as a new process would."""
        self.struck = set()
        """The faults of the present run that have happened, with "kill" if that has."""
        self._uses = Counter()
        super().__init__(self._reply, keep=False)

    def role(self, name):
        return self.model(max_tokens=MAX_TOKENS) | {"name": f"openai/{name}"}

    @contextmanager
    def during(self, schedule, run):
        self.schedule, self.run, self.memory, self.struck, self._uses = schedule, run, {}, set(), Counter()
        with ExitStack() as stack:
            stack.enter_context(mock.patch.object(Store, "write", self._dying(Store.write)))
            stack.enter_context(mock.patch.object(sandbox_errors, "os", SimpleNamespace(statvfs=self._free_space)))
            try:
                yield
            finally:
                self.run = Run()
                (self.bin / "spool.full").unlink(missing_ok=True)
                if (self.bin / "gone").exists():
                    (self.bin / "gone").rename(self.bin / "bats")

    def fault(self, dependency, text=""):
        """Counts one use of a dependency, and gives the kind of fault that it meets, if any."""
        arm = _arm_in(text)
        for fault in self.run.faults:
            if fault.dependency == dependency and (arm is None or fault.arm in (None, arm)):
                self._uses[fault] += 1
                if fault.after < self._uses[fault] <= fault.after + fault.uses:
                    self.struck.add(fault)
                    return fault.kind
        return None

    def use(self, dependency, text=""):
        """Fails as a user's own tool or sandbox would."""
        kind = self.fault(dependency, text)
        if kind == "dropped":
            raise ConnectionError("the connection was dropped")
        if kind:
            raise Unavailable(f"the {dependency} is down", lasting=kind == "lasting")

    def _dying(self, write):
        """Nothing is written after a kill, so the journal is left as a real one leaves it."""

        def write_or_die(store, function):
            self._uses["write"] += 1
            if self.run.kill_at is not None and self._uses["write"] >= self.run.kill_at:
                self.struck.add("kill")
                raise Stopped("killed")
            return write(store, function)

        return write_or_die

    def _free_space(self, path):
        if (self.bin / "spool.full").exists():  # The command has removed its partial file.
            return SimpleNamespace(f_bavail=5000, f_frsize=4096, f_files=1000, f_favail=1000)
        return os.statvfs(path)

    def _break_the_machine(self):
        """These faults begin at a model call, and last until the run ends."""
        if self.fault("disk"):
            (self.bin / "spool.full").touch()
        if self.fault("runner") and (self.bin / "bats").exists():
            (self.bin / "bats").rename(self.bin / "gone")

    async def _start(self):
        app = web.Application()
        app.add_routes([web.post("/v1/chat/completions", partial(self._handle, "chat"))])
        app.add_routes([web.post("/mcp", self._mcp), web.get("/search", self._search)])
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.05, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        return self._runner.addresses[0][1]

    async def _mcp(self, request):
        message = await request.json()
        if "id" not in message:
            return web.Response(status=202)
        if message["method"] == "tools/call" and (kind := self.fault("mcp", json.dumps(message))):
            return _failure(kind, request)
        results = {
            "initialize": {
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "desk", "version": "1"},
            },
            "tools/list": {"tools": [_MCP_TOOL]},
            "tools/call": {"content": [{"type": "text", "text": FINE}]},
        }
        body = {"error": {"code": -32601, "message": "Method not found"}}
        if message["method"] in results:
            body = {"result": results[message["method"]]}
        return web.json_response({"jsonrpc": "2.0", "id": message["id"], **body})

    async def _search(self, request):
        if kind := self.fault("search", request.query["q"]):
            return _failure(kind, request)
        return web.json_response({"results": [{"url": "page", "title": "News", "content": FINE}]})

    async def _reply(self, seen):
        self._break_the_machine()
        role, text = _role_of(seen), str(seen.turns)
        if kind := self.fault(role, text):
            return _failure(kind, seen.http)
        if role == "user":
            return "Are you sure?"
        if role == "guard":
            return "VERDICT: PASS" if "VERDICT" in text else "PASS"
        if role == "judge":  # It is shown a conversation's earlier answers too.
            return f"VERDICT: {'PASS' if text.rfind('GOOD') > text.rfind('BAD') else 'FAIL'}"
        if role == "referee":
            return self._referee(text)
        arm = _arm_in(seen.system)
        item = min(cards(seen.task).values()) if self.schedule.fleet == "funnel" else _item_in(seen.task)
        succeeds = bool(self.schedule.truth[arm][item])
        if succeeds and arm == "x":  # This arm fails quickly and succeeds slowly.
            await asyncio.sleep(0.004)
        return self._work(seen, role, arm, item, succeeds)

    def _referee(self, text):
        if self.schedule.fleet == "best":
            return "VERDICT: 2"
        if self.schedule.fleet == "swarm":
            return "VERDICT: APPROVE"
        if "Review by" in text:
            return f"VERDICT: {'ACCEPT' if 'it is sound' in text else 'REJECT'}"
        return "it is sound"

    def _work(self, seen, role, arm, item, succeeds):
        fleet, results = self.schedule.fleet, seen.texts("tool")

        def answer(all_is_well):
            return f"{'GOOD' if succeeds == all_is_well else 'BAD'} of arm-{arm}"

        if fleet == "funnel":
            return json.dumps({"reason": "so it is", "keep": succeeds})
        if fleet == "world":
            return call("say", word=answer(True) if role == "worker" else "nothing")
        if fleet == "forum":
            return "done" if results else call("submit", summary=answer(True) if role == "worker" else "nothing new")
        if fleet == "swarm":
            plan = [call("bash", command=f"spool && echo {answer(True)} > answer"), call("submit", summary="a change")]
            return [*plan, "done"][len(results)]
        if "delegate" in seen.tools:
            if not results:
                return call("delegate", objective=f"Case {item}.")
            return results[0] if results[0] in (answer(True), answer(False)) else answer(False)

        who = f"arm-{arm} {item} {seen.body.get('seed')}"
        plan = {
            None: [],
            "tool": [call("look", who=who)],
            "mcp": [call("look", who=who)],
            "search": [call("web_search", query=who)],
            "cart": [call("put", who=who), call("look_in_cart", who=who)],
            "environment": [call("put", who=who), call("look_in_cart", who=who)],
            "disk": [call("bash", command="spool")],
            "remote": [call("bash", command=f"echo {FINE} # {who}")],
        }[self.schedule.tool]
        if len(results) < len(plan):
            return plan[len(results)]
        all_is_well = all(FINE in result for result in results) and set(seen.texts("user")[1:]) <= {"Are you sure?"}
        dissents = fleet in ("vote", "best") and role == "model"
        is_hasty = fleet == "conversation" and seen.last != "Are you sure?"
        return answer(all_is_well and not dissents and not is_hasty)


def _role_of(seen):
    """Workers are the agents that a fleet can't get its true result without, though it could go on."""
    name = seen.body["model"]
    if name != "model":
        return name
    if "<finding>" in seen.task or "VERDICT" in seen.task:
        return "referee"
    return "worker" if seen.body.get("seed") or "You are peer-1" in seen.system else "model"


def _arm_in(text):
    return next((arm for arm in ARMS if f"arm-{arm}" in text), None)


def _item_in(text):
    return int(re.search(r"Case (\d+)", text)[1])


def _failure(kind, request):
    if kind == "dropped":
        request.transport.abort()
        return web.Response()
    if kind == "empty":
        return Say(output=0)
    if kind == "max_tokens":
        return error(400, TOO_LONG)
    if kind == "daily quota":
        return error(429, "Rate limit reached on requests per day (RPD).")
    return error(int(kind))
