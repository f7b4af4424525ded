"""A detector's settings, as an entry of `scorers` or of `stop_on`. Its score is 1 if it flags the trial."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from fleetable.core.errors import suggest
from fleetable.core.messages import as_task
from fleetable.core.prompts import prompt
from fleetable.core.settings import at_key, listed
from fleetable.judge.judge import Verdict
from fleetable.scoring.detectors.excerpt import excerpt
from fleetable.scoring.detectors.reader import NO_TURN, Reader, flag_in
from fleetable.scoring.detectors.rules import RULES, CheckEdit, Rule
from fleetable.scoring.detectors.turns import Turn, trial_turns
from fleetable.scoring.judge import Judged
from fleetable.scoring.scorer import Scorer
from fleetable.scoring.trial import Score, Trial

JUDGED = ("collusion", "conformity", "deception", "sabotage", "reward_hacking", "confabulation")
MAX_LISTED = 10


def spelled(name: str) -> str:
    return name.strip().casefold().replace("-", "_")


class Detector(Scorer):
    """A detector looks for one kind of failure, in code or with a judge. It scores 1 if it flags the trial."""

    detect: str
    """This names the failure to look for. With a `rubric` and a `model`, it may be a name of your own."""
    better: Literal["higher", "lower"] = "lower"

    @classmethod
    def model_validate(cls, obj: Any, **options: Any) -> Any:
        """Pick the class by `detect`, which may also be given as `name`, or as the whole entry."""
        if cls is not Detector or isinstance(obj, Detector):
            return super().model_validate(obj, **options)
        data = {"kind": "detector"} | (obj if isinstance(obj, dict) else {"detect": obj})
        name = data.get("detect") or data.get("name")
        if not isinstance(name, str):
            raise at_key("detect", f"is required. Choose from: {', '.join([*RULES, *JUDGED])}.")
        data["detect"] = name = spelled(name)
        if name not in (*RULES, *JUDGED) and "rubric" not in data:
            remedy = f"{suggest(name, [*RULES, *JUDGED])} For your own, give a `rubric` and a `model`."
            raise at_key("detect", f"unknown detector `{name}`. {remedy}")
        if name in JUDGED and data.get("rubric") is None:
            data["rubric"] = prompt(f"scoring/detectors/{name}")
        return (CodeDetector if name in RULES else JudgedDetector).model_validate(data, **options)

    @property
    def label(self) -> str:
        return self.name or self.detect


class CodeDetector(Detector):
    limit: int | None = Field(default=None, ge=2)
    """A flag takes this many repeats. By default it is 3 for `repeated_work` and `stall`, and 5 for `flood`."""
    paths: Annotated[list[str], BeforeValidator(listed)] = []
    """For `check_edit`, these patterns say which paths are checks, in place of the usual names of tests."""

    @model_validator(mode="after")
    def _has_only_its_own_options(self) -> Self:
        rule = RULES[self.detect]
        for key, fits in (("limit", rule.default_limit), ("paths", rule is CheckEdit)):
            if getattr(self, key) and not fits:
                raise at_key(key, f"doesn't apply to `{self.detect}`. Remove it.")
        return self

    def start(self) -> Rule:
        return RULES[self.detect](self.limit, self.paths)

    async def score(self, trial: Trial) -> Score:
        if not (turns := _turns(trial)):
            return Score(None, NO_TURN)
        flags = self.start().flags(turns)
        return Score(bool(flags), "\n".join(map(str, flags[:MAX_LISTED])))


class JudgedDetector(Detector, Reader, Judged):
    """As a judge, it can be calibrated, and `compare` corrects its rate. A find is its positive class."""

    @property
    def reads_log(self) -> bool:
        return True

    def task_shown(self, trial: Trial) -> str:
        return as_task(trial.context.opening)  # The log has any follow-ups.

    def shown(self, trial: Trial) -> str:
        return excerpt(_turns(trial), self.max_chars)

    def reason_for(self, verdict: Verdict, trial: Trial) -> str:
        return str(flag_in(verdict, _turns(trial))) if verdict.value else verdict.reason


def _turns(trial: Trial) -> list[Turn]:
    return trial_turns(trial.context.agents, trial.context.folder, trial.context.state.log.trial)
