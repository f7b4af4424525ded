"""These pages show what a fleet's agents shared: the board, ledgers such as claims, and every change."""

from collections import Counter
from typing import NamedTuple

import msgspec

from fleetable.fleets.shared import CHANGE, Change
from fleetable.journal.browse import read_steps_like
from fleetable.journal.steps import Step
from fleetable.servers.viewer.ledgers import LEDGERS, TONES, RecordedChange
from fleetable.servers.viewer.trial_view import TrialView
from fleetable.servers.viewer.visit import Page, Visit

ROWS = 100

_read_change = msgspec.json.Decoder(Change).decode


class Post(NamedTuple):
    recorded: RecordedChange
    author: str
    kind: str
    text: str
    to: str = ""


def read_changes(visit: Visit, trial: TrialView, kind: str) -> list[RecordedChange]:
    def read() -> list[RecordedChange]:
        steps = read_steps_like(visit.connection, trial.id, kind)
        recorded = (RecordedChange(step, _change(step)) for step in steps if step.kind == kind and step.state == "done")
        return sorted(recorded, key=lambda one: (one.change.order, one.change.time))

    return trial.once(kind, read)


def _change(step: Step) -> Change:
    """A world's round is no shared state, and has only its time to place it."""
    if step.kind.startswith(CHANGE):
        return _read_change(step.result)
    return Change(0, "", [], msgspec.Raw(step.result), step.started)


def board(visit: Visit) -> Page:
    trial = TrialView(visit, visit.text("trial"))
    recorded = read_changes(visit, trial, f"{CHANGE}board")
    posts = list(filter(None, map(_post, recorded)))
    kind = visit.text("kind")
    wanted = visit.text("q").casefold()
    chosen = [p for p in posts if kind in ("", p.kind) and wanted in f"{p.author} {p.to} {p.text}".casefold()]
    values = {"trial": trial, "part": visit.paged(chosen, ROWS), "kinds": Counter(post.kind for post in posts)}
    return Page("board", values)


def ledger(kind: str, visit: Visit) -> Page:
    trial = TrialView(visit, visit.text("trial"))
    recorded = read_changes(visit, trial, kind) if kind in trial.ledgers else []
    lines = LEDGERS[kind].read(recorded)
    only = visit.text("state")
    wanted = visit.text("q").casefold()
    chosen = [n for n in lines if only in ("", n.state) and wanted in f"{n.agent} {n.text} {n.remark}".casefold()]
    values = {"trial": trial, "ledger": LEDGERS[kind], "part": visit.paged(chosen, ROWS), "tones": TONES}
    return Page("ledger", values | {"states": Counter(n.state for n in lines)})


def changes(visit: Visit) -> Page:
    trial = TrialView(visit, visit.text("trial"))
    state = visit.choice("state", trial.states, next(iter(trial.states), ""))
    recorded = read_changes(visit, trial, CHANGE + state)
    methods = Counter(one.change.method for one in recorded)
    wanted = visit.text("q").casefold()
    method = visit.text("method")
    if method not in methods:  # it may belong to the state that was chosen before
        method = ""
    chosen = [
        one
        for one in recorded
        if method in ("", one.change.method)
        and (not wanted or wanted in f"{one.agent} {one.step.result.decode()}".casefold())
    ]
    values = {"trial": trial, "state": state, "part": visit.paged(chosen, ROWS)}
    return Page("changes", values | {"methods": methods, "method": method})


def _post(recorded: RecordedChange) -> Post | None:
    match recorded.change.method, recorded.change.arguments:
        case "post", [author, kind, text]:
            return Post(recorded, author, kind, text)
        case "send", [author, to, text]:
            return Post(recorded, author, "message", text, to)
        case "store", [text]:
            return Post(recorded, recorded.agent, "artifact", text)
    return None
