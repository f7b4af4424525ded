"""Asking a person for more rights."""

import asyncio
import logging
import time
from collections.abc import Sequence
from typing import Any

from fleetable.access import grants
from fleetable.agent.tools.context import ToolContext
from fleetable.agent.tools.tool import Tool, ToolError, Traits, as_json, schema_check
from fleetable.core.errors import shorten
from fleetable.core.hashing import digest
from fleetable.core.messages import ToolSpec

log = logging.getLogger(__name__)

NAME = "request_access"
POLL_SECONDS = 0.25


def request_tool(offered: Sequence[Tool]) -> Tool:
    """Make the tool `request_access`. It names the tools that a person could grant, and no others."""
    properties = {
        "tool": {"type": "string", "enum": [tool.spec.name for tool in offered]},
        "reason": {"type": "string", "minLength": 1, "maxLength": 2000},
        "arguments": {"type": "object", "description": "The exact call, if you know it."},
    }
    schema = {"type": "object", "properties": properties, "required": ["tool", "reason"]}
    listed = "".join(f"\n{tool.spec.name}: {shorten(tool.spec.description, 100)}" for tool in offered)

    async def run(context: ToolContext, asked: dict[str, Any]) -> str:
        tool = next(tool for tool in offered if tool.spec.name == asked["tool"])
        exact = asked.get("arguments")
        grant = await ask_person(context, tool, asked["reason"], None if exact is None else tool.check(exact))
        if grant.state != "granted":
            raise ToolError(outcome(grant))
        return outcome(grant)

    spec = ToolSpec(NAME, f"Ask a person for the right to use a tool, and wait for the answer.{listed}", schema)
    return Tool(spec, schema_check(schema), run, Traits(read_only=True, repeatable=True, builtin=True, asks=True))


async def ask_person(context: ToolContext, tool: Tool, reason: str, arguments: dict[str, Any] | None) -> grants.Grant:
    """The request is in the journal, so it outlives a restart, and `fleetable approve` answers it from any process."""
    trial_id, name = context.trial.log.trial, tool.spec.name
    given = None if arguments is None else as_json(arguments)
    request_id = digest(trial_id, context.name, len(context.conversation.history), name, reason, given)[:10]
    deadline = time.time() + context.settings.elevation_seconds
    request = grants.Grant(
        request_id, trial_id, context.name, context.identity.principal, name, reason, given, deadline
    )
    log.info("Request %s: %s asks for %s. Answer with `fleetable approve`.", request_id, context.name, name)
    while True:
        request = await context.runtime.writer.call(lambda db, request=request: grants.ask(db, request))
        if request.state != "waiting":
            return request
        await asyncio.sleep(POLL_SECONDS)
        context.runtime.ledger.check()


def outcome(grant: grants.Grant) -> str:
    """Return what the agent is told of a person's answer."""
    if grant.state != "granted":
        return f"The request for {grant.tool} was not granted ({grant.state}). Go on without it."
    uses = {None: "any number of uses", 1: "1 use"}.get(grant.uses, f"{grant.uses} uses")
    if grant.scope == "call":
        uses += " with exactly those arguments"
    return f"A person granted {grant.tool}, for {uses}. You can call it now."
