"""A race, read in the planned order. It follows from the scores alone, so every reader and every later run finds the same."""

from collections.abc import Mapping, Sequence

import numpy as np

from fleetable.stats.means import Floats, Interval, Labels, Mask
from fleetable.stats.race import Race
from fleetable.study.analysis.records import Drop, RaceEnding, RaceResult
from fleetable.study.analysis.sequence import rows_by_unit


class Standings:
    def __init__(
        self, names: Sequence[str], units: Labels, scale: Interval, margin: float | None, *, higher_is_better: bool
    ) -> None:
        """`units` gives each item's place in the plan."""
        self._names = list(names)
        self._units = rows_by_unit(units)
        self._next_unit = self._items = 0
        self._sign = 1 if higher_is_better else -1
        signed_scale = scale if higher_is_better else (-scale[1], -scale[0])
        self._race = Race(len(names), signed_scale, margin, max(map(len, self._units)))
        self.drops: list[Drop] = []

    @property
    def left(self) -> list[str]:
        return [self._names[arm] for arm in self._race.left]

    @property
    def ending(self) -> RaceEnding | None:
        if len(self.left) == 1:
            return "one_left"
        if self._race.is_within_margin:
            return "within_margin"
        return "out_of_items" if self._next_unit == len(self._units) else None

    def advance(self, values: Mapping[str, Floats], settled: Mapping[str, Mask]) -> list[Drop]:
        """Take in whole units, up to the first that an arm still in the race has not finished. Give the new drops."""
        known = len(self.drops)
        while not self.ending:
            rows = self._units[self._next_unit]
            if not all(settled[name][rows].all() for name in self.left):
                break
            self._next_unit += 1
            self._items += len(rows)
            for arm, rival in self._race.add(self._sign * np.stack([values[name][rows] for name in self.left])):
                self.drops.append(Drop(arm=self._names[arm], beaten_by=self._names[rival], item_count=self._items))
        return self.drops[known:]

    def result(self) -> RaceResult:
        return RaceResult(arms=self._names, left=self.left, drops=self.drops, item_count=self._items, ended=self.ending)
