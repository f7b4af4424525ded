"""The planned order of a study's items: the seeded order, with the items that were added later coming last.

Quick trials finish first, so the finished trials of an interrupted run are no fair sample. A prefix of an order that
was fixed beforehand is one. The plan moves in units, and a unit is a whole cluster, or else one item.
"""

import numpy as np
from sqlalchemy import Connection, func, select

from fleetable.core.items import Item
from fleetable.journal.marks import put_marks, read_marks
from fleetable.journal.schema import arms, trials
from fleetable.stats.means import Labels, Mask
from fleetable.study.spec.arms import CONTROL
from fleetable.study.spec.design import Design
from fleetable.study.spec.holdout import HOLDOUT

_BATCHES = "planned items"
"""Each of these marks lists the items that one run found to be new."""


def record_plan(connection: Connection, design: Design, version: str) -> None:
    """Remember today's items, so that any which are added later can be planned after them."""
    stored = _recorded_batches(connection)
    batches = list(stored) or _inferred_batches(connection, design, version)
    known = {key for batch in batches for key in batch}
    if new := [key for item in design.all_items if (key := _key(design, item)) not in known]:
        batches.append(new)
    for number in range(len(stored), len(batches)):
        put_marks(connection, _BATCHES, {str(number): batches[number]})


def planned_items(connection: Connection, design: Design, version: str) -> list[Item]:
    """The items in the order in which a run takes them up."""
    return [design.items[row] for row in np.argsort(planned_units(connection, design, version), kind="stable")]


def planned_units(connection: Connection, design: Design, version: str) -> Labels:
    """For each item, the place of its unit in the plan, counted from 0."""
    batches = _recorded_batches(connection) or _inferred_batches(connection, design, version)
    batch_of = {key: number for number, batch in enumerate(batches) for key in batch}
    units = seeded_units(design)
    unit_batches = np.zeros(units.max() + 1, np.intp)  # a cluster that gains an item moves to the end with it
    np.maximum.at(unit_batches, units, [batch_of.get(_key(design, item), len(batches)) for item in design.items])
    places = np.argsort(np.argsort(unit_batches, kind="stable"))
    return places[units]


def seeded_units(design: Design) -> Labels:
    """The units in the seeded order alone, in which a cluster's items are neighbours."""
    if not design.settings.dataset.cluster:
        return np.arange(len(design.items))
    numbers: dict[str | None, int] = {}
    return np.array([numbers.setdefault(item.cluster, len(numbers)) for item in design.items])


def finished_units(units: Labels, ended: Mask) -> int:
    """The length of the longest prefix of the plan in which every trial of an arm has ended."""
    begun = ended[:, ended.any(axis=0)]
    if begun.size and begun.all():  # epochs that were added later, and have not begun, take nothing away
        return int(units.max()) + 1
    return int(units[~ended.all(axis=1)].min())


def _key(design: Design, item: Item) -> str:
    """An edited row keeps its place, unless the control has to run on it again."""
    return design.row_key(design.arms[CONTROL], item)[-16:]


def _recorded_batches(connection: Connection) -> list[list[str]]:
    marks = read_marks(connection, _BATCHES)
    return [marks[number] for number in sorted(marks, key=int)]


def _inferred_batches(connection: Connection, design: Design, version: str) -> list[list[str]]:
    """fleetable 0.1.0 recorded no plan. In its journals, the items that ran on an earlier version come first."""
    this_version = arms.c.version.in_([version.removesuffix(HOLDOUT), version.removesuffix(HOLDOUT) + HOLDOUT])
    if not connection.scalar(select(func.count()).select_from(arms).where(~this_version)):
        return []
    query = select(trials.c.item).distinct()
    if started := connection.scalar(select(func.min(arms.c.started)).where(this_version)):
        query = query.where(trials.c.finished < started)
    earlier = set(connection.scalars(query))
    return [[_key(design, item) for item in design.all_items if item.id in earlier]]
