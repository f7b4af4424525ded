"""Reads the option that a reply picks."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property

from fleetable.core.items import LETTERS, bare_letter
from fleetable.scoring.answers.markup import plain, unwrapped
from fleetable.scoring.answers.offers import CLOSING, TAIL, Offer, find_offers, line_after

_IN_WORD = r"[A-Za-zÀ-ž\d'’-]"
# "A" or "I" before a word is the article or the pronoun, unless that word is one that follows an option.
_CAPITAL = rf"(?<!{_IN_WORD})([A-Z])(?!{_IN_WORD})(?!(?<=[AI]) +(?!(?:is|ist|est|because|since|as|or|and)\b)[a-z])"
_WRAPPING = r"""[\s*_$`"'(\[{<「]*(?:(?i:option|choice|letter|opción|la|die|选项)[\s*_$(\[]*)?"""
_CLOSING = r"""[\s*_$`"')\]}>」]*"""
_LEADING = re.compile(rf"{_WRAPPING}(?:{_CAPITAL}|(?<=\()([a-z])\)|([a-z])(?:\)|\W*$))")
_ANOTHER = re.compile(
    rf"{_CLOSING}(?:[,/&+;和或と]|,? ?(?:and|or|und|oder|et|ou|y|o|и|или)\b(?: maybe| possibly)?| ){_WRAPPING}"
    rf"{_CAPITAL}(?!{_CLOSING}(?:is|are|was|would|does|has|can|ist|est|es|不|是))"
)
_PICK = re.compile(r"\bI(?:'ll| will|'d| would)? (?:choose|pick|select|go with)\b|故选|应选|我选择?")
_OPENING = re.compile(r"\W{0,4}([A-Z])(?:[).:\]]|\*\*|\s*$|\s+[-–]\s)")
_MENTION = re.compile(_CAPITAL)
# Without such words before it, or with such signs after it, a capital is a unit, a variable or a vitamin.
_INTRODUCED = re.compile(
    r"(?:^|[:,.\n\u3040-\ud7af]|(?<![\w\\])\(|\*\*|\b(?i:is|it's|be|so|or|and|with|say|think|option|choice|answer|ist|est|es|\w+ly) )"
    r"[ *$\"']*$"
)
_IN_FORMULA = re.compile(r"[_^({\\/]| [=+]|\.[A-Z]")
_DENIED_BEFORE = re.compile(
    r"(?:\bnot|n't|\bnever|\bneither|\bnor|\bexcept|\brules? out|\beliminate|\bnicht|\bpas|\bno es|不是|不选|\bне)"
    rf"(?: be| think it's| think it is| choose| pick)?{_WRAPPING}$",
    re.IGNORECASE,
)
_DENIED_AFTER = re.compile(
    rf"{_CLOSING}(?:(?:is|are|seems|looks) (?:\w+ly )?(?:not|wrong|incorrect|false|too)\b|isn't|can't|cannot|doesn't"
    r"|ist (?:nicht|falsch|zu)\b|不对|不正确|错|是错|ではな|では?ありません)"
)
_CALLED_RIGHT = re.compile(rf"{_CLOSING}is (?:the )?(?:correct|right|best|answer)\b")

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?=\w)|\n")
_SHORT_REPLY = 300
"""In a reply of more characters that has no label, only the last sentence can pick an option."""


def picked(text: str, choices: Sequence[str]) -> str | None:
    """Give the letter of the one option that is picked. There is none if several are, or if one is only ruled out."""
    options = _Options(choices)
    text = text[-TAIL:]
    if whole := options.as_whole(text):
        return whole
    for offer in reversed(_offers(text)):
        letters = options.offered(offer)
        if letters or offer.form == "enclosed":
            return _only(letters)
    return _only(options.unmarked(plain(text)))


def mentioned(text: str) -> set[str]:
    """Give the letters that the end of a text names, without ruling them out."""
    return {found[1] for found in _letters_in(plain(text[-CLOSING:]))}


def _offers(text: str) -> list[Offer]:
    picks = [Offer(line_after(text, pick.end()), pick.start(), "sentence") for pick in _PICK.finditer(text)]
    return sorted([*find_offers(text), *picks], key=lambda offer: offer.position)


def _only(letters: set[str]) -> str | None:
    return next(iter(letters)) if len(letters) == 1 else None


def _is_denied(found: re.Match[str]) -> bool:
    text = found.string
    start, end = found.span()
    return bool(_DENIED_BEFORE.search(text, max(0, start - 30), start) or _DENIED_AFTER.match(text, end))


def _letters_in(text: str) -> Iterator[re.Match[str]]:
    """Find the capitals that name an option and don't rule it out."""
    for found in _MENTION.finditer(text):
        is_introduced = _INTRODUCED.search(text, max(0, found.start() - 20), found.start())
        if is_introduced and not _IN_FORMULA.match(text, found.end()) and not _is_denied(found):
            yield found


class _Options:
    """One item's options, which a reply may name by letter or by text."""

    def __init__(self, choices: Sequence[str]) -> None:
        self._letters = set(LETTERS[: len(choices)] if choices else LETTERS)
        self._choices = choices

    @cached_property
    def _texts(self) -> dict[str, str]:
        return {letter: unwrapped(choice).casefold() for letter, choice in zip(LETTERS, self._choices, strict=False)}

    def as_whole(self, text: str) -> str | None:
        """Give the option whose letter or text is all that was said."""
        text = unwrapped(text)
        if (letter := bare_letter(text)) in self._letters:
            return letter
        return self._with_text(text)

    def offered(self, offer: Offer) -> set[str]:
        """Give every option that an offer names."""
        if whole := self.as_whole(offer.text):
            return {whole}
        text = plain(offer.text)
        if letters := self._leading(text):
            return letters
        sentence = re.split(r"\.\s|\bbecause\b|\bsince\b", text, maxsplit=1)[0]
        if re.fullmatch(r"[A-Z]+", unwrapped(sentence)) and set(unwrapped(sentence)) <= self._letters:
            return set(unwrapped(sentence))
        return self._mentioned(sentence)

    def unmarked(self, text: str) -> set[str]:
        """Give the options that a reply with no label could mean."""
        lines = text.strip().splitlines() or [""]
        if last_line := self.as_whole(lines[-1]):
            return {last_line}
        called_right = {found[1] for found in _letters_in(text) if _CALLED_RIGHT.match(text, found.end())}
        if called_right & self._letters:
            return called_right & self._letters
        openers = {found[1] for line in lines if (found := _OPENING.match(line))} & self._letters
        if len(openers) == 1 and _OPENING.match(lines[0]) and (letters := self._leading(lines[0])):
            return letters
        return self._mentioned(text if len(text) <= _SHORT_REPLY else _SENTENCE_END.split(lines[-1])[-1])

    def _with_text(self, text: str) -> str | None:
        text = text.casefold()
        return next((letter for letter, choice in self._texts.items() if choice == text), None)

    def _leading(self, text: str) -> set[str]:
        """Give the letter that opens a text, with any other option that is listed or spelt out right after it."""
        found = _LEADING.match(text)
        if not found or (letter := "".join(found.groups("")).upper()) not in self._letters or _is_denied(found):
            return set()
        rest = text[found.end() :].lstrip(").:*$- ")
        if spelt_out := self._with_text(unwrapped(rest)):
            return {letter} if self._texts[letter] == self._texts[spelt_out] else {letter, spelt_out}
        if (another := _ANOTHER.match(text, found.end())) and another[1] in self._letters:
            return {letter, another[1]}
        return {letter}

    def _mentioned(self, text: str) -> set[str]:
        letters = {found[1] for found in _letters_in(text)} & self._letters
        if letters:
            return letters
        folded = text.casefold()
        return {
            letter
            for letter, choice in self._texts.items()
            if choice and choice in folded
            for found in re.finditer(rf"(?<![\w-])(?<!\d\.){re.escape(choice)}(?!\w|\.\d)", folded)
            if not _is_denied(found)
        }
