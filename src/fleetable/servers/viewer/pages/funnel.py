"""These pages show a funnel's accounts, and take verdicts on what came out of it."""

import math

from fleetable.apps.funnel.results.summary import summarise
from fleetable.apps.funnel.results.why import why
from fleetable.apps.funnel.verification.verdicts import record_verdict, shortlist
from fleetable.servers.viewer.visit import Page, Redirect, Visit, link

ROWS = 50


def page(visit: Visit) -> Page:
    root = visit.viewer.funnel
    found = summarise(root)
    stages = found["stages"] if found else []
    most = math.log1p(max([1, *(stage["in"] for stage in stages)]))
    widths = [[100 * math.log1p(stage[end]) / most for end in ("in", "out")] for stage in stages]
    return Page("funnel", {"funnel": found, "widths": widths, "part": visit.paged(shortlist(root), ROWS)})


def verify(visit: Visit) -> Page:
    """Until a candidate has its verdict, nothing shows what the agents made of it."""
    sent = {entry["candidate"]: entry for entry in shortlist(visit.viewer.funnel)}
    queue = list(sent)
    done = [id for id, entry in sent.items() if entry["verdict"]]
    chosen = visit.choice("candidate", sent) or visit.next_to_do(queue, done)
    return Page("verify", {"sent": sent, "queue": queue, "done": done, "chosen": chosen})


def fate(visit: Visit) -> Page | Redirect:
    found = why(visit.viewer.funnel, visit.text("candidate"))
    if not found["verification"] and (found["audited"] or found["status"] == "pending"):
        return Redirect(link("/verify", candidate=found["candidate"]))
    return Page("why", {"fate": found})


def give(visit: Visit) -> Redirect:
    candidate = visit.given.get("candidate", "")
    by = visit.name("by")
    note = visit.text("note").replace("\r\n", "\n")
    record_verdict(visit.viewer.funnel, candidate, visit.text("verdict"), visit.text("usd"), note, by)
    return Redirect(link("/verify", by=by, after=candidate))
