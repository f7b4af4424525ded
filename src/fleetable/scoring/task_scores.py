"""The scores that a `task` gave itself. Its scorers need the solver's state or the live sandbox, so they ran with the trial."""

from typing import ClassVar

import msgspec

from fleetable.journal.browse import read_steps_like
from fleetable.journal.records import ScoreRecord
from fleetable.scoring.scorer import MAX_PARTS, Scorer, ScorerResult
from fleetable.scoring.trial import Score, Trial

STEP_KIND = "task_scores"


class TaskScore(msgspec.Struct, omit_defaults=True):
    value: float | dict[str, float | None] | None
    reason: str = ""
    tokens: int | None = None
    """What the scorer's own model calls used, if it made any."""
    usd: float | None = None


class TaskScorer(Scorer):
    """The score is one that the study's `task` gave."""

    natural_range: ClassVar = None

    scorer: str = ""
    """This names one of the task's scorers. By default it is the first."""
    key: str = ""
    """Of a score that is a dictionary, this entry counts. By default it is the first."""

    @property
    def label(self) -> str:
        return self.name or self.key or self.scorer or self.kind

    async def score(self, trial: Trial) -> ScorerResult:
        recorded = self._recorded(trial)
        if not isinstance(recorded.value, dict):
            return Score(recorded.value, recorded.reason)
        entries = dict(list(recorded.value.items())[: MAX_PARTS - 1])
        key = self.key or next(iter(entries), "")
        if key not in recorded.value:
            return Score(None, f"the score has no entry `{key}`, only: {', '.join(entries)}")
        own = Score(recorded.value[key], recorded.reason)
        return own if self.key else entries | {self.label: own}

    async def apply(self, trial: Trial) -> ScoreRecord:
        record, recorded = await super().apply(trial), self._recorded(trial)
        return record._replace(tokens=recorded.tokens, usd=recorded.usd)

    def _recorded(self, trial: Trial) -> TaskScore:
        state = trial.context.state
        with state.runtime.store.connect() as connection:
            steps = [step for step in read_steps_like(connection, state.log.trial, STEP_KIND) if step.state == "done"]
        scores = msgspec.json.decode(steps[-1].result, type=dict[str, TaskScore]) if steps else {}
        name = self.scorer or next(iter(scores), "")
        return scores.get(name) or TaskScore(None, f"no scorer `{name}` of a `task` ran on this trial")
