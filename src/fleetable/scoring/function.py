"""A user's function as a scorer."""

from typing import ClassVar

from fleetable.core.folder import Folder
from fleetable.core.plugin import FunctionPlugin
from fleetable.core.threads import call
from fleetable.scoring.scorer import Scorer, ScorerResult
from fleetable.scoring.trial import Trial


class FunctionScorer(Scorer, FunctionPlugin):
    natural_range: ClassVar = None

    def prepare(self, folder: Folder) -> None:
        self.check_call(folder, "trial")

    async def score(self, trial: Trial) -> ScorerResult:
        return await call(self.function(trial.context.folder), trial, **self.arguments)
