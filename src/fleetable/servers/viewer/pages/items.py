"""This page is a table with a row for each item and a column for each arm."""

import math
from typing import NamedTuple

import numpy as np

from fleetable.core.errors import InputError
from fleetable.core.items import Item
from fleetable.core.messages import Message
from fleetable.core.outcomes import BLAME
from fleetable.journal.browse import read_excerpts
from fleetable.servers.viewer.pages.hits import ItemHits
from fleetable.servers.viewer.selection import SORTS, Selection
from fleetable.servers.viewer.snapshot import SUSPENDED, UNDER_WAY, Snapshot
from fleetable.servers.viewer.visit import Page, Visit
from fleetable.study.spec.arms import CONTROL
from fleetable.study.spec.data.prompts import opening
from fleetable.study.spec.design import Design

ROWS = 50
EXCERPT = 200
WIDE = 5
"""With more arms than this, cells hold scores alone."""


class Cell(NamedTuple):
    arm: str
    trial: str
    """This is the trial of the first epoch that met the filters, or of the first such that was lost."""
    lost_epoch: int | None
    score: float | None
    gain: float
    notes: list[tuple[str, str]]
    """Each outcome and flag is paired with its tone."""


def page(visit: Visit) -> Page:
    snapshot = visit.snapshot
    selection = Selection(visit)
    part = visit.paged(selection.rows.tolist(), ROWS)
    gains = {arm: selection.gains(arm) for arm in selection.columns}
    rows = [
        (snapshot.design.items[row], [_cell(snapshot, selection, arm, row, float(gains[arm][row])) for arm in gains])
        for row in part.rows
    ]
    trials = [cell.trial for _, cells in rows for cell in cells if len(cells) <= WIDE]
    return Page(
        "items",
        {
            "selection": selection,
            "part": part,
            "rows": [(item, task_of(snapshot.design, item)[-1].marked_text(), cells) for item, cells in rows],
            "hits": [ItemHits(visit, selection, row) for row in part.rows],
            "excerpts": read_excerpts(visit.connection, trials, EXCERPT),
            "sorts": SORTS,
            "outcomes": {
                name: f"the {name}'s fault" if name in BLAME.values() else name
                for name in filter(None, [*snapshot.outcomes, visit.text("outcome")])
            },
            "pending": selection.is_partial or selection.is_behind,
        },
    )


def task_of(design: Design, item: Item) -> list[Message]:
    """Return an item's opening messages, as the control words them."""
    try:
        return opening(design.arms[CONTROL].settings.dataset, item.row)
    except InputError as error:
        return [Message("user", f"({error})")]


def _cell(snapshot: Snapshot, selection: Selection, arm: str, row: int, gain: float) -> Cell:
    lost = snapshot.lost[arm][row]
    wanted = selection.matches[arm][row] if arm in selection.matches else np.ones_like(lost)
    epoch = int(np.argmax(2 * wanted + lost))
    notes = [
        (outcome, BLAME.get(outcome, ""))
        for outcome, cells in snapshot.outcomes.items()
        if (outcome in (UNDER_WAY, SUSPENDED) or BLAME.get(outcome, "none") != "none") and cells[arm][row].any()
    ]
    notes += [(flag, "flag") for flag, cells in snapshot.flags.items() if cells[arm][row].any()]
    mean = selection.measure.means[arm][row]
    if not math.isnan(mean) and snapshot.evidence.units[row] >= snapshot.evidence.finished[arm]:
        notes.append(("doesn't count yet", ""))
    return Cell(
        arm,
        snapshot.layout.trial(arm, row, epoch),
        epoch if lost[epoch] else None,
        None if math.isnan(mean) else mean,
        gain,
        notes,
    )
