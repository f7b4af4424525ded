"""Verdicts: the forms that one can take, and how one is found in a reply.

A verdict in quotation marks or a block quote is ignored, since it may come from the text under judgment. The rest
must agree.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Generic, Protocol, TypeVar

from fleetable.core.prompts import prompt
from fleetable.runtime.ask import Question, Unreadable, object_schema

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

_FLAGS = re.IGNORECASE | re.MULTILINE
_QUOTED = re.compile(
    r"""(?<!\w)"[^"]{1,2000}"(?!\w)
      | [“„][^“”„]{1,2000}[”“] | «[^«»]{1,2000}» | 「[^「」]{1,2000}」
      | (?<!\w)['‘](?:[^'‘’\n]|(?<=\w)['’](?=\w)){1,300}['’](?!\w)
      | ^[ \t]{0,8}>.*""",
    re.VERBOSE | re.MULTILINE,
)
_MARKUP = r"[ \t*_`]{0,8}"
_LABEL = rf"(?<![^\W_])(?:%s){_MARKUP}(?:[:：=>–—]|-[ \t]|is\b:?|$)"
_LABELS = (
    re.compile(_LABEL % "verdict", _FLAGS),
    re.compile(r"\[\["),
    re.compile(_LABEL % "rating|score|grade", _FLAGS),
)
"""The label that we ask for, and then those that published judge prompts use. The first kind that occurs counts."""
_DECORATION = re.compile(r"(?:[^\w+>-]|_|-(?!\d)){0,40}")
_DOUBT = re.compile(rf"{_MARKUP}(?:\?|,? ?(?:only )?(?:if|unless)\b)", _FLAGS)
_ALTERNATIVE = re.compile(rf"{_MARKUP}(?:or\b|to\b|[/|–-]){_MARKUP}", _FLAGS)
_LAST_LINE = re.compile(r"[\s*_`#]*VERDICT[\s*_`]*:[\s*_`]*(\w+)[\s*_`.]*", re.IGNORECASE)


class VerdictForm(Protocol, Generic[T_co]):
    """The values that a verdict can take."""

    pattern: re.Pattern[str]
    """Matches a value as a model may write it."""
    schema: dict[str, Any]
    description: str

    def value(self, found: re.Match[str]) -> T_co:
        """Raises `Unreadable` if the match is not a value after all."""
        ...


class OneOf:
    """A verdict that is one of a few words, such as PASS or FAIL, or a candidate's letter or number."""

    def __init__(self, *words: str) -> None:
        self._words = words
        spellings = "|".join(f"({_spellings(word)})" for word in words)
        noun = r"(?:(?:response|candidate|assistant|output|answer|option)[ _]?[(#]?)?"
        self.pattern = re.compile(rf"{noun}(?:{spellings})(?![^\W_]|[.,]\d)", _FLAGS)
        self.schema = {"type": "string", "enum": list(words)}
        self.description = " or ".join(words)

    def value(self, found: re.Match[str]) -> str:
        return self._words[(found.lastindex or 1) - 1]


def _spellings(word: str) -> str:
    if word == "A":  # "A good answer" starts with the article.
        return r"A(?! +(?!is\b|was\b|wins\b|because\b|since\b|as\b|or\b)[a-z])"
    if word.isalpha() and len(word) > 1:
        return f"{word}(?:e?[sd])?"
    return re.escape(word)


class Rating:
    """A verdict that is a number on a scale."""

    def __init__(self, low: float, high: float) -> None:
        self._low, self._high = low, high
        self.pattern = re.compile(
            r"([-+]?\d{1,9}(?:[.,]\d{1,9})?)(?:[ *]{0,3}(?:/|out of) ?(\d{1,9}))?(?![^\W_]|%|[.,]\d)"
        )
        self.schema = {"type": "number"}
        self.description = f"a number from {low:g} to {high:g}"

    def value(self, found: re.Match[str]) -> float:
        rating = float(found[1].replace(",", "."))
        on_another_scale = found[2] and float(found[2]) != self._high
        if on_another_scale or not self._low <= rating <= self._high:
            raise Unreadable(f"its verdict, {found[0]}, is not {self.description}")
        return rating


class Checklist:
    """A verdict on several criteria at once: P or F for each, in order."""

    def __init__(self, count: int) -> None:
        self.pattern = re.compile(rf"[PF](?:[ ,]{{0,2}}[PF]){{{count - 1}}}(?![^\W_]|[ ,]{{1,2}}[PF]\b)", _FLAGS)
        self.schema = {"type": "string"}
        self.description = f"{count} letters, one for each criterion in order: P for a pass and F for a fail"

    def value(self, found: re.Match[str]) -> tuple[bool, ...]:
        return tuple(letter == "P" for letter in found[0].upper() if letter in "PF")


def verdict_question(text: str, form: VerdictForm[T], *, last_line_only: bool = False) -> Question[T]:
    """Wrap a prompt that asks for reasons and then a verdict. Only the second ask is held to a schema."""
    read = read_last_line if last_line_only else read_verdict
    return Question(
        text,
        lambda reply: read(reply, form),
        reminder=prompt("ask/verdict", values=form.description),
        reminder_schema=object_schema({"verdict": form.schema}),
        needs_whole_reply=True,
    )


def read_verdict(reply: str, form: VerdictForm[T]) -> T:
    """Give the one verdict that a reply states, or raise `Unreadable`."""
    if found := form.pattern.fullmatch(_bare(reply)):
        return form.value(found)
    # Blanking keeps the positions, so a label is sought outside quotations, and its value may be quoted.
    unquoted = _QUOTED.sub(lambda quotation: "\0" * len(quotation[0]), reply)
    for label in _LABELS:
        starts = [found.end() for found in label.finditer(unquoted)]
        verdicts = set(_stated(reply, starts, form))
        if len(verdicts) > 1:
            raise Unreadable("it gives verdicts that disagree")
        if verdicts:
            return verdicts.pop()
    raise Unreadable("it has no verdict")


def _stated(reply: str, starts: Sequence[int], form: VerdictForm[T]) -> Iterator[T]:
    """Yield the value that follows each label. `PASS or FAIL` yields both."""
    for start in starts:
        decoration = _DECORATION.match(reply, start)
        found = decoration and form.pattern.match(reply, decoration.end())
        if not found or _DOUBT.match(reply, found.end()):
            continue
        yield form.value(found)
        alternative = _ALTERNATIVE.match(reply, found.end())
        if alternative and (other := form.pattern.match(reply, alternative.end())):
            yield form.value(other)


def _bare(reply: str) -> str:
    """Strip a reply that is a verdict and nothing else, as a word or as a JSON object, down to that verdict."""
    text = reply.strip().removeprefix("```json").strip("`*_.! \n")
    with suppress(ValueError, LookupError, AttributeError, RecursionError):
        fields = {name.lower(): value for name, value in json.loads(text).items()}
        return str(fields["verdict"]).strip()
    return text


def read_last_line(reply: str, form: VerdictForm[T]) -> T:
    """Read as prompt version 1 does. Where a verdict steers a trial, its journal goes on only with the same reading."""
    line = _LAST_LINE.fullmatch(reply.strip().rpartition("\n")[2][-200:])
    word = line[1].strip("_").upper() if line else ""
    found = form.pattern.fullmatch(word)
    if not found or word not in form.schema.get("enum", [word]):
        raise Unreadable("its last line has no verdict")
    return form.value(found)
