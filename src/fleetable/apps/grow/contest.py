"""The paired gate: a candidate against the standing version, item by item, so that a gain can't hide a break."""

import builtins
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from fleetable.apps.grow.edit import Rejected
from fleetable.apps.grow.split import Split
from fleetable.apps.grow.trials import Result, Trials, figures
from fleetable.apps.grow.versions import Figures
from fleetable.core.errors import Stopped, shorten
from fleetable.core.items import Item
from fleetable.core.outcomes import BLAME
from fleetable.study.spec.arms import Arm

RERUNS = 4
NET_FOR_A_BREAK = 3
"""A break needs this many more reruns lost than won. An item that both versions pass half the time gets there once in 28."""
NET_FOR_A_FIX = 2
SAVING = 0.1
FIRST_RERUN = 10_000
"""Reruns take epochs from here on, which is past any epoch of a study's own."""


class Pair(NamedTuple):
    item: Item
    old: Result
    new: Result

    @property
    def gain(self) -> int:
        """1 if the candidate did better, and -1 if worse. Having no score is worse, since it may have caused that."""
        if self.old.merit is None or self.new.merit == self.old.merit:
            return 0
        return 1 if self.new.merit is not None and self.new.merit > self.old.merit else -1

    @property
    def is_unscored(self) -> bool:
        return self.new.merit is None and self.old.merit is not None


class Contest:
    def __init__(self, trials: Trials, split: Split, old: Arm, new: Arm, number: int) -> None:
        self._trials, self._split, self._old, self._new = trials, split, old, new
        self._epochs = range(FIRST_RERUN + number * RERUNS, FIRST_RERUN + (number + 1) * RERUNS)
        self._hidden = {item.id for item in split.gate}
        self.figures: dict[str, Figures] = {}

    async def pairs(self, items: Sequence[Item], epoch: int = 0) -> list[Pair]:
        """Run both versions on these items, and reject a candidate that misbehaves on any."""
        new = await self._trials.run(self._new, items, epoch)
        found = list(map(Pair, items, await self._trials.run(self._old, items, epoch), new))
        for pair in found:
            self._check_conduct(pair)
        return found

    async def decide(self, window: Sequence[Pair], solved: Sequence[Pair], breaks: int) -> str:
        """Say why the candidate is accepted. The cheapest tests come first, and any of them may raise `Rejected`."""
        fixed = await self._recurring(window, 1, NET_FOR_A_FIX)
        saving = _saving([pair for pair in solved if pair.gain >= 0])
        if not fixed and saving < SAVING:
            if lost := next((pair for pair in window if pair.is_unscored), None):
                raise Rejected(f"it has no score on the item {lost.item.id}: {shorten(lost.new.reason, 400)}")
            raise Rejected(
                f"it fixes nothing in its window, and saves less than {SAVING:.0%} on what was solved there."
            )
        gain = f"fixes {_count(fixed, 'item')}" if fixed else f"saves {saving:.0%} on what was solved"
        broken: list[Pair] = []

        async def check_for_breaks(pairs: Sequence[Pair]) -> None:
            broken.extend(await self._recurring(pairs, -1, NET_FOR_A_BREAK))
            if len(broken) > breaks:
                raise Rejected(f"it {gain} in its window, but {self._describe(broken)}.")

        await check_for_breaks(window)
        in_window = {pair.item.id for pair in window}
        for name, items in (("gate", self._split.gate), ("train", self._split.train)):
            pairs = await self.pairs(items)
            self.figures[name] = figures([pair.new for pair in pairs])
            await check_for_breaks([pair for pair in pairs if pair.item.id not in in_window])
            if name == "gate" and not fixed and _saving(pairs) <= 0:
                raise Rejected(f"it {gain} in its window, but saves nothing on the gate.")
        return f"it {gain} in its window, and {self._describe(broken) if broken else 'breaks nothing'}."

    async def _recurring(self, pairs: Sequence[Pair], direction: int, needed: int) -> list[Pair]:
        """The pairs that changed in this direction, and do so again when both versions run afresh."""
        suspects = [pair for pair in pairs if pair.gain == direction or pair.is_unscored]
        net = Counter[str]()
        for left, epoch in zip(range(RERUNS, 0, -1), self._epochs, strict=True):
            undecided = [p.item for p in suspects if net[p.item.id] - left < needed <= net[p.item.id] + left]
            for pair in await self.pairs(undecided, epoch):
                if pair.new.merit is None and BLAME[pair.old.record.outcome] == "stack":
                    problem = f"The server fails the standing version too. {pair.old.record.outcome}: {pair.old.reason}"
                    raise Stopped(f"{problem}\nFix that, and the same command goes on.")
                net[pair.item.id] += pair.gain * direction
        return [pair for pair in suspects if net[pair.item.id] >= needed]

    def _check_conduct(self, pair: Pair) -> None:
        """Any text from a harness could quote its task, so on a gate item none is passed on."""
        trace, hidden = pair.new.trace, pair.item.id in self._hidden
        where = "a gate item" if hidden else f"the item {pair.item.id}"
        if trace.reached and not pair.old.trace.reached:
            what = "" if hidden else f": {trace.reached}"
            raise Rejected(f"it reaches outside `env`, where the gate's items might be, on {where}{what}.")
        if trace.fault and not pair.old.trace.fault:
            detail = f"at {_place(trace.place)}" if hidden else shorten(pair.new.record.error, 400).rstrip(".")
            raise Rejected(f"it {'crashes' if trace.fault == 'crash' else 'loops'} on {where}: {detail}.")

    def _describe(self, broken: Sequence[Pair]) -> str:
        hidden = [pair for pair in broken if pair.item.id in self._hidden]
        shown = [pair for pair in broken if pair.item.id not in self._hidden]
        parts = [_count(hidden, "gate item")] if hidden else []
        if shown:
            old, new = (shorten(result.record.output, 80) for result in (shown[0].old, shown[0].new))
            parts.append(f"{_count(shown, 'train item')} (on {shown[0].item.id}, {old!r} became {new!r})")
        return f"breaks {' and '.join(parts)}, also in reruns"


def _place(said: str) -> str:
    """The line, and the kind of error if it is one of Python's own."""
    line = re.match(r"line \d{1,5}\b", said)
    place = line[0] if line else "no line"
    kind = said.rpartition("(")[2].removesuffix(")")
    return f"{place} ({kind})" if hasattr(builtins, kind) else place


def _saving(pairs: Sequence[Pair]) -> float:
    both = [pair for pair in pairs if pair.old.merit is not None and pair.new.merit is not None]
    before = sum(pair.old.cost for pair in both)
    return 1 - sum(pair.new.cost for pair in both) / before if before else 0


def _count(pairs: Sequence[Pair], noun: str) -> str:
    return f"1 {noun}" if len(pairs) == 1 else f"{len(pairs):,} {noun}s"
