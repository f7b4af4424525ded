"""The trials that raters label. Once drawn, a subject's sample is stored beside the labels, and can only grow."""

import heapq
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

import msgspec

from fleetable.core.errors import InputError
from fleetable.core.files import read_text, write_whole
from fleetable.core.hashing import digest
from fleetable.study.spec.design import Design

FILE = "label-samples.json"
SIZE = 50
"""A new sample has this many trials, unless another size is asked for."""
_MAX_BYTES = 50_000_000


class Pool:
    """The trials that can be labelled, which are those that have ended and were not lost."""

    def __init__(self, arm_of: Mapping[str, str]) -> None:
        self.arm_of = arm_of

    @cached_property
    def _ranked(self) -> list[list[str]]:
        by_arm: dict[str, list[str]] = {}
        for trial in shuffled(self.arm_of):
            by_arm.setdefault(self.arm_of[trial], []).append(trial)
        return list(by_arm.values())

    def draw(self, kept: Sequence[str], size: int) -> list[str]:
        """Start with the kept trials, and draw the rest so that the arms get even shares."""
        sample = [trial for trial in dict.fromkeys(kept) if trial in self.arm_of]
        if len(sample) >= size:
            return sample[:size]
        taken, shares = set(sample), Counter(self.arm_of[trial] for trial in sample)
        turns = []
        for ranked in self._ranked:
            fresh = (trial for trial in ranked[:size] if trial not in taken)
            start = shares[self.arm_of[ranked[0]]]
            turns += [(turn, _key(trial), trial) for turn, trial in enumerate(fresh, start)]
        return sample + [trial for *_, trial in heapq.nsmallest(size - len(sample), turns)]


class Sample:
    """One subject's sample. The trials of an arm that was edited leave it, and come back if the edit is undone."""

    def __init__(self, design: Design, subject: str, pool: Pool, labelled: Iterable[str]) -> None:
        """Where no sample is stored, as with fleetable 0.1.0, the trials that were `labelled` start it."""
        self._path = sample_path(design)
        self._subject = subject
        self._pool = pool
        self._stored = _read(self._path)
        self._kept = self._stored.get(subject) or list(labelled)
        current = sum(trial in pool.arm_of for trial in self._kept)
        self.size = current if current and subject in self._stored else max(current, SIZE)

    def trials(self, size: int | None = None) -> list[str]:
        """List the sample, or what it would be at another size, in an order that says nothing of the arms."""
        return shuffled(self._pool.draw(self._kept, size or self.size))

    def fix(self, size: int | None = None, including: Sequence[str] = ()) -> list[str]:
        """Store the sample at this size, and list it. The caller holds the labels' lock."""
        drawn = self._pool.draw([*self._kept, *including], size or self.size)
        self._kept = list(dict.fromkeys([*self._kept, *drawn]))
        if self._kept != self._stored.get(self._subject, []):
            text = msgspec.json.format(msgspec.json.encode(self._stored | {self._subject: self._kept}))
            write_whole(self._path, text + b"\n")
        return shuffled(drawn)


def sample_path(design: Design) -> Path:
    return design.file.path.with_name(FILE)


def shuffled(trials: Iterable[str]) -> list[str]:
    return sorted(trials, key=_key)


def _key(trial: str) -> str:
    return digest("sample", trial)


def _read(path: Path) -> dict[str, list[str]]:
    if not path.exists():
        return {}
    try:
        return msgspec.json.decode(read_text(path, _MAX_BYTES), type=dict[str, list[str]])
    except msgspec.DecodeError as error:
        remedy = "Mend it, or delete it, and each sample starts from the trials that have labels."
        raise InputError(f"this should list each subject's trials ({error}). {remedy}", path) from None
