"""This page shows a fleet's agents as a tree on a timeline."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fleetable.agent.roster import Member, lineage, roster
from fleetable.agent.trial import OUTSIDE
from fleetable.journal.browse import read_steps_like
from fleetable.runtime.tally import role_of
from fleetable.servers.viewer.trial_view import TrialView
from fleetable.servers.viewer.visit import Page, Visit

ROWS = 64
WIDTH = 1000
"""The timeline is this many units wide, and a call is drawn at least two units wide."""
BINS = 200

SORTS: dict[str, tuple[str, Callable[[Member], Any]]] = {
    "tree": ("As a tree", lambda member: 0),
    "tokens": ("Most tokens", lambda member: -member.tokens),
    "time": ("Longest at work", lambda member: member.started - member.ended),
    "trouble": ("In trouble first", lambda member: (not member.ending, -member.denied)),
}


def page(visit: Visit) -> Page:
    trial = TrialView(visit, visit.text("trial"))
    sort = visit.choice("sort", SORTS, "tree")
    members = trial.once("members", lambda: _members(visit, trial))
    spans = np.array([span for member in members for span in member.spans] or [(0, 0, 0)])
    start = spans[:, 0].min()
    seconds = max(spans[:, 1].max() - start, 0.001)
    wanted = visit.text("q").casefold()
    part = visit.paged(sorted((m for m in members if wanted in m.name.casefold()), key=SORTS[sort][1]), ROWS)
    below: Counter[str] = Counter()
    roles: dict[str, list[Member]] = {}
    for member in members:
        below.update(dict.fromkeys(lineage(member.name)[:-1], member.tokens))
        roles.setdefault(role_of(member.name), []).append(member)
    busy = _at_once(spans[spans[:, 2] > 0], start, seconds)
    return Page(
        "fleet",
        {
            "trial": trial,
            "members": members,
            "roles": roles,
            "part": part,
            "bars": {m.name: _paths(m, start, seconds) for m in part.rows},
            "below": below,
            "as_tree": sort == "tree" and not wanted,
            "sorts": {name: title for name, (title, _) in SORTS.items()},
            "seconds": seconds,
            "peak": max(busy),
            "activity": _area(busy),
        },
    )


def _members(visit: Visit, trial: TrialView) -> list[Member]:
    steps = read_steps_like(visit.connection, trial.id, "model", "tool")
    return roster(step for step in steps if not step.agent.startswith(OUTSIDE))


def _paths(member: Member, start: float, seconds: float) -> dict[str, str]:
    """Return the layers of one agent's bar, from the back to the front."""
    layers = {"life": [(member.started, member.ended)]}
    for name, is_model in (("tool", False), ("model", True)):
        layers[name] = [(begin, end) for begin, end, to_model in member.spans if to_model == is_model]
    return {name: _bars(spans, start, seconds) for name, spans in layers.items()}


def _bars(spans: list[tuple[float, float]], start: float, seconds: float) -> str:
    """Draw spans as an SVG path. Calls that touch are joined, so its size is bounded however many there are."""
    joined: list[list[int]] = []
    for begin, end in sorted(spans):
        left = min(WIDTH - 2, int(WIDTH * (begin - start) / seconds))
        right = max(left + 2, int(WIDTH * (end - start) / seconds))
        if joined and left <= joined[-1][1]:
            joined[-1][1] = max(joined[-1][1], right)
        else:
            joined.append([left, right])
    return "".join(f"M{left} 0H{right}V1H{left}z" for left, right in joined)


def _at_once(spans: Any, start: float, seconds: float) -> list[int]:
    """Count the calls that were under way, or waiting for the server, at evenly spaced moments."""
    moments = start + seconds * (np.arange(BINS) + 0.5) / BINS
    begun, ended = (np.searchsorted(np.sort(spans[:, side]), moments) for side in (0, 1))
    return (begun - ended).tolist()


def _area(counts: Sequence[int]) -> str:
    top = max(*counts, 1)
    return "M0 1" + "".join(f"V{1 - count / top:.3f}h{WIDTH // BINS}" for count in counts) + "V1z"
