"""The `math` scorer compares a reply's final formula with the target by meaning."""

import re

from fleetable.core.errors import shorten
from fleetable.core.extras import require_installed
from fleetable.core.folder import Folder
from fleetable.core.items import Item
from fleetable.core.threads import call
from fleetable.scoring.answers.formulas import final_formula, target_formula
from fleetable.scoring.answers.reply import visible
from fleetable.scoring.formulas import CPU_SECONDS, FormulaComparer
from fleetable.scoring.scorer import Scorer
from fleetable.scoring.trial import Score, Trial

_COMPARER = FormulaComparer()
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]*")


class Math(Scorer):
    """The answer is a formula that equals the target, by math-verify. It needs the extra `math`."""

    def prepare(self, folder: Folder) -> None:
        require_installed("math_verify", "math")

    def check(self, item: Item) -> None:
        self._formulas(item)

    async def score(self, trial: Trial) -> Score:
        answer = final_formula(visible(trial.output))
        if answer is None:
            return Score(False, "no formula could be read", doubt="unread")
        read = f"read {shorten(answer, 200)}"
        results = [await _equal(target, answer) for target in self._formulas(trial.parsed_item)]
        if any(results):
            return Score(True, read)
        if None in results:
            return Score(
                False, f"{read}, which {CPU_SECONDS:g} s of work could not compare with the target", doubt="unread"
            )
        return Score(False, read)

    def _formulas(self, item: Item) -> list[str]:
        targets = self.targets(item)
        if isinstance(item.target, str):  # Here "[1, 3]" is an interval, and not two aliases.
            targets = targets if item.target.lstrip().startswith(('["', "['")) else [item.target]
        return [target_formula(target) for target in targets]


async def _equal(target: str, answer: str) -> bool | None:
    if target == answer or (_WHOLE_NUMBER.fullmatch(target) and _WHOLE_NUMBER.fullmatch(answer)):
        return target == answer
    return await call(_COMPARER.equal, target, answer)
