"""Scorers that compare text."""

import re
import unicodedata
from typing import Annotated, ClassVar

from pydantic import AfterValidator

from fleetable.core.errors import shorten
from fleetable.core.items import Item, cell_text
from fleetable.scoring.answers.markup import unwrapped
from fleetable.scoring.answers.offers import CLOSING
from fleetable.scoring.answers.reply import visible
from fleetable.scoring.answers.texts import final_text, has_words, marked_part
from fleetable.scoring.scorer import Scorer
from fleetable.scoring.trial import Score, Trial


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"broken pattern: {error}.") from None
    return pattern


Pattern = Annotated[str, AfterValidator(_compiles)]


class _AgainstTarget(Scorer):
    revision: ClassVar = 1

    case_sensitive: bool = False
    """With `true`, letter case must match too."""

    def check(self, item: Item) -> None:
        self.targets(item)

    def _normal(self, text: str) -> str:
        text = " ".join(unicodedata.normalize("NFC", text).split())
        return text if self.case_sensitive else text.casefold()

    def _wanted(self, trial: Trial) -> list[str]:
        return [self._normal(target) for target in self.targets(trial.parsed_item)]

    def _holds(self, text: str, targets: list[str]) -> bool:
        text = self._normal(text)
        return any(has_words(text, target) for target in targets)


class Exact(_AgainstTarget):
    """The answer is the target, apart from spacing, emphasis and a closing full stop."""

    whole_reply: bool = False
    """With `true`, all of the reply is compared, and not only what it offers as its answer. This tests its format too."""

    async def score(self, trial: Trial) -> Score:
        text = visible(trial.output)
        targets = self._wanted(trial)
        # A target that is itself a list or an object, such as [1, 2], may be meant as it stands.
        accepted = {target.removesuffix(".") for target in [*targets, self._normal(cell_text(trial.target))]}
        if self._normal(text).removesuffix(".") in accepted:
            return Score(True, _read(text))
        if self.whole_reply:
            return Score(False, _read(text))
        answer = final_text(text)
        if self._normal(answer) in {unwrapped(target) for target in targets}:
            return Score(True, _read(answer))
        return Score(False, _read(answer), doubt="target_elsewhere" if self._holds(text[-CLOSING:], targets) else "")


class Includes(_AgainstTarget):
    """The target is in the answer, and not inside a longer word or number: `no` is not in `know`."""

    whole_words: bool = True
    """With `false`, the target also counts inside a longer word or number."""
    whole_reply: bool = False
    """With `true`, all of the reply is searched, even where it marks one part as its answer."""

    async def score(self, trial: Trial) -> Score:
        text = visible(trial.output)
        answer = text if self.whole_reply else marked_part(text)
        targets = self._wanted(trial)
        if self._includes(answer, targets):
            return Score(True, _read(answer))
        is_elsewhere = answer != text and self._includes(text, targets)
        return Score(False, _read(answer), doubt="target_elsewhere" if is_elsewhere else "")

    def _includes(self, text: str, targets: list[str]) -> bool:
        if self.whole_words:
            return self._holds(text, targets)
        return any(target in self._normal(text) for target in targets)


def _read(answer: str) -> str:
    return f"read {shorten(answer, 80)!r}"


class Regex(_AgainstTarget):
    """The pattern occurs in the reply. If it has a group and the item a target, the last match's group must equal it."""

    revision: ClassVar = 0

    pattern: Pattern
    """The reply is searched for this Python regular expression, in multi-line mode."""
    case_sensitive: bool = True

    def check(self, item: Item) -> None:
        return

    async def score(self, trial: Trial) -> Score:
        flags = re.MULTILINE if self.case_sensitive else re.MULTILINE | re.IGNORECASE
        matches = list(re.finditer(self.pattern, trial.output, flags))
        extracts = re.compile(self.pattern).groups > 0 and trial.target not in (None, "")
        if not matches:
            return Score(False, "no match", doubt="unread" if extracts else "")
        if not extracts:
            return Score(True, f"found {shorten(matches[-1][0], 80)!r}")
        found = next((group for group in matches[-1].groups() if group is not None), "")
        return Score(self._normal(found) in self._wanted(trial), f"found {found!r}")
