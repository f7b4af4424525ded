"""What a table of trials says of each one's item: its input, its target, and the columns of its row."""

from collections.abc import Collection
from functools import cached_property
from typing import Any

import numpy as np

from fleetable.core.hashing import digest
from fleetable.core.messages import as_task
from fleetable.study.spec.arms import Arm
from fleetable.study.spec.data.images import plain_input
from fleetable.study.spec.data.prompts import opening
from fleetable.study.spec.design import Design


class ItemColumns:
    """A column whose name the table has another use for is called `item.NAME`."""

    def __init__(self, design: Design, taken: Collection[str]) -> None:
        self._items = design.items
        self._inputs: dict[str, list[str]] = {}
        self._shared: dict[str, list[Any]] = {"target": [item.target for item in self._items]}
        dataset = design.settings.dataset
        shown_already = {"input": dataset.sole_column, "target": dataset.target}
        for name in dict.fromkeys(name for item in self._items for name in item.row):
            if shown_already.get(name) == name:
                continue
            is_taken = name in shown_already or name.partition(".")[0] in taken
            self._shared[f"item.{name}" if is_taken else name] = [dict.get(item.row, name) for item in self._items]

    @cached_property
    def places(self) -> list[int]:
        """Each item's place in the data set's own order."""
        items = self._items
        order = sorted(range(len(items)), key=lambda row: (items[row].source, items[row].line))
        return np.argsort(order).tolist()

    def of(self, arm: Arm) -> dict[str, list[Any]]:
        """Each column's cells, in the order of the study's items. The input is the one that this arm shows."""
        dataset = arm.settings.dataset
        key = digest(dataset.plain())
        if key not in self._inputs:
            rows = (item.row for item in self._items)
            self._inputs[key] = [plain_input(dataset, row) or as_task(opening(dataset, row)) for row in rows]
        return {"input": self._inputs[key], **self._shared}
