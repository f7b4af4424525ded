"""Cedar policies over a tool, its arguments and the time. Whatever is not granted, or goes wrong, is denied."""

import json
import logging
import re
from collections.abc import Collection, Iterator
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from importlib.resources import files
from typing import Any, Literal, NamedTuple, Protocol

import msgspec

from fleetable.access.settings import PRESETS
from fleetable.access.shell import read_shell
from fleetable.core.errors import InputError, suggest
from fleetable.core.files import read_text
from fleetable.core.folder import Folder

log = logging.getLogger(__name__)

MAX_BYTES = 200_000
MAX_NESTING = 32
_RESERVED = ("__entity", "__extn", "__expr")


class Actor(Protocol):
    """Who makes a call: an agent, and the person whom it acts for."""

    @property
    def agent(self) -> str: ...

    @property
    def principal(self) -> str: ...


class ToolResource(NamedTuple):
    """A tool, as a policy sees it."""

    name: str
    read_only: bool = False
    sandboxed: bool = False
    builtin: bool = False


class Ruling(NamedTuple):
    """What a policy decided, and which of its rules did so."""

    effect: Literal["permitted", "not granted", "forbidden", "error"]
    """Only `not granted` can be lifted by a person."""
    by: str
    detail: str = ""


class Policy:
    def __init__(self, name: str, text: str) -> None:
        import cedarpy  # it is slow to load, and most studies have no policy

        self.name = name
        if max(_depths(text), default=0) > MAX_NESTING:  # Cedar's parser would overflow its stack
            raise InputError(f"brackets are nested deeper than the limit of {MAX_NESTING}.", name)
        try:
            self._rules = cedarpy.PolicySet.from_str(text)
        except ValueError as error:
            raise InputError(
                f"broken Cedar: {error}. Mend the rule that starts here.", name, _broken_line(text)
            ) from None
        self._tree = json.loads(cedarpy.policies_to_json_str(text))
        if wrong := {kind for kind, _ in _entities(self._tree)} - {"Action", "Agent", "Tool"}:
            raise InputError(
                f'`{min(wrong)}::` would never match. Write Action::"tool", Agent::"name" or Tool::"tool".', name
            )
        relaxed = {id: _relaxed(rule) for id, rule in self._tree["staticPolicies"].items()}
        kept = {id: rule for id, rule in relaxed.items() if rule}
        self._relaxed_rules = cedarpy.PolicySet.from_json_str(json.dumps(self._tree | {"staticPolicies": kept}))

    def decide(self, who: Actor, tool: ToolResource, arguments: dict[str, Any], now: float) -> Ruling:
        """Rule on one call."""
        moment = datetime.fromtimestamp(now, UTC)
        try:
            context = {
                "args": _to_cedar(arguments, 0),
                "time": {
                    "hour": moment.hour,
                    "minute": moment.minute,
                    "weekday": moment.isoweekday(),
                    "unix": int(now),
                },
            }
        except ValueError as error:
            return Ruling("error", self.name, str(error))
        if tool.name == "bash" and isinstance(arguments.get("command"), str):
            context["shell"] = read_shell(arguments["command"])._asdict()
        return self._ask(self._rules, who, tool, context)

    def at_best(self, who: Actor, tool: ToolResource) -> Ruling:
        """Rule as if the arguments and time were the most favourable. This decides what is shown, never what runs."""
        return self._ask(self._relaxed_rules, who, tool, {})

    def warn_of_unknown_tools(self, names: Collection[str]) -> None:
        for name in sorted({id for kind, id in _entities(self._tree) if kind != "Agent"} - set(names)):
            log.warning("%s names the tool `%s`, which no arm has. %s", self.name, name, suggest(name, names))

    def _ask(self, rules: Any, who: Actor, tool: ToolResource, context: dict[str, Any]) -> Ruling:
        import cedarpy

        request = {"principal": {"type": "Agent", "id": who.agent}, "action": {"type": "Action", "id": tool.name}}
        request |= {"resource": {"type": "Tool", "id": tool.name}, "context": msgspec.json.encode(context).decode()}
        result = cedarpy.is_authorized(request, rules, _cedar_entities(who.agent, who.principal, tool))
        found = result.diagnostics
        # Cedar skips a rule that errors, so a broken `forbid` would let the call through.
        if found.errors or result.decision == cedarpy.Decision.NoDecision:
            return Ruling("error", self.name, "; ".join(found.errors))
        names = ", ".join(found.id_annotations_by_reason.get(reason) or reason for reason in sorted(found.reasons))
        by = f"{self.name} ({names})" if names else self.name
        if result.allowed:
            return Ruling("permitted", by)
        return Ruling("forbidden" if names else "not granted", by)


def load_policy(name: str, folder: Folder) -> Policy:
    """The policy of a preset's name, or of a file in the study."""
    return folder.once(("policy", name), lambda: Policy(name, _policy_text(name, folder)))


def _policy_text(name: str, folder: Folder) -> str:
    if name in PRESETS:
        return files("fleetable.access").joinpath(f"presets/{name}.cedar").read_text()
    return read_text(folder.path(name), MAX_BYTES)


@lru_cache(4096)
def _cedar_entities(agent: str, principal: str, tool: ToolResource) -> Any:
    import cedarpy

    entities = [
        ({"type": "Agent", "id": agent}, {"name": agent, "on_behalf_of": principal}),
        ({"type": "Tool", "id": tool.name}, tool._asdict()),
    ]
    return cedarpy.Entities.from_json_str(
        json.dumps([{"uid": uid, "attrs": attrs, "parents": []} for uid, attrs in entities])
    )


def _to_cedar(value: Any, depth: int) -> Any:
    """Cedar has no null, no float and no long integer. A number that it can't hold becomes text, so comparing it denies."""
    if depth > MAX_NESTING:
        raise ValueError(f"the arguments are nested deeper than the limit of {MAX_NESTING}")
    if isinstance(value, dict):
        if any(key in value for key in _RESERVED):
            raise ValueError("the arguments hold a key that Cedar reserves")
        return {key: _to_cedar(part, depth + 1) for key, part in value.items() if part is not None}
    if isinstance(value, list):
        return [_to_cedar(part, depth + 1) for part in value if part is not None]
    if isinstance(value, str | bool):
        return value
    if abs(value) < 2**63 and value == int(value):
        return int(value)
    digits = format(Decimal(repr(value)), "f")
    return {"__extn": {"fn": "decimal", "arg": digits}} if re.fullmatch(r"-?\d{1,14}\.\d{1,4}", digits) else digits


def _relaxed(rule: dict[str, Any]) -> dict[str, Any] | None:
    """Strip a permit of its conditions on the call. A forbid is dropped if it has any."""

    def parts(kind: str, body: dict[str, Any]) -> list[dict[str, Any]]:
        if kind == "when" and "&&" in body:
            return parts(kind, body["&&"]["left"]) + parts(kind, body["&&"]["right"])
        return [{"kind": kind, "body": body}]

    conditions = [part for condition in rule["conditions"] for part in parts(condition["kind"], condition["body"])]
    fixed = [condition for condition in conditions if '{"Var": "context"}' not in json.dumps(condition)]
    return rule | {"conditions": fixed} if rule["effect"] == "permit" or fixed == conditions else None


def _entities(tree: Any) -> Iterator[tuple[str, str]]:
    """The type and id of each entity that a policy names."""
    if isinstance(tree, dict):
        if tree.keys() == {"type", "id"} and isinstance(tree["type"], str):
            yield tree["type"], tree["id"]
        tree = list(tree.values())
    if isinstance(tree, list):
        for part in tree:
            yield from _entities(part)


def _depths(text: str) -> Iterator[int]:
    """How deep the brackets are at each bracket, string and comment."""
    depth = 0
    for token in re.findall(r'"(?:\\.|[^"\\])*"|//.*|[\[\](){}]', text):
        if token in "([{":
            depth += 1
        elif token in ")]}":
            depth -= 1
        yield depth


def _broken_line(text: str) -> int:
    """The line on which the first broken rule starts. Cedar's error gives no place, so each rule is parsed alone."""
    import cedarpy

    lines = text.splitlines()
    start = 0
    for end, line in enumerate(lines, 1):
        if end == start + 1 and line.strip()[:2] in ("", "//"):
            start = end
        elif line.partition("//")[0].rstrip().endswith(";"):
            try:
                cedarpy.PolicySet.from_str("\n".join(lines[start:end]))
            except ValueError:
                break
            start = end
    return start + 1
