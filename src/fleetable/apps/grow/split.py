"""Train, gate and test items. A cluster stays whole."""

from collections.abc import Sequence
from typing import NamedTuple

from fleetable.apps.grow.versions import load_versions
from fleetable.core.errors import InputError
from fleetable.core.hashing import digest
from fleetable.core.items import Item
from fleetable.study.spec.design import Design
from fleetable.study.spec.reading import reading

TEST_SHARE = 1 / 6
GATE_SHARE = 1 / 5
"""The gate gets this share of what the test leaves, which makes 4:1:1."""


class Split(NamedTuple):
    train: list[Item]
    gate: list[Item]
    test: list[Item]


def split(design: Design) -> Split:
    """The study's holdout is the test, if it has one.

    New items or a new holdout move the cuts. What an optimiser has seen stays out of the gate and the test even so.
    """
    with reading(design) as connection:
        shown = {id for version in load_versions(connection) for id in version.window}
    seen = {unit(item) for item in design.all_items if item.id in shown}
    rest, test = design.items, [item for item in design.all_items if item.held_out and unit(item) not in seen]
    if not design.settings.dataset.holdout:
        test, rest = _cut(rest, TEST_SHARE, "test", seen)
    gate, train = _cut(rest, GATE_SHARE, "gate", seen)
    if not (train and gate and test):
        counts = f"{len(train)} to train on, {len(gate)} for the gate and {len(test)} for the test"
        raise InputError(
            f"a harness grows on three sets of items, and there are {counts}. Add items.", design.file.path
        )
    return Split(train, gate, test)


def unit(item: Item) -> str:
    """The unit of sampling that an item belongs to: its cluster, or else the item itself."""
    return item.cluster or item.id


def _cut(items: Sequence[Item], share: float, salt: str, seen: set[str]) -> tuple[list[Item], list[Item]]:
    units = set(map(unit, items))
    taken = set(sorted(units - seen, key=lambda name: digest(salt, name))[: max(1, round(share * len(units)))])
    return [item for item in items if unit(item) in taken], [item for item in items if unit(item) not in taken]
