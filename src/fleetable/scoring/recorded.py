"""A score that came with an imported result."""

from typing import ClassVar

from fleetable.scoring.scorer import Scorer
from fleetable.scoring.trial import Score, Trial


class Recorded(Scorer):
    """The score came with an imported result."""

    is_imported: ClassVar = True
    natural_range: ClassVar = None

    column: str = "score"
    """The score is the one that has this name in the imported results."""

    async def score(self, trial: Trial) -> Score:
        scores = next((event.result for event in trial.context.events if event.step.kind == "scores"), {})
        if scores.get(self.column) is None:
            return Score(None, "the import has no score for this trial")
        return Score(scores[self.column])
