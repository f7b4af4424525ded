"""Finds the places where a reply marks some text as its answer."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from fleetable.scoring.answers.labels import Label, find_labels

TAIL = 20_000
"""Only this many characters at the end of a reply are searched."""
CLOSING = 300
"""A target within this many characters of a failed reply's end may have been meant as its answer."""
MAX_OFFER = 1000
"""An answer is read from at most this many characters."""

_TAGGED = re.compile(
    rf"<(final[_-]?answer|answer|result|solution)>((?:(?!<\1>).){{0,{MAX_OFFER}}}?)</\1>"
    rf"|<\|begin_of_box\|>(.{{0,{MAX_OFFER}}}?)<\|end_of_box\|>",
    re.IGNORECASE | re.DOTALL,
)
_JSON_FIELD = re.compile(
    r"""["'](?:final[_ ]?answer|answer|result|choice)["']\s{0,8}:\s{0,8}"""
    r"""(?:"((?:[^"\\]|\\.){0,1000})"|'([^']{0,1000})'|\[([^\]]{0,1000})\]|([^\s,}{"'\[]{1,100}))""",
    re.IGNORECASE,
)
_HASHES = re.compile(
    r"^####(?=[ \t]*(?:[-$\d.\\]|\(?[A-Z]\)?[ \t.]*$))(?![ \t]*\d+\.[ \t]+[\w*])|[ \t]####", re.MULTILINE
)
_BOX = re.compile(r"\\(?:boxed|fbox)\s?(?:\{|(?<=\s)([^\s$]{1,100}))")
_BETWEEN_BOXES = re.compile(
    r"(?:[\s$,]|\\[()]|\\quad|\\text\{|\})*(?:,|\bor\b|\band\b|或|和)(?:[\s$,}]|\\[()]|\\quad)*"
)
_BRACE = re.compile(r"(?<!\\)[{}]")

_OPENS_LINE = re.compile(r"(?:^|\n)[\s#*_>\-✅]*(?:(?:the|my|final|correct|best|exact|short|so)[ _,]+|最终|最終)*$")
_NOT_OFFERED = re.compile(
    r"(?:\b(?:if|whether|suppose|assume|assuming|unless|not|n't think) (?:that )?(?:the |my |our )?(?:correct |final )?"
    r"|\b(?:wrong|incorrect|tempting|previous|naive) |[a-z])$"
)
_RIGHT_ONE = re.compile(r"\b(?:correct|right|best|final|my) $")
_DENIED = re.compile(r"(?:not|nicht|pas|不|не)(?![a-z])", re.IGNORECASE)
_FIRST_LINE = re.compile(r"(?:[\s:]|[*_]+(?=\s)|```\w*\n|\$\$\s*\n|\\\[\s*\n)*([^\n]*)")
_LIST_LINE = re.compile(r"\n[ \t]*(?:[-•] |\(?[A-Z][.)] )")


class Offer(NamedTuple):
    """Some text that a reply marks as its answer."""

    text: str
    position: int
    form: Literal["enclosed", "heading", "sentence"]
    """`enclosed` has marks around it, `heading` follows a label that opens a line, and `sentence` follows any other."""
    decimal_comma: bool = False


def find_offers(text: str) -> list[Offer]:
    """Give every offer in the order written. A model may correct itself, so the last one usually stands."""
    start = max(0, len(text) - TAIL)
    tail = text[start:]
    offers = [offer for label in find_labels(tail) if (offer := _after_label(tail, label))]
    if "</" in tail or "<|" in tail:
        offers += [Offer(tag[tag.lastindex or 0].strip(), tag.start(), "enclosed") for tag in _TAGGED.finditer(tail)]
    if "{" in tail:
        offers += [_from_json(field) for field in _JSON_FIELD.finditer(tail)]
    if "####" in tail:
        offers += [Offer(line_after(tail, mark.end()), mark.start(), "enclosed") for mark in _HASHES.finditer(tail)]
    if "box" in tail:
        offers += _boxes(tail)
    offers.sort(key=lambda offer: offer.position)
    return [offer._replace(position=start + offer.position) for offer in offers] if start else offers


def line_after(text: str, position: int) -> str:
    """Give the rest of the line or, if it is blank, the next line that says something."""
    found = _FIRST_LINE.match(text, position, position + MAX_OFFER)
    return found[1].strip() if found else ""


def _after_label(text: str, label: Label) -> Offer | None:
    before = text[max(0, label.start - 40) : label.start].lower()
    opens_line = bool(_OPENS_LINE.search(before))
    if text[label.end - 1] == "\n" and not opens_line:
        return None
    if label.noun.isascii() and _NOT_OFFERED.search(before):
        return None
    if label.noun in ("option", "choice") and not _RIGHT_ONE.search(before):
        return None
    if before.endswith(('"', "'", '"final_')):  # It is a key in JSON, which is read as such.
        return None
    line = line_after(text, label.end)
    if not line or _DENIED.match(line) or _starts_a_list(text, label.end):
        return None
    is_heading = before.endswith("final ") or (opens_line and not label.has_verb)
    return Offer(line, label.start, "heading" if is_heading else "sentence", label.decimal_comma)


def _starts_a_list(text: str, position: int) -> bool:
    """Under a heading, the first of several listed lines is no more the answer than the others."""
    lines = text[position - 1 : position + MAX_OFFER].lstrip(":*_ ").replace("\n\n", "\n").split("\n", 3)
    return len(lines) > 2 and not lines[0] and all(_LIST_LINE.match("\n" + line) for line in lines[1:3])


def _from_json(field: re.Match[str]) -> Offer:
    value = field[field.lastindex or 0].replace('\\"', '"').replace("\\\\", "\\")
    value = re.sub(r"\\u([0-9a-fA-F]{4})", lambda escape: chr(int(escape[1], 16)), value)
    return Offer(value.encode("utf-16", "surrogatepass").decode("utf-16", "replace"), field.start(), "enclosed")


def _boxes(text: str) -> list[Offer]:
    """Boxes that stand in a row, as in "\\boxed{2} or \\boxed{3}", make one offer that lists them."""
    offers: list[Offer] = []
    previous_end = 0
    for start, end, content in _each_box(text):
        if offers and _BETWEEN_BOXES.fullmatch(text, previous_end, start) and content != offers[-1].text:
            offers[-1] = offers[-1]._replace(text=f"{offers[-1].text}, {content}"[:MAX_OFFER])
        elif content:
            offers.append(Offer(content, start, "enclosed"))
        previous_end = end
    return offers


def _each_box(text: str) -> Iterator[tuple[int, int, str]]:
    for box in _BOX.finditer(text):
        if box[1]:
            yield box.start(), box.end(), box[1]
            continue
        depth = 1
        for brace in _BRACE.finditer(text, box.end(), box.end() + MAX_OFFER):
            depth += 1 if brace[0] == "{" else -1
            if depth == 0:
                yield box.start(), brace.end(), text[box.end() : brace.start()].strip()
                break
