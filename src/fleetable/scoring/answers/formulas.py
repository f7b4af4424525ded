"""Reads the formula that a reply gives as its answer."""

import re

from fleetable.scoring.answers.numbers import final_number
from fleetable.scoring.answers.offers import MAX_OFFER, TAIL, find_offers

_MATH = re.compile(r"\$\$(.+?)\$\$|(?<!\\)\$((?:[^$\n\\]|\\.)+)\$|\\\((.+?)\\\)|\\\[(.+?)\\\]")
_END_OF_SENTENCE = re.compile(r"\.\s|[。।]")
_WORD = re.compile(r"(?<![\\a-zA-Z{])[a-zA-Z]{3,} ")


def final_formula(text: str) -> str | None:
    """Give the last box or, failing that, the formula that is offered last or that closes the reply."""
    offers = find_offers(text[-TAIL:])
    if enclosed := [offer for offer in offers if offer.form == "enclosed"]:
        return _bare(enclosed[-1].text)
    if offers:
        claim = _END_OF_SENTENCE.split(offers[-1].text, maxsplit=1)[0]
        return _bare(claim) if not _WORD.search(_MATH.sub("", claim)) else _in_sentence(claim)
    last_line = text.strip().rpartition("\n")[2][-MAX_OFFER:]
    return _in_sentence(last_line) if _WORD.search(last_line) else _bare(last_line)


def target_formula(target: str) -> str:
    """A target is a formula, or a worked solution with its result in a box."""
    enclosed = [offer for offer in find_offers(target) if offer.form == "enclosed"]
    return _bare(enclosed[-1].text if enclosed else target) or target


def _in_sentence(sentence: str) -> str | None:
    if formulas := [found[found.lastindex or 0] for found in _MATH.finditer(sentence)]:
        return _bare(formulas[-1])
    number = final_number(sentence)
    return None if number is None else str(number)


def _bare(formula: str) -> str | None:
    """Take off the delimiters. Several formulas in a row stay a list, so that a hedge equals no one of them."""
    formula = _MATH.sub(lambda found: found[found.lastindex or 0], formula)
    formula = re.sub(r"\s+(?:or|and)\s+(?![^{}]*\})", ", ", formula)
    return formula.replace("**", "").strip().removesuffix(".").strip() or None
