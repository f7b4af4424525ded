"""This page shows the study's verdicts, and what bears on them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fleetable.core.outcomes import BLAME, LOST
from fleetable.report.names import abbreviated
from fleetable.servers.viewer import charts
from fleetable.servers.viewer.diffs import word_diff
from fleetable.servers.viewer.snapshot import NO_SCORE, Snapshot
from fleetable.servers.viewer.trial_view import TrialView
from fleetable.servers.viewer.visit import Content, NotFound, Page, Visit, link

_AGENT_LOST = "agent_lost"
_ROUNDING = 1e-6


class Failure(NamedTuple):
    arm: str
    what: str
    trials: int
    blame: str
    effect: str
    cause: str
    address: str


def page(visit: Visit) -> Page:
    snapshot = visit.snapshot
    comparison = snapshot.comparison
    arms = comparison.arms
    return Page(
        "study",
        {
            "axis": charts.difference_axis(comparison),
            "scatter": charts.score_against_cost(comparison),
            "labels": abbreviated(list(arms), 28),
            "moved": {name: _moved(snapshot, name) for name in snapshot.evidence.baselines},
            "diffs": {name: {key: word_diff(*pair) for key, pair in arm.changes.items()} for name, arm in arms.items()},
            "done": sum(arm.trials for arm in arms.values()),
            "planned": sum(arm.trials + arm.pending for arm in arms.values()),
            "failures": [failure for name in arms for failure in _failures(visit, name)],
            "beside_the_arms": _spent_beside_the_arms(snapshot),
        },
    )


def plot(visit: Visit) -> Content:
    name = visit.choice("name", visit.snapshot.plots)
    if not name:
        raise NotFound("Name a plot.")
    return Content(visit.snapshot.plots[name], "image/svg+xml")


def _moved(snapshot: Snapshot, arm: str) -> dict[str, int]:
    gains = snapshot.evidence.metric.gains(arm)
    return {"better": int(np.sum(gains > 0)), "worse": int(np.sum(gains < 0)), "same": int(np.sum(gains == 0))}


def _failures(visit: Visit, arm: str) -> Iterator[Failure]:
    """List all that went wrong in an arm, each kind with its commonest cause."""
    snapshot = visit.snapshot
    results = snapshot.evidence.results[arm]
    for outcome, count in results.outcomes.items():
        if outcome != "completed":
            cause = next((error for (kind, error), _ in results.errors.most_common() if kind == outcome), "")
            effect, address = "lost" if outcome in LOST else "scored", link("/items", arm=arm, outcome=outcome)
            yield Failure(arm, outcome, count, BLAME[outcome], effect, cause, address)
    for scorer in dict.fromkeys(name for name, _ in results.null_scores):
        reasons = [(reason, count) for (name, reason), count in results.null_scores.most_common() if name == scorer]
        count, address = sum(count for _, count in reasons), link("/items", arm=arm, flag=NO_SCORE, scorer=scorer)
        yield Failure(arm, NO_SCORE, count, "scorer", f"missing from {scorer}", reasons[0][0], address)
    if _AGENT_LOST in snapshot.flags:  # Only real work goes on without an agent. A study's trial is lost with it.
        went_on = np.argwhere(snapshot.flags[_AGENT_LOST][arm] & ~snapshot.lost[arm]).tolist()
        if went_on:
            losses = TrialView(visit, snapshot.layout.trial(arm, *went_on[0])).losses
            cause, address = losses[0].brief(300) if losses else "", link("/items", arm=arm, flag=_AGENT_LOST)
            yield Failure(arm, "lost an agent", len(went_on), "stack", "went on", cause, address)


def _spent_beside_the_arms(snapshot: Snapshot) -> float:
    """Work out how much of what was spent is in no arm's figures."""
    arms = [arm for name, arm in snapshot.comparison.arms.items() if snapshot.layout.twin[name] == name and arm.trials]
    paid = [usd for arm in arms for usd in (arm.sharing.paid_usd if arm.sharing else arm.usd, arm.judging.usd)]
    if None in paid:
        return 0
    rest = (snapshot.spending.spent.usd or 0) - sum(filter(None, paid))
    return rest if abs(rest) > _ROUNDING else 0
