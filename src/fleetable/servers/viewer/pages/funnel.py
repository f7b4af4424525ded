"""These pages show a funnel's accounts, and take verdicts on what came out of it."""

import math
from collections import Counter

from fleetable.apps.funnel.history import funnel_folder, journal, read_verdicts
from fleetable.apps.funnel.results.summary import summarise
from fleetable.apps.funnel.results.why import departures, why
from fleetable.apps.funnel.results.wording import other_costs
from fleetable.apps.funnel.verification import verdicts
from fleetable.servers.viewer.visit import Page, Redirect, Visit, link

ROWS = 50


def page(visit: Visit) -> Page:
    root = visit.viewer.funnel
    found, sent = summarise(root), verdicts.shortlist(root)
    stages = found["stages"] if found else []
    most = math.log1p(max([1, *(stage["in"] for stage in stages)]))
    with journal(funnel_folder(root)) as connection:
        given = read_verdicts(connection)
    current = {entry["candidate"] for entry in sent}
    return Page(
        "funnel",
        {
            "funnel": found,
            "widths": [[100 * math.log1p(stage[end]) / most for end in ("in", "out")] for stage in stages],
            "part": visit.paged(sent, ROWS),
            "other_costs": list(other_costs(found)) if found else [],
            "withdrawn": {id: verdicts.verdict_data(one) for id, one in given.items() if id not in current},
        },
    )


def candidates(visit: Visit) -> Page:
    found = list(departures(visit.viewer.funnel, visit.text("q")))
    stage, status = visit.text("stage"), visit.text("status")
    chosen = [one for one in found if stage in ("", one.stage) and status in ("", one.status)]
    stages, statuses = Counter(one.stage for one in found), Counter(one.status for one in found)
    return Page("candidates", {"part": visit.paged(chosen, ROWS), "stages": stages, "statuses": statuses})


def verify(visit: Visit) -> Page:
    """Until a candidate has its verdict, nothing shows what the agents made of it."""
    with journal(funnel_folder(visit.viewer.funnel)) as connection:
        sent = {entry["candidate"]: entry for entry in verdicts.shortlist(visit.viewer.funnel)}
        queue = list(sent)
        done = [id for id, entry in sent.items() if entry["verdict"]]
        chosen = visit.choice("candidate", sent) or visit.next_to_do(queue, done)
        history = [verdicts.verdict_data(one) | {"time": one.time} for one in verdicts.verdicts_on(connection, chosen)]
    values = {"sent": sent, "queue": queue, "done": done, "chosen": chosen, "history": history}
    return Page("verify", values | {"address": chosen and visit.here(candidate=chosen, after=None)})


def fate(visit: Visit) -> Page | Redirect:
    found = why(visit.viewer.funnel, visit.text("candidate"))
    if not found["verification"] and (found["audited"] or found["status"] == "pending"):
        return Redirect(link("/verify", candidate=found["candidate"]))
    return Page("why", {"fate": found})


def give(visit: Visit) -> Redirect:
    candidate, by = visit.given.get("candidate", ""), visit.name("by")
    note = visit.text("note").replace("\r\n", "\n")
    verdict = verdicts.required(verdicts.read_verdict(visit.text("verdict"), visit.text("usd"), note, by))
    verdicts.record_answer(visit.viewer.funnel, candidate, verdict, visit.seen)
    return Redirect(link("/verify", after=candidate))
