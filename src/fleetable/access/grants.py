"""Requests for more rights, and what people made of them. Each change is one transaction, across processes."""

import time
from typing import Any, Literal, TypedDict, Unpack

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, select

from fleetable.access.audit import Decision, Record, append
from fleetable.core.errors import InputError, suggest
from fleetable.core.outdated import Outdated
from fleetable.journal.rows import insert_new
from fleetable.journal.schema import grants

Scope = Literal["call", "agent", "study"]
Answer = Literal["granted", "denied", "revoked"]
Status = Literal["waiting", "granted", "denied", "timed out", "revoked", "expired", "spent"]

_DECISIONS: dict[Answer, Decision] = {"granted": "grant", "denied": "deny", "revoked": "revoke"}


class Terms(TypedDict, total=False):
    """The limits that a person sets on a grant."""

    expires: float
    uses: int | None
    scope: Scope | None


class Grant(Struct):
    """An agent's request to use a tool, and the terms on which it was granted, if it was."""

    id: str
    trial: str
    agent: str
    on_behalf_of: str
    tool: str
    reason: str
    arguments: dict[str, Any] | None
    deadline: float
    state: Literal["waiting", "granted", "denied", "timed out", "revoked"] = "waiting"
    by: str | None = None
    scope: Scope = "agent"
    expires: float = 0
    uses: int | None = 1
    used: list[str] = []
    """The steps that spent it. A step that runs again after a crash spends no second use."""
    revoked_by: str | None = None

    def is_live(self, step: str = "") -> bool:
        has_use = self.uses is None or len(self.used) < self.uses or step in self.used
        return self.state == "granted" and time.time() < self.expires and has_use

    def reaches(self, trial: str, agent: str) -> bool:
        return self.scope == "study" or (self.trial, self.agent) == (trial, agent)

    def covers(self, arguments: dict[str, Any]) -> bool:
        return self.scope != "call" or self.arguments == arguments

    def status(self) -> Status:
        """The state, with what time and use have made of it since it was stored."""
        if self.state == "granted" and not self.is_live():
            return "expired" if time.time() >= self.expires else "spent"
        return "timed out" if self.state == "waiting" and time.time() >= self.deadline else self.state


def read_grants(connection: Connection, **where: str) -> list[Grant]:
    return [
        msgspec.json.decode(body, type=Grant) for body in connection.scalars(select(grants.c.body).filter_by(**where))
    ]


def ask(connection: Connection, request: Grant) -> Grant:
    """Store a request, and return how it stands. Asking again after a restart keeps the first deadline."""
    insert_new(grants)(connection, [(request.id, request.tool, request.state, msgspec.json.encode(request))])
    (found,) = read_grants(connection, id=request.id)
    if found.state == "waiting" and time.time() >= found.deadline:
        found.state = "timed out"
        found.by = "timeout"
        _save(connection, found, "deny")
    return found


def answer(connection: Connection, id: str, by: str, state: Answer, **terms: Unpack[Terms]) -> Grant:
    """Record a person's answer to a request that is waiting, or the revocation of a grant."""
    _lock(connection, id=id)
    found = read_grants(connection, id=id)
    if not found:
        waiting = [grant.id for grant in read_grants(connection, state="waiting")]
        raise InputError(f"There is no request `{id}`. {suggest(id, waiting)}")
    request = found[0]
    if request.status() != ("granted" if state == "revoked" else "waiting"):
        raise Outdated(f"The request {id} is {request.status()}{_answered_by(request)}, so it can't be {state}.")
    if terms.get("scope") == "call" and request.arguments is None:
        raise InputError(f"The request {id} names no arguments, so there is no one call to grant. Use --scope agent.")
    if not terms.get("scope"):
        terms["scope"] = "call" if state == "granted" and request.arguments is not None else request.scope
    who = {"revoked_by": by} if state == "revoked" else {"by": by}
    grant = msgspec.structs.replace(request, state=state, **who, **terms)
    _save(connection, grant, _DECISIONS[state])
    return grant


def _answered_by(grant: Grant) -> str:
    person = grant.revoked_by or grant.by
    return f" by {person}" if person and grant.status() in _DECISIONS else ""


def find(
    connection: Connection, trial: str, agent: str, tool: str, arguments: dict[str, Any], step: str, *, spend: bool
) -> Grant | None:
    """The live grant that allows this call: one that this step already spent, or else the first to expire."""
    if spend:
        _lock(connection, tool=tool, state="granted")
    granted = read_grants(connection, tool=tool, state="granted")
    for grant in sorted(granted, key=lambda grant: (step not in grant.used, grant.expires)):
        if grant.is_live(step) and grant.reaches(trial, agent) and grant.covers(arguments):
            if spend and grant.uses is not None and step not in grant.used:
                grant.used = [*grant.used, step]
                _save(connection, grant)
            return grant
    return None


def _lock(connection: Connection, **where: str) -> None:
    """Write before reading, so that two processes can't both take a last use."""
    connection.execute(grants.update().filter_by(**where).values(tool=grants.c.tool))


def _save(connection: Connection, grant: Grant, decision: Decision | None = None) -> None:
    connection.execute(
        grants.update().filter_by(id=grant.id).values(state=grant.state, body=msgspec.json.encode(grant))
    )
    if decision:
        record = Record(
            agent=grant.agent,
            on_behalf_of=grant.on_behalf_of,
            authorized_by=grant.revoked_by or grant.by or "",
            tool=grant.tool,
            decision=decision,
            purpose=grant.reason,
            expires=grant.expires or None,
            reason=f"request {grant.id}",
            trial=grant.trial,
        )
        append(connection, [record])
