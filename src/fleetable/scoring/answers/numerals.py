"""Finds the numbers in a text, as people and LaTeX write them."""

import re
from fractions import Fraction
from typing import NamedTuple

from fleetable.scoring.answers.markup import plain

_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_SCALES |= {"万": 10**4, "萬": 10**4, "만": 10**4, "亿": 10**8, "億": 10**8}

_LATEX_GROUPING = re.compile(r"(?<=\d)(?:\{,\}|,\\!\s?|\\,(?=\d{3}))(?=\d)")
_LATEX_FRACTION = re.compile(
    r"(-?)(?:(\d{1,20}) ?)?\\[dtc]?frac ?(?:\{ ?(-?[\d.]{1,40}) ?\}|(\d)) ?(?:\{ ?(\d{1,20}) ?\}|(\d))"
)
_DEGREES = re.compile(r"\^\{?\\circ\}?")

_NUMBER = re.compile(
    r"""
    (?=[-–$€£¥₹.\d])
    (?P<sign> (?<![A-Za-z\d)\]%-]) [$€£¥₹]? [-–] (?=[$€£¥₹]?\.?\d) )?
    (?P<currency> [$€£¥₹] )?
    (?<![A-Za-z^\d]) (?<![A-Za-z}]_) (?<![\^_]\{) (?<!\^\{-) (?<!\^-)
    (?:
        (?P<whole> \d{1,20} ) [ ]{1,2} (?P<over> \d{1,3} ) / (?P<parts> [1-9]\d{0,3} ) (?![\d/])
      | (?:
            (?P<grouped> (?!0) (?: \d{1,3} (?:,\d{3}){1,12} | \d{1,2} (?:,\d{2}){1,8} ,\d{3} ) (?!\d) (?:\.\d{1,40})? )
          | (?P<spaced>  (?!0) \d{1,3} (?:[ '’]\d{3}){1,12} (?!\d) (?:[.,]\d{1,40})? )
          | (?P<dotted>  (?!0) \d{1,3} (?: (?:\.\d{3}){2,12} (?:,\d{1,40})? | \.\d{3},\d{1,40} ) (?!\d) )
          | (?P<listed>  \d{1,60} (?:[,.]\d{1,60}){2,60} )
          | (?P<digits>  \d{1,60} (?:[.,]\d{1,40})? | (?<![.\w]) \.\d{1,40} )
        )
        (?: [eE] (?P<exponent> [+-]?\d{1,3} ) (?!\w)
          | [ ]? (?:\\times|\\cdot|[×·x*]) [ ]? 10 \^ [{(]? (?P<tens> [+-]?\d{1,3} ) (?!\d) [})]?
          | \^ (?: \{ (?P<power> -?\d{1,2} ) \} | (?P<bare_power> -?\d{1,2} ) (?![\d.]\d|\d|\^) )
          | / (?P<under> [1-9]\d{0,20} ) (?![\d/]|\.\d)
        )?
    )
    (?: [ ]? (?P<scale> (?:thousand|million|billion|trillion)\b | [万萬만亿億] ) )?
    """,
    re.VERBOSE,
)
_SYMBOL_BEFORE = re.compile(
    r"(?:\\(?!approx|times|cdot|div|to|rightarrow|Rightarrow)[a-zA-Z]+(?:\[\d\])?|√|sqrt|±|\}(?=\{))[{( ]*$"
)
_SYMBOL_AFTER = re.compile(
    r"[ )}]?(?:\\(?!approx|times|cdot|div|to|end)[a-z]|[π√^±]|pi\b|sqrt)|[xyzni]\b|\d|:\d|/[a-z(]\b"
)


Number = int | Fraction
"""An exact value. A whole number stays an `int`, which is many times quicker to make and compare."""


class Numeral(NamedTuple):
    value: Number | None
    """None stands for digits that are only part of something, such as 2√3 or the list 1,2,3."""
    start: int
    end: int
    is_money: bool


def normalised(text: str) -> str:
    """Prepare a text for `find_numerals`."""
    if "\\" not in text and "{" not in text:
        return plain(text)
    text = plain(_DEGREES.sub("°", _LATEX_GROUPING.sub(",", text)))
    return _LATEX_FRACTION.sub(_written_with_slash, text)


def _written_with_slash(found: re.Match[str]) -> str:
    sign, whole = found[1], found[2]
    over, under = found[3] or found[4], found[5] or found[6]
    if whole:
        return f"{sign}{whole} {over}/{under}"
    if sign and over.startswith("-"):
        return f"{over[1:]}/{under}"
    return f"{sign}{over}/{under}"


def find_numerals(text: str, *, decimal_comma: bool = False, last: int = 50) -> list[Numeral]:
    """Give the `last` so many numbers of a text that is `normalised`."""
    return [_numeral(found, decimal_comma) for found in list(_NUMBER.finditer(text))[-last:]]


def _numeral(found: re.Match[str], decimal_comma: bool) -> Numeral:
    text = found.string
    start, end = found.span()
    is_part = _SYMBOL_AFTER.match(text, end) or _SYMBOL_BEFORE.search(text, max(0, start - 12), start)
    value = None if is_part or found["listed"] else _value(found, decimal_comma)
    return Numeral(value, start, end, bool(found["currency"]))


def _value(found: re.Match[str], decimal_comma: bool) -> Number | None:
    if found["whole"]:
        value = int(found["whole"]) + Fraction(int(found["over"]), int(found["parts"]))
    else:
        digits = _digits(found, decimal_comma)
        value = int(digits) if digits.isdecimal() else Fraction(digits)
    if exponent := found["exponent"] or found["tens"]:
        value *= Fraction(10) ** int(exponent)
    elif power := found["power"] or found["bare_power"]:
        if value == 0:
            return None
        value = Fraction(value) ** int(power)
    elif found["under"]:
        value = Fraction(value, int(found["under"]))
    if found["scale"]:
        value *= _SCALES[found["scale"]]
    return -value if found["sign"] else value


def _digits(found: re.Match[str], decimal_comma: bool) -> str:
    """Give the digits with no grouping, and with a decimal point."""
    if found["grouped"]:
        return found["grouped"].replace(",", "")
    if found["spaced"]:
        return re.sub("[ '’]", "", found["spaced"]).replace(",", ".")
    digits = found["dotted"] or found["digits"]
    if found["dotted"] or (decimal_comma and re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", digits)):
        digits = digits.replace(".", "")
    return digits.replace(",", ".")
