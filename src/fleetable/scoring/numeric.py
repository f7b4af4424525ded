"""The `numeric` scorer compares a reply's final number with the target by value."""

import re
from fractions import Fraction
from functools import lru_cache
from typing import TYPE_CHECKING, ClassVar

from pydantic import Field

from fleetable.core.errors import InputError, shorten
from fleetable.core.items import Item
from fleetable.scoring.scorer import Scorer
from fleetable.scoring.trial import Score, Trial

if TYPE_CHECKING:
    from fleetable.scoring.answers.numerals import Number

_AMBIGUOUS_TARGETS = {
    r"-?[\d.]+,(\d{1,2}|\d{4,})": "has a decimal comma. Write it with a point.",
    r"[$€£]?\([$€£]?[\d.,]+\)|[$€£]?[\d.,]+ ?-": "may be a spreadsheet's negative number. Put a minus sign before it.",
    r"#(?!## )[A-Z/0#]+[!?]?": "is a spreadsheet's error. Put the number in its place.",
}


class Numeric(Scorer):
    """The answer is the target's number."""

    revision: ClassVar = 1

    tolerance: float = Field(default=0, ge=0)
    """An answer still counts if it differs from the target by at most this much."""

    def check(self, item: Item) -> None:
        for target in self.targets(item):
            if target.isdecimal() and _target_number(target) is not None:
                continue
            shown = repr(shorten(target, 60))
            for pattern, problem in _AMBIGUOUS_TARGETS.items():
                if re.fullmatch(pattern, target):
                    raise InputError(f"the target {shown} {problem}")
            if _target_number(target) is not None:
                continue
            if re.search(r"[\d\\π]", target):
                raise InputError(f"the target {shown} is not one number. To compare formulas, use the scorer `math`.")
            raise InputError(f"the scorer `{self.label}` finds no number in the target {shown}.")

    async def score(self, trial: Trial) -> Score:
        # The readers compile many patterns, which a command that only shows results should not wait for.
        from fleetable.scoring.answers.numbers import final_number, has_number
        from fleetable.scoring.answers.reply import visible

        text = visible(trial.output)
        answer = final_number(text)
        if answer is None:
            return Score(False, "no one number could be read", doubt="unread")
        wanted = [
            number for target in self.targets(trial.parsed_item) if (number := _target_number(target)) is not None
        ]
        read = f"read {_shown(answer)}"
        if any(self._is_close(answer, number) for number in wanted):
            return Score(True, read)
        return Score(False, read, doubt="target_elsewhere" if has_number(text, wanted) else "")

    def _is_close(self, answer: "Number", target: "Number") -> bool:
        if answer == target or (not self.tolerance and target.denominator == 1):
            return answer == target
        rounding = abs(target) / 10**14 if target.denominator > 1 else 0  # The target may have been stored as a float.
        return abs(answer - target) <= Fraction(str(self.tolerance)) + rounding


@lru_cache(maxsize=4096)
def _target_number(target: str) -> "Number | None":
    """A target is a number, or a worked solution that ends in one."""
    if target.isdecimal() and len(target) <= 60:
        return int(target)
    from fleetable.scoring.answers.numbers import final_number, sole_number
    from fleetable.scoring.answers.offers import find_offers

    if re.search(r"(?<![\\\w])[^\W\d]{2,} [^\W\d]{2,}|[^\W\d]{3} \W?\d", target) or find_offers(target):
        return final_number(target)
    return sole_number(target)


def _shown(number: "Number") -> str:
    return shorten(str(number), 40) if number.denominator == 1 or abs(number) > 1e15 else f"{float(number):.10g}"
