"""The class of each turn of an agent that has tools: did the call that the model meant reach the harness?"""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec

from fleetable.agent.tools.tool import ToolError, schema_check
from fleetable.core.errors import shorten, suggest
from fleetable.core.messages import ToolCall, ToolSpec, decode_object
from fleetable.models.calls import Reply
from fleetable.models.tool_modes import calls_in_text

Check = Callable[[dict[str, Any]], dict[str, Any]]

VALID = "valid_call"
FAULTY = ("invented_tool", "bad_arguments", "call_in_text", "unparseable", "cut_off")
PROSE = "prose"
NO_RESPONSE = "no_response"
"""This turn is the server's fault and not the model's, so it counts in no share."""


class Refusal(ToolError):
    """A call that was not run, and the class of turn that it makes."""

    def __init__(self, kind: str, text: str) -> None:
        super().__init__(text)
        self.kind = kind


def admit(call: ToolCall, checks: Mapping[str, Check]) -> dict[str, Any]:
    """Return a call's arguments, as its tool will get them."""
    if not call.name:
        raise Refusal("unparseable", "The call can't be read. It should be JSON, with `name` and `arguments`.")
    if call.name not in checks:
        raise Refusal(
            "invented_tool", f"There is no tool `{shorten(call.name, 80)}`. {suggest(call.name[:80], checks)}"
        )
    try:
        return checks[call.name](decode_object(call.arguments))
    except (msgspec.DecodeError, RecursionError) as error:
        raise Refusal("unparseable", f"The arguments are not a JSON object: {error}") from None
    except ToolError as error:
        raise Refusal("bad_arguments", f"Bad arguments: {shorten(str(error), 600)}") from None


def schema_checks(tools: Iterable[ToolSpec]) -> dict[str, Check]:
    return {tool.name: lambda arguments, tool=tool: schema_check(tool.parameters)(arguments) for tool in tools}


def classify(reply: Reply, checks: Mapping[str, Check]) -> str:
    """A turn with several calls takes the class of its first faulty one."""
    message = reply.message
    if reply.stop in ("length", "allowance"):
        return "cut_off"
    try:
        for call in message.tool_calls:
            admit(call, checks)
    except Refusal as refusal:
        return refusal.kind
    if message.tool_calls:
        return VALID
    if calls := calls_in_text(message.content, checks)[1]:
        return "call_in_text" if all(call.name for call in calls) else "unparseable"
    name = "|".join(map(re.escape, checks))
    written = rf'"name"\s*:\s*"(?:{name})"|<function=|\[TOOL_CALLS\]|^\W{{0,3}}(?:{name})\('
    return "call_in_text" if re.search(written, message.content, re.MULTILINE) else PROSE
