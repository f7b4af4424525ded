"""The entries of a study's `scorers` list."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

import msgspec
from pydantic import model_validator

from fleetable.core.errors import InputError, Stopped, shorten
from fleetable.core.folder import Folder
from fleetable.core.items import Item
from fleetable.core.outcomes import Unavailable, stop_if_lasting
from fleetable.core.plugin import Plugin
from fleetable.core.registry import Registry
from fleetable.core.settings import at_key
from fleetable.core.threads import call
from fleetable.core.user_code import describe_with_place
from fleetable.journal.records import ScoreRecord
from fleetable.scoring.answers.aliases import aliases
from fleetable.scoring.curves import Point, as_reason
from fleetable.scoring.trial import Score, Trial

MAX_REASON = 4000
MAX_PARTS = 50

ScorerResult = Score | float | Mapping[str, Score | float | None] | None


SCORERS = Registry(
    "scorer",
    "fleetable.scorers",
    {
        "exact": "fleetable.scoring.text:Exact",
        "includes": "fleetable.scoring.text:Includes",
        "regex": "fleetable.scoring.text:Regex",
        "choice": "fleetable.scoring.choice:Choice",
        "numeric": "fleetable.scoring.numeric:Numeric",
        "math": "fleetable.scoring.math:Math",
        "command": "fleetable.scoring.command:Command",
        "calls": "fleetable.scoring.calls:Calls",
        "judge": "fleetable.scoring.judge:Judged",
        "findings": "fleetable.scoring.findings:Findings",
        "detector": "fleetable.scoring.detectors.scorer:Detector",
        "account": "fleetable.scoring.account:Account",
        "task": "fleetable.scoring.task_scores:TaskScorer",
        "recorded": "fleetable.scoring.recorded:Recorded",
    },
)


class Scorer(Plugin):
    """Turns a finished trial into a number. A subclass's fields are the keys beside `kind`."""

    registry: ClassVar = SCORERS
    function_adapter: ClassVar = "fleetable.scoring.function:FunctionScorer"

    natural_range: ClassVar[tuple[float, float] | None] = (0, 1)
    """The lowest and highest score, unless `range` says otherwise. None leaves the score unbounded."""
    revision: ClassVar[int] = 0
    """Raise it when the scorer comes to score differently. The next run then scores the recorded trials again."""

    name: str = ""
    """The results show the scores under this name. By default it is the scorer's kind, or its function's name."""
    range: tuple[float, float] | None = None
    """Scores lie between these two numbers, and one outside them counts as missing. Most built-in scorers have 0 and 1."""
    better: Literal["higher", "lower"] = "higher"
    """This says whether higher or lower scores are better, and the verdict follows it."""

    @model_validator(mode="after")
    def _rising_range(self) -> Self:
        if self.range and self.range[0] >= self.range[1]:
            raise at_key("range", "should be [lowest, highest].")
        return self

    @property
    def label(self) -> str:
        return self.name or self.kind.rpartition(":")[2]

    @property
    def scale(self) -> tuple[float, float] | None:
        return self.range or self.natural_range

    @property
    def needs_rival(self) -> bool:
        """Whether it scores a trial against the same item's trial in another arm."""
        return False

    @property
    def ranks_all_arms(self) -> bool:
        """Whether each arm's rivals are all the others, and not only its baseline."""
        return False

    @property
    def curve(self) -> str:
        """The unit along which its scores have a curve, such as seconds. It is empty if they have none."""
        return ""

    def essence(self) -> Self:
        """Leave out the settings that change no score, so that editing those rescores nothing."""
        return self.model_copy(update={"name": "", "better": "higher"})

    def prepare(self, folder: Folder) -> None:
        """Find faults in the settings before a run starts."""

    def check(self, item: Item) -> None:
        """Refuse an item that this scorer could never score, before anything is spent on it."""

    async def score(self, trial: Trial) -> ScorerResult:
        """Give a `Score`, a number, a boolean, None for no score, or several of those by name.

        A subclass may also define it as a plain method.
        """
        raise NotImplementedError(f"the scorer {self.kind} has no method `score`")

    async def apply(self, trial: Trial) -> ScoreRecord:
        """Score a trial for the journal. A scorer that fails gives no score, and says why."""
        try:
            return self._record(await call(self.score, trial))
        except Stopped:
            raise
        except Unavailable as fault:
            stop_if_lasting(fault)
            return ScoreRecord(self.label, None, f"the scorer failed: {fault}")
        except (Exception, SystemExit) as error:
            return ScoreRecord(self.label, None, f"the scorer failed: {describe_with_place(error)}")

    def _record(self, result: Any) -> ScoreRecord:
        """Of several named scores, the scorer's own is the one with its name, or else the first."""
        if not isinstance(result, Mapping):
            return self._record_one(result, self.scale)
        if not 0 < len(result) <= MAX_PARTS or not all(isinstance(name, str) for name in result):
            raise TypeError(f"it returned a dictionary, which must hold 1 to {MAX_PARTS} scores with text as names")
        own = self._record_one(result.get(self.label, next(iter(result.values()))), self.scale)
        parts = {name: self._record_one(part, None) for name, part in result.items() if name != self.label}
        stored = {name: (part.value, part.reason) for name, part in parts.items()}
        return own._replace(parts=msgspec.json.encode(stored).decode() if stored else "")

    def _record_one(self, result: Any, scale: tuple[float, float] | None) -> ScoreRecord:
        score = _as_score(result)
        value = None if score.value is None else float(score.value)
        low, high = scale or (-math.inf, math.inf)
        if value is not None and not (math.isfinite(value) and low <= value <= high):
            return ScoreRecord(self.label, None, f"the score {value:g} is outside the range {low:g} to {high:g}")
        reason = shorten(self._reason_of(score).encode(errors="replace").decode(), MAX_REASON)
        return ScoreRecord(self.label, value, reason, doubt=score.doubt)

    def _reason_of(self, score: Score) -> str:
        """The journal keeps a curve as the first lines of the reason."""
        if not score.curve:
            return str(score.reason)
        points = as_reason([Point(x, y) for x, y in score.curve], self.curve or "units")
        return f"{points}\n{score.reason}".strip()

    def targets(self, item: Item) -> list[str]:
        """Give the texts that count as right. Raises `InputError` if the item has none."""
        found = aliases(item.target)
        if not found:
            raise InputError(
                f"the scorer `{self.label}` needs a target, and this row has none. Fill it in, or set `dataset.target`."
            )
        return found


def _as_score(result: Any) -> Score:
    if result is None:
        return Score(None, "the scorer returned None")
    score = result if isinstance(result, Score) else Score(result)
    if score.value is not None and not hasattr(score.value, "__float__"):
        raise TypeError(f"it returned a {type(score.value).__name__}, not a number, a boolean, None or a Score")
    return score
