"""A judge as a scorer."""

from collections.abc import Iterator
from typing import Self

from pydantic import model_validator

from fleetable.agent.transcript import owner
from fleetable.agent.trial import SCORING
from fleetable.core.errors import shorten
from fleetable.core.folder import Folder
from fleetable.core.items import cell_text
from fleetable.core.settings import at_key
from fleetable.journal.records import ScoreRecord
from fleetable.journal.steps import Steps
from fleetable.judge.judge import Case, Judge, Verdict
from fleetable.runtime.client import ModelClient
from fleetable.runtime.tally import Tally
from fleetable.scoring.scorer import MAX_REASON, Scorer
from fleetable.scoring.trial import Trial


class Judged(Scorer, Judge):
    calibration: str | None = None

    @model_validator(mode="after")
    def _calibration_is_for_pass_or_fail(self) -> Self:
        if self.calibration and not self.passes_or_fails:
            raise at_key(
                "calibration",
                "corrects a pass rate, so it needs a pass-or-fail judge of one criterion, or a panel of an odd number.",
            )
        return self

    @property
    def scale(self) -> tuple[float, float] | None:
        return self.range or self.rating_scale or self.natural_range

    @property
    def needs_rival(self) -> bool:
        return self.pairwise

    def files(self) -> Iterator[str]:
        yield from super().files()
        yield from filter(None, [self.calibration])

    def essence(self) -> Self:
        return super().essence().model_copy(update={"calibration": None})

    def prepare(self, folder: Folder) -> None:
        self.check_templates(folder)
        if self.calibration:
            from fleetable.judge import calibration  # It imports numpy, which `status` doesn't need.

            calibration.load(folder.path(self.calibration), self.pin(folder))

    async def apply(self, trial: Trial) -> ScoreRecord:
        rival = trial._rival
        if self.pairwise and (rival is None or rival is trial):
            return (
                ScoreRecord(self.label, 0.5, "the control ties with itself")
                if rival
                else ScoreRecord(self.label, None, "the control's trial was lost")
            )
        state = trial._state
        case = Case(
            trial._task,
            self.shown(trial),
            cell_text(trial.target),
            self.shown(rival) if rival and self.pairwise else None,
            trial.item,
        )
        name = f"{SCORING}:{self.key_of(case, state.runtime.folder)}"
        tally = Tally(step for (agent, _), step in state.log.recorded.items() if owner(agent) == name)
        verdict = await self.decide(
            ModelClient(state.runtime, Steps(state.log, name), self.model, tally, state.settings.limits.retries), case
        )
        usage = tally.spend.usage
        return ScoreRecord(
            self.label,
            verdict.value,
            self.reason_for(verdict, trial)[-MAX_REASON:],
            usage and usage.total,
            tally.spend.usd,
            verdict.model,
        )

    def reason_for(self, verdict: Verdict, trial: Trial) -> str:
        return verdict.reason

    def shown(self, trial: Trial) -> str:
        if self.read == "calls":
            messages = (
                message for events in trial._agents.values() for event in events for message in event.messages()
            )
            calls = (
                f"{call.name} {shorten(call.arguments, 200)}" for message in messages for call in message.tool_calls
            )
            return "\n".join([trial.output, "\n[tool calls]", *calls])
        return trial._transcript if self.read == "transcript" else trial.output
