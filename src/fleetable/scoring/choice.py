"""The `choice` scorer checks the option that a reply picks."""

from typing import ClassVar

from fleetable.core.errors import InputError, shorten
from fleetable.core.items import Item, bare_letter
from fleetable.scoring.answers.options import mentioned, picked
from fleetable.scoring.answers.reply import visible
from fleetable.scoring.scorer import Scorer
from fleetable.scoring.trial import Score, Trial


class Choice(Scorer):
    """The answer picks the target's option. A target is a letter, the option's text, or its index from 0."""

    revision: ClassVar = 1

    def check(self, item: Item) -> None:
        self._correct(item)

    async def score(self, trial: Trial) -> Score:
        item = trial.parsed_item
        text = visible(trial.output)
        letter = picked(text, item.choices)
        if letter is None:
            return Score(False, "no one option was picked", doubt="unread")
        correct = self._correct(item)
        if letter in correct:
            return Score(True, f"picked {letter}")
        return Score(False, f"picked {letter}", doubt="target_elsewhere" if correct & mentioned(text) else "")

    def _correct(self, item: Item) -> set[str | None]:
        targets = self.targets(item)
        letters = {item.correct_letter} if item.choices else {bare_letter(target) for target in targets}
        if None in letters:
            remedy = "Give the option's letter, or set `dataset.choices` and give its text or its index from 0."
            raise InputError(f"the target {shorten(targets[0], 60)!r} names no option. {remedy}")
        return letters
