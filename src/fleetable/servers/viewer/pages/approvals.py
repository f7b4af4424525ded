"""On this page, people answer agents' requests for rights."""

import getpass
import time

from fleetable.access import grants
from fleetable.core.errors import InputError
from fleetable.servers.viewer.visit import Page, Redirect, Visit, link

DURATIONS = {600: "10 minutes", 3600: "1 hour", 28_800: "8 hours", 86_400: "1 day"}
SCOPES: dict[str, grants.Scope] = {"call": "call", "agent": "agent", "study": "study"}
ROWS = 50
MAX_USES = 1_000_000


def page(visit: Visit) -> Page:
    found = sorted(grants.read_grants(visit.connection), key=lambda grant: grant.deadline)
    waiting = [grant for grant in found if grant.status() == "waiting"]
    rest = sorted((g for g in reversed(found) if g.status() != "waiting"), key=lambda grant: not grant.is_live())
    values = {"asked": waiting[:ROWS], "part": visit.paged(rest, ROWS), "durations": DURATIONS}
    return Page("requests", values | {"by": visit.text("by") or getpass.getuser()})


def answer(visit: Visit) -> Redirect:
    id = visit.text("id")
    by = visit.name("by")
    connection = visit.connection
    match visit.text("answer"):
        case "grant":
            seconds = int(visit.choice("seconds", list(map(str, DURATIONS)), "3600"))
            uses = visit.integer("uses", 1, -1, MAX_USES)
            if uses < 0:
                raise InputError("Uses can't be negative. Give 0 for any number.")
            scope = SCOPES.get(visit.choice("scope", SCOPES))
            grants.answer(connection, id, by, "granted", expires=time.time() + seconds, uses=uses or None, scope=scope)
        case "deny":
            grants.answer(connection, id, by, "denied")
        case "revoke":
            grants.answer(connection, id, by, "revoked")
        case _:
            raise InputError("The answer is grant, deny or revoke.")
    return Redirect(link("/requests", by=by))
