"""A figure that the fleet set itself, as a score."""

from typing import Any, ClassVar

import msgspec
from pydantic import model_validator

from fleetable.agent.trial import ACCOUNT
from fleetable.core.errors import suggest
from fleetable.journal.records import read_trial
from fleetable.scoring.scorer import Scorer
from fleetable.scoring.trial import Score, Trial


class Account(Scorer):
    """The score is a figure that the fleet set itself."""

    natural_range: ClassVar = None

    figure: str
    """The score is the fleet's figure of this name."""

    @model_validator(mode="before")
    @classmethod
    def _named_after_its_figure(cls, data: Any) -> Any:
        return {"figure": data["name"]} | data if isinstance(data, dict) and data.get("name") else data

    @property
    def label(self) -> str:
        return self.name or self.figure

    async def score(self, trial: Trial) -> Score:
        state = trial.context.state
        if not (counts := state.accounts):  # The trial ran earlier.
            with state.runtime.store.connect() as connection:
                record = read_trial(connection, state.log.trial)
            counts = msgspec.json.decode(record.counts) if record else {}
        figures = {name.removeprefix(ACCOUNT): value for name, value in counts.items() if name.startswith(ACCOUNT)}
        if self.figure not in figures:
            return Score(None, f"the fleet set no figure `{self.figure}`. {suggest(self.figure, figures)}")
        value = figures[self.figure]
        if isinstance(value, list | tuple):
            return Score(None, f"`{self.figure}` is a curve, not a number")
        if value is None:
            return Score(None, f"`{self.figure}` is undefined in this trial")
        return Score(value)
