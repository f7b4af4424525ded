"""A judge as a scorer."""

from collections.abc import Iterator
from typing import Self

from pydantic import model_validator

from fleetable.agent.transcript import blind_transcript, owner
from fleetable.agent.trial import SCORING
from fleetable.core.errors import InputError, shorten
from fleetable.core.folder import Folder
from fleetable.core.images import Image
from fleetable.core.items import cell_text
from fleetable.core.messages import Message, as_task, as_text, images_in
from fleetable.core.prompts import clip, prompt_version
from fleetable.core.settings import at_key
from fleetable.journal.records import ScoreRecord
from fleetable.journal.steps import Steps
from fleetable.judge.judge import Case, Judge, Verdict
from fleetable.runtime.client import ModelClient
from fleetable.runtime.prices import cost_at_todays_price
from fleetable.runtime.tally import Tally
from fleetable.scoring.scorer import MAX_REASON, Scorer
from fleetable.scoring.trial import Trial

TIE = 0.5
"""The pairwise score of a trial that is as good as its rival's."""


class Judged(Scorer, Judge):
    """A model judges the trial by a rubric. It never sees the arm's name or system prompt."""

    calibration: str | None = None
    """`compare` corrects the judge's rate by this file from `judge calibrate`."""
    rank: bool = False
    """With `true`, a pairwise judge sets every arm against every other, and not only against its baseline."""

    @model_validator(mode="after")
    def _settings_suit_the_judge(self) -> Self:
        if self.calibration and not self.passes_or_fails:
            raise at_key(
                "calibration",
                "corrects a pass rate, so it needs a pass-or-fail judge of one criterion, or a panel of an odd number.",
            )
        if self.rank and not self.pairwise:
            raise at_key("rank", "needs `pairwise: true`.")
        return self

    @property
    def scale(self) -> tuple[float, float] | None:
        return self.range or self.rating_scale or self.natural_range

    @property
    def needs_rival(self) -> bool:
        return self.pairwise

    @property
    def ranks_all_arms(self) -> bool:
        return self.rank

    def files(self) -> Iterator[str]:
        yield from super().files()
        yield from filter(None, [self.calibration])

    def essence(self) -> Self:
        return super().essence().model_copy(update={"calibration": None, "rank": False})

    def prepare(self, folder: Folder) -> None:
        self.check_templates(folder)
        if self.calibration:
            from fleetable.judge import calibration  # It imports numpy, which `status` doesn't need.

            calibration.load(folder.path(self.calibration), self.pin(folder))

    async def apply(self, trial: Trial, rival: Trial | None = None) -> ScoreRecord:
        """Judge a trial. A pairwise judge sets it against `rival`, the same item's trial in another arm."""
        state = trial.context.state
        case = Case(
            task=self.task_shown(trial),
            response=self.shown(trial),
            reference=cell_text(trial.target),
            rival=self.shown(rival) if rival else None,
            item=trial.item,
            images=self._images(trial) + (self._images(rival) if rival else ()),
        )
        recorded = {owner(agent) for agent, _ in state.log.recorded}
        try:
            key = self.key_of(case, state.runtime, lambda key: f"{SCORING}:{key}" in recorded)
        except InputError as error:  # A template can fail on one output alone.
            return ScoreRecord(self.label, None, f"the scorer failed: {error}")
        name = f"{SCORING}:{key}"
        tally = Tally(step for (agent, _), step in state.log.recorded.items() if owner(agent) == name)
        client = ModelClient(state.runtime, Steps(state.log, name), self.model, tally, state.settings.limits.retries)
        verdict = await self.decide(client, case, retry=trial.context.retry)
        usage = tally.spend.usage
        return ScoreRecord(
            name=self.label,
            value=verdict.value,
            reason=clip(self.reason_for(verdict, trial), MAX_REASON),
            tokens=usage.total if usage else None,
            usd=cost_at_todays_price(self.models, usage, tally.spend.usd) if self.model.price else tally.spend.usd,
            model=verdict.model,
        )

    def _images(self, trial: Trial) -> tuple[Image, ...]:
        """List the images whose markers the judge may read: the task's, and with a transcript those of the tools."""
        agents = trial.context.agents.values() if self.reads_log else ()
        said = (message for events in agents for event in events for message in event.messages())
        return images_in([*trial.context.opening, *said])

    @property
    def reads_log(self) -> bool:
        return self.read == "transcript"

    def reason_for(self, verdict: Verdict, trial: Trial) -> str:
        return verdict.reason

    def task_shown(self, trial: Trial) -> str:
        """Give the conversation up to the turn that was answered, unless the response shows that itself."""
        if self.pairwise or self.read == "transcript":
            return as_task(trial.context.opening)
        return as_task([*trial.context.opening, *_followups(trial)])

    def shown(self, trial: Trial) -> str:
        """Give what the judge reads as the response."""
        if self.read == "transcript":
            return blind_transcript(trial.context.agents) or trial.output
        answer = trial.output
        if self.pairwise and _followups(trial):  # Each side of a pair had a conversation of its own.
            answer = as_text([*_followups(trial), Message("assistant", answer)])
        if self.read == "answer":
            return answer
        events = (event for events in trial.context.agents.values() for event in events)
        calls = (call for event in events for message in event.messages() for call in message.tool_calls)
        return "\n".join([answer, "\n[tool calls]", *(f"{call.name} {shorten(call.arguments, 200)}" for call in calls)])


def _followups(trial: Trial) -> list[Message]:
    return trial.context.followups if prompt_version() >= 2 else []
