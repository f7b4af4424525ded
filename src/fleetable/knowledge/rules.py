"""Contradictions that English wording gives away: the same sentence with a denial, or with one value changed."""

import re
from difflib import SequenceMatcher
from typing import Literal, NamedTuple

from fleetable.knowledge.index import stems

MAX_VALUE_WORDS = 4

_WORD = re.compile(r"\d+(?:[.,]\d+)*|[^\W\d_]+(?:'t)?|[(:=]")
_DENIAL = re.compile(r"not|no|never|cannot|none|nothing|nobody|neither|\w+'t")
_VERB = re.compile(
    r"[(:=]|is|are|was|were|be|has|have|had|can|will|must|may|should|does|do|did|born|[a-z]{2,}(ed|[^su]s)"
)
_SPELT = "zero one two three four five six seven eight nine ten eleven twelve"
_NUMBERS = {word: str(n) for n, word in enumerate(_SPELT.split())}


class _Word(NamedTuple):
    stem: str
    kind: Literal["number", "name", "word"]


class _Statement(NamedTuple):
    words: list[_Word]
    subject: set[str]
    denies: bool
    unique: bool
    """Whether it says that its subject is *the* something, which no other subject can be."""

    def stems(self, *kinds: str) -> frozenset[str]:
        """Give the stems of its words of these kinds, or of all its words."""
        return frozenset(word.stem for word in self.words if not kinds or word.kind in kinds)


def contradict(one: str, other: str) -> bool:
    a, b = _read(one), _read(other)
    if a.denies or b.denies:
        return _one_denies_the_other(a, b)
    if not (a.subject <= b.stems() and b.subject <= a.stems()):
        return _claim_the_same_title(a, b)
    differing_numbers = [len(a.stems("number") - b.stems("number")), len(b.stems("number") - a.stems("number"))]
    same_names = a.stems("name") <= b.stems() and b.stems("name") <= a.stems()
    if differing_numbers == [1, 1] and same_names:
        return _shared(a.stems("name", "word"), b.stems("name", "word")) >= 0.6
    # A second number is often the year that the statement holds for.
    return min(differing_numbers) < 2 and _one_value_differs(a, b)


def _one_denies_the_other(a: _Statement, b: _Statement) -> bool:
    same_numbers = a.stems("number") == b.stems("number")
    same_names = (a.stems("name") ^ b.stems("name")) <= a.stems() & b.stems()
    return a.denies != b.denies and same_numbers and same_names and _shared(a.stems(), b.stems()) >= 0.7


def _claim_the_same_title(a: _Statement, b: _Statement) -> bool:
    """Whether two subjects are each said to be the same thing, such as the capital of one country."""
    title = a.stems() - a.subject
    is_shared = len(title) > 1 and title == b.stems() - b.subject
    return a.unique and b.unique and a.subject.isdisjoint(b.subject) and is_shared


def _one_value_differs(a: _Statement, b: _Statement) -> bool:
    matcher = SequenceMatcher(None, [word.stem for word in a.words], [word.stem for word in b.words], autojunk=False)
    changes = [(a.words[i:j], b.words[k:m]) for tag, i, j, k, m in matcher.get_opcodes() if tag != "equal"]
    if len(changes) != 1 or not all(0 < len(value) <= MAX_VALUE_WORDS for value in changes[0]):
        return False
    ours, theirs = changes[0]
    kinds = {word.kind for word in ours}
    if len(ours) == len(a.words) or kinds != {word.kind for word in theirs}:
        return False
    return "word" not in kinds or len(ours) == len(theirs) == 1


def _shared(a: frozenset[str], b: frozenset[str]) -> float:
    return len(a & b) / max(1, len(a | b))


def _read(text: str) -> _Statement:
    tokens = _WORD.findall(text.replace("’", "'"))
    verbs = (n for n, token in enumerate(tokens) if n > 0 and (_VERB.fullmatch(token) or _DENIAL.fullmatch(token)))
    verb = next(verbs, (len(tokens) + 1) // 2)
    words = [(n, _word(token)) for n, token in enumerate(tokens) if not _DENIAL.fullmatch(token.lower())]
    return _Statement(
        words=[word for _, word in words if word.stem],
        subject={word.stem for n, word in words if word.stem and n < verb},
        denies=len(words) < len(tokens),
        unique=tokens[verb : verb + 2] in (["is", "the"], ["was", "the"]),
    )


def _word(token: str) -> _Word:
    if token[0].isdigit() or token.lower() in _NUMBERS:
        return _Word(_NUMBERS.get(token.lower()) or re.sub(r",(?=\d{3})|\.0+$", "", token), "number")
    return _Word("".join(stems(token)), "name" if token[0].isupper() else "word")
