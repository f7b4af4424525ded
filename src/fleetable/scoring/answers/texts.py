"""Reads an answer that is text, and reduces any answer to a form in which equal ones can be counted."""

import re

from fleetable.core.items import fold
from fleetable.scoring.answers.markup import unwrapped
from fleetable.scoring.answers.numbers import final_number
from fleetable.scoring.answers.offers import find_offers
from fleetable.scoring.answers.options import picked
from fleetable.scoring.answers.reply import visible

_LETTER = r"[^\W_\u0e00-\uffff]"
"""A letter or digit of a script that parts its words by spaces. A Chinese word has no boundary to find."""
_GOES_ON = re.compile(rf"(?<={_LETTER}){_LETTER}|(?<=\d)[.,]\d")
_GOES_BACK = re.compile(rf"(?<={_LETTER}){_LETTER}|(?<=\d[.,])\d|(?<=[-−.])(?<!{_LETTER}.)\d|(?<=\d)-")
_OPTION = re.compile(r"(?i:option )?\(?[A-Z](?:[).:,]|$| (?:because|since)\b)")


def final_text(text: str) -> str:
    """Give the last text that is offered as the answer or, if none is, the whole."""
    offers = find_offers(text)
    return unwrapped(offers[-1].text if offers else text)


def marked_part(text: str) -> str:
    """Give what stands in the last box or tag, or under the last heading for an answer; if there is none, the whole."""
    offers = [offer for offer in find_offers(text) if offer.form != "sentence"]
    if not offers:
        return text
    if offers[-1].form == "enclosed":
        return unwrapped(offers[-1].text)
    return text[text.find(offers[-1].text, offers[-1].position) :]


def has_words(text: str, words: str) -> bool:
    """Say whether the words are in a text, other than as part of a word, of a decimal or of a negative number."""
    start = text.find(words)
    while start >= 0:
        end = start + len(words)
        opens = not _GOES_BACK.match(text, start)
        closes = not _GOES_ON.match(text, end)
        if opens and closes:
            return True
        start = text.find(words, start + 1)
    return False


def canonical(reply: str) -> str:
    """Give the option, the number or the words that a reply answers with, however it wraps them."""
    text = visible(reply)
    offers = find_offers(text)
    claim = unwrapped(offers[-1].text if offers else text.rpartition("\n")[2])
    if _OPTION.match(claim) and (letter := picked(claim, ())):
        return fold(letter)
    if re.search(r"\d", claim):
        number = final_number(text)
        return "".join(fold(claim).split()) if number is None else str(number)
    return " ".join(re.findall(r"\w+", fold(claim.partition(". ")[0]))) or claim
