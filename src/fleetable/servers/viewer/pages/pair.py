"""This page shows two arms' trials of one item side by side."""

import numpy as np

from fleetable.servers.viewer.pages.hits import ItemHits
from fleetable.servers.viewer.pages.items import ROWS, task_of
from fleetable.servers.viewer.selection import Selection
from fleetable.servers.viewer.trial_view import TrialView, folded
from fleetable.servers.viewer.visit import NotFound, Page, Visit
from fleetable.study.spec.arms import CONTROL

STEPS = 120
"""Each side shows this many steps. The trial's own page has the rest."""


def page(visit: Visit) -> Page:
    layout = visit.snapshot.layout
    selection = Selection(visit)
    id = visit.choice("id", layout.rows)
    if not id:
        raise NotFound("Name an item, or choose one from the list of items.")
    row = layout.rows[id]
    arms = layout.design.arms
    measure = selection.measure
    right = visit.choice("b", arms, _most_telling(selection, row))
    left = visit.choice("a", arms, measure.baselines.get(right, next(iter(measure.baselines), CONTROL)))
    names = [right, left] if right == CONTROL and "a" not in visit.given else [left, right]
    epoch = visit.integer("epoch", _most_telling_epoch(selection, row, left, right), 0, layout.shape[1] - 1)
    sides = [TrialView(visit, layout.trial(name, row, epoch), name) for name in dict.fromkeys(names)]
    events = [side.events(side.speaker) for side in sides]
    at = next(iter(np.flatnonzero(selection.rows == row)), None)
    near = {} if at is None else {step: at + step for step in (-1, 1) if 0 <= at + step < len(selection.rows)}
    return Page(
        "pair",
        {
            "item": layout.design.items[row],
            "task": task_of(layout.design, layout.design.items[row]),
            "sides": [(side, folded(own[:STEPS]), own[STEPS:]) for side, own in zip(sides, events, strict=True)],
            "epoch": epoch,
            "scores": {name: None if np.isnan(means[row]) else means[row] for name, means in measure.means.items()},
            "selection": selection,
            "hits": ItemHits(visit, selection, row),
            "chosen": {side: visit.given[side] for side in "ab" if visit.given.get(side)},
            "pending": selection.is_behind,
            "at": at,
            "page": at // ROWS + 1 if at and at >= ROWS else None,
            "near": {step: layout.design.items[selection.rows[place]].id for step, place in near.items()},
        },
    )


def _most_telling_epoch(selection: Selection, row: int, left: str, right: str) -> int:
    """Choose, of the epochs that met the filters, the one in which the two arms are furthest apart."""
    values = selection.measure.values
    gaps = np.nan_to_num(abs(values[left][row] - values[right][row]), nan=-1)
    met = [selection.matches[arm][row] for arm in (left, right) if arm in selection.matches]
    return int(np.where(np.any(met, axis=0), gaps, -2).argmax())


def _most_telling(selection: Selection, row: int) -> str:
    """Choose the arm that was asked for or else, of those that met the filters, the one furthest from its baseline."""
    return max(
        selection.tested,
        key=lambda arm: (
            selection.matches[arm][row].any(),
            np.nan_to_num(abs(selection.gains(arm)[row]), nan=-1),
            arm != CONTROL,
        ),
    )
