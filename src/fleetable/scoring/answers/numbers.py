"""Reads the number that a reply gives as its answer."""

import re
from collections.abc import Collection
from itertools import pairwise
from typing import NamedTuple

from fleetable.scoring.answers.numerals import Number, Numeral, find_numerals, normalised
from fleetable.scoring.answers.offers import CLOSING, TAIL, Offer, find_offers, line_after

_WORDS = (  # noqa: SIM905
    "zero one two three four five six seven eight nine ten eleven twelve "
    "thirteen fourteen fifteen sixteen seventeen eighteen nineteen twenty"
).split()

_LAST_WORDS = 20
_BARE_NUMBER = re.compile(r"(-?\d{1,60})\.?")
_SHORT_LABEL = re.compile(r"\nA:")
_END_OF_CLAIM = re.compile(r"(?<!\b[A-Z][rs])[.!;]\**\s|\b(?:because|since|which|not|as)\b")
_ASIDE = re.compile(r"(?<=[\w*%$.°]) \([^()]*\)")
_EQUALS = re.compile(r"(?<![<>!])=|≈|\\approx")
_BOLD = re.compile(r"\*\*(?=\S)([^*\n]{1,200})\*\*(?!:)")
_HEADING = re.compile(r"^(?:step|part|case|method|day|week|month|year)\b|^\d+[.)] |:$", re.IGNORECASE)
_GOES_ON = re.compile(r"^[^.\n]*=|\b(?:so|therefore|thus|hence|in total|finally)\b[^.\n]*\d", re.IGNORECASE)
_CONFIDENCE = re.compile(r"confidence\W{1,6}[\d.]+ ?(?:%|/ ?\d+)?|[\d.]+ ?% (?:confident|sure)", re.IGNORECASE)

_OPERATOR = r"(?:[-+–×·÷/]|(?<!\*)\*(?!\*)|\\times|\\cdot|\\div)"
_JOINED = re.compile(rf"[\s*$%]*(?:{_OPERATOR}|or|and|to|oder|ou|или|或者?|~|, or|, and|or maybe)[\s*$(]*")
_JOINED_BEFORE = re.compile(rf"(?:[<>≤≥≠]=?|(?:\b[a-z]|\)) ?{_OPERATOR}|\b(?:more|less|fewer) than)[ $]*$")
_JOINED_AFTER = re.compile(
    rf" ?{_OPERATOR} ?(?:[a-z]\b|[(\\√π])|[\"']?, ?[\"']?-?[\d./]+[\"']?(?:[,)\]]|[\W_]*$)| ?[<>≤≥] ?[a-z]\b"
)
_CIRCUMSTANCE = re.compile(
    r"\b(?:after|in|for|from|of|on|per|over|with|by|within|during|the|all|every|each) $", re.IGNORECASE
)


class _Reading(NamedTuple):
    value: Number | None
    """None means that the text has digits, but no one number."""
    is_direct: bool = True
    """The number opens the text, and was not picked out of a sentence."""


def final_number(text: str) -> Number | None:
    """Give the number that is offered last or, failing that, the one in bold or the last one."""
    if text.isdecimal() and len(text) <= 60:
        return int(text)
    text = text[-TAIL:]
    offers = _offers(text)
    if reading := _read_offers(offers):
        return reading.value
    if offers and offers[-1].form == "enclosed":
        return None  # The reply has answered, but not with a number.
    return _read_unmarked(normalised(text))


def sole_number(text: str) -> Number | None:
    """Give the number that a short text opens with, unless it is part of a formula, a range or a list."""
    reading = _read_claim(text)
    return reading.value if reading and reading.is_direct else None


def has_number(text: str, numbers: Collection[Number]) -> bool:
    """Say whether one of these numbers stands among the last few of a text."""
    closing = " ".join(text[-CLOSING:].rsplit(maxsplit=_LAST_WORDS)[-_LAST_WORDS:])
    return any(numeral.value in numbers for numeral in find_numerals(normalised(closing), last=4))


def _offers(text: str) -> list[Offer]:
    """GSM8K's examples label an answer `A:`, which only here can't be an option's letter."""
    offers = find_offers(text)
    if "A:" in text:
        marks = _SHORT_LABEL.finditer("\n" + text)
        offers += [Offer(line_after(text, mark.end() - 1), mark.start(), "heading") for mark in marks]
        offers.sort(key=lambda offer: offer.position)
    return offers


def _read_offers(offers: list[Offer]) -> _Reading | None:
    """The last offer with a number stands, but a sentence that mentions one does not overrule a box before it."""
    from_sentence = None
    for offer in reversed(offers):
        if from_sentence and offer.form != "enclosed":
            continue
        reading = _read_claim(offer.text, offer.decimal_comma)
        if offer.form == "enclosed" and reading is None:
            break
        if reading and (reading.is_direct or offer.form == "enclosed"):
            return reading
        if reading and offer.form == "heading" and offer is offers[-1] and len(offer.text) > 200:
            continue  # The label heads the whole working, not its result.
        from_sentence = from_sentence or reading
    return from_sentence


def _read_claim(text: str, decimal_comma: bool = False) -> _Reading | None:
    if bare := _BARE_NUMBER.fullmatch(text):
        return _Reading(int(bare[1]))
    claim = _END_OF_CLAIM.split(_ASIDE.sub("", normalised(text)), 1)[0]
    claim = _EQUALS.split(claim)[-1].replace("`", "").strip()
    numerals = find_numerals(claim, decimal_comma=decimal_comma)
    if not numerals:
        word = claim.strip("*_. ").lower()
        return _Reading(_WORDS.index(word)) if word in _WORDS else None
    is_direct = not any(character.isalpha() for character in claim[: numerals[0].start])
    chosen = _choose(claim, numerals, is_direct)
    if chosen is None or _is_joined(claim, numerals, chosen):
        return _Reading(None, is_direct)
    return _Reading(chosen.value, is_direct)


def _choose(claim: str, numerals: list[Numeral], is_direct: bool) -> Numeral | None:
    """Pick the number that a sentence is about, as 45 in "After 3 weeks she has $45"."""
    if len(numerals) == 1:
        return numerals[0]
    spans = [bold.span() for bold in _BOLD.finditer(claim)]
    bold = [numeral for numeral in numerals if any(start < numeral.start < end for start, end in spans)]
    if len(bold) == 1:
        return bold[0]
    if is_direct:
        return numerals[0]
    money = [numeral for numeral in numerals if numeral.is_money]
    subjects = [numeral for numeral in numerals if not _CIRCUMSTANCE.search(claim, 0, numeral.start)]
    return next((found[0] for found in (money, subjects) if len(found) == 1), None)


def _is_joined(claim: str, numerals: list[Numeral], chosen: Numeral) -> bool:
    """Say whether the number is one term of a sum, a bound, a range, a list or a hedge."""
    if _JOINED_AFTER.match(claim, chosen.end) or _JOINED_BEFORE.search(claim, max(0, chosen.start - 12), chosen.start):
        return True
    index = numerals.index(chosen)
    neighbours = numerals[max(0, index - 1) : index + 2]
    return any(_JOINED.fullmatch(claim, left.end, right.start) for left, right in pairwise(neighbours))


def _read_unmarked(text: str) -> Number | None:
    if "**" in text and (reading := _read_bold(text)):
        return reading.value
    if "onfiden" in text or "% sure" in text:
        text = _CONFIDENCE.sub("", text)
    for line in reversed(text.splitlines()):
        numerals = find_numerals(_ASIDE.sub("", line), last=1) or find_numerals(line, last=1)
        if numerals:
            return numerals[0].value
    return None


def _read_bold(text: str) -> _Reading | None:
    """A number in bold is the answer if it opens or closes the reply, and the working does not go on from it."""
    found = [bold for bold in _BOLD.finditer(text) if re.search(r"\d", bold[1]) and not _HEADING.search(bold[1])]
    if not found:
        return None
    rest = _ASIDE.sub("", text[found[-1].end() :])
    opens = not re.search(r"\. |\n", text[: found[0].start()].strip())
    closes = "\n" not in rest.strip()
    if opens and len(found) == 1 and not _GOES_ON.search(rest):
        return _read_claim(found[0][1])
    if closes and not _GOES_ON.search(rest):
        return _read_claim(found[-1][1])
    return None
