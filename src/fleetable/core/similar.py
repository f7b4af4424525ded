"""Short texts that use the same words."""

import heapq
import math
import re
from collections import defaultdict

_WORD = re.compile(r"[^\W_]+")
_FILLER = frozenset(
    _WORD.findall("a an and are as at be by for from has in is it its of on or that the this to was were with")
)
_COMMON = 2000
"""A search looks at only this many of the latest texts that hold a word, so that it takes bounded time."""


def words(text: str) -> frozenset[str]:
    """The words of a text, without letter case, filler words or a plural's s."""
    found = set(_WORD.findall(text.casefold()))
    return frozenset(word.removesuffix("s") if len(word) > 3 else word for word in found - _FILLER or found)


def alike(one: str, other: str, share: float) -> bool:
    """Whether two texts have this share of their words in common. Texts with different numbers are about different things."""
    first, second = words(one), words(other)
    if not (first and second):
        return one.strip() == other.strip()
    if _has_number(first - second) and _has_number(second - first):
        return False
    return len(first & second) >= share * len(first | second)


def _has_number(found: frozenset[str]) -> bool:
    return not all(word.isalpha() for word in found)


class Index:
    """Numbered texts, searched by the words that they share with a query."""

    def __init__(self) -> None:
        self._holders: defaultdict[str, list[int]] = defaultdict(list)
        self._count = 0

    def add(self, number: int, text: str) -> None:
        self._count += 1
        for word in words(text):
            self._holders[word].append(number)

    def nearest(self, text: str, limit: int) -> list[tuple[int, float]]:
        """The best texts' numbers and scores. A rare word counts for more, and a tie goes to the higher number."""
        scores: defaultdict[int, float] = defaultdict(float)
        for word in sorted(words(text)):
            if holders := self._holders.get(word):
                weight = math.log(1 + self._count / len(holders))
                for number in holders[-_COMMON:]:
                    scores[number] += weight
        return heapq.nlargest(limit, scores.items(), key=lambda entry: (entry[1], entry[0]))
