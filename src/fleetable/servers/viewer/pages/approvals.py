"""On this page, people answer agents' requests for rights."""

import time

from fleetable.access import grants
from fleetable.core.errors import InputError
from fleetable.core.outdated import Outdated
from fleetable.servers.viewer.visit import Page, Redirect, Visit, link

DURATIONS = {600: "10 minutes", 3600: "1 hour", 28_800: "8 hours", 86_400: "1 day"}
SCOPES: dict[str, grants.Scope] = {"call": "call", "agent": "agent", "study": "study"}
ANSWERS: dict[str, grants.Answer] = {"grant": "granted", "deny": "denied", "revoke": "revoked"}
ROWS = 50
MAX_USES = 1_000_000


def page(visit: Visit) -> Page:
    found = sorted(grants.read_grants(visit.connection), key=lambda grant: grant.deadline)
    waiting = [grant for grant in found if grant.status() == "waiting"]
    rest = sorted((g for g in reversed(found) if g.status() != "waiting"), key=lambda grant: not grant.is_live())
    return Page(
        "requests",
        {
            "asked": waiting[:ROWS],
            "part": visit.paged(rest, ROWS),
            "durations": DURATIONS,
            "answered": next((grant for grant in rest if grant.id == visit.text("answered")), None),
            "withheld": {grant.id for grant in found if _may_be_held_out(visit, grant)},
        },
    )


def answer(visit: Visit) -> Redirect:
    id, by, state = visit.text("id"), visit.name("by"), ANSWERS.get(visit.text("answer"))
    if not state:
        raise InputError("The answer is grant, deny or revoke.")
    try:
        grants.answer(visit.connection, id, by, state, **(_terms(visit) if state == "granted" else {}))
    except Outdated:
        (grant,) = grants.read_grants(visit.connection, id=id)
        if (grant.state, grant.revoked_by or grant.by) != (state, by):  # Otherwise it is the same answer, sent twice.
            raise
    return Redirect(link("/requests", answered=id))


def _terms(visit: Visit) -> grants.Terms:
    seconds = int(visit.choice("seconds", list(map(str, DURATIONS)), "3600"))
    uses = visit.integer("uses", 1, -1, MAX_USES)
    if uses < 0:
        raise InputError("Uses can't be negative. Give 0 for any number.")
    return {"expires": time.time() + seconds, "uses": uses or None, "scope": SCOPES.get(visit.choice("scope", SCOPES))}


def _may_be_held_out(visit: Visit, grant: grants.Grant) -> bool:
    """A request's reason and arguments can quote its item."""
    snapshot = visit.snapshot
    return len(snapshot.design.items) < len(snapshot.design.all_items) and grant.trial not in snapshot.layout.places
