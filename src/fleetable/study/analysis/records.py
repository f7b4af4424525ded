"""The parts of a comparison. Their fields are the keys of `compare --json`, and a figure that is undefined is None."""

from typing import Any, Literal

from fleetable.core.records import Record
from fleetable.stats.verdicts import Verdict

ThreatCode = Literal[
    "missing",
    "unequal_loss",
    "stale",
    "stack_changed",
    "code_changed",
    "same_trials",
    "not_exercised",
    "scorer_suspect",
    "disturbed",
    "unseen_change",
    "cost_unknown",
]


class Threat(Record):
    """A reason why a difference between two arms may not be what it seems."""

    code: ThreatCode
    text: str
    remedy: str


class Notice(Record):
    """A warning with its code. `arm` is None if the warning is about the whole study."""

    code: str
    arm: str | None
    text: str


class CorrectedMean(Record):
    """A rate with the judge's errors, or its liking for length, taken out."""

    mean: float
    low: float
    high: float
    method: str


class CorrectedDifference(Record):
    diff: float
    low: float
    high: float
    assumption: str | None


class Rank(Record):
    """An arm's place among all arms, by its Bradley-Terry strength: its log odds of beating the control."""

    place: int
    strength: float
    low: float
    high: float


class Contrast(Record):
    """An arm less its baseline, paired by item."""

    baseline: str
    pairs: int
    diff: float | None
    se: float | None
    low: float | None
    high: float | None
    p: float | None
    p_adjusted: float | None
    method: str
    verdict: Verdict
    caveat: str | None
    """The sentence of the threat that comes from missing trials, if there is one."""
    threats: list[Threat]
    corrected: CorrectedDifference | None = None

    @property
    def threats_to_verdict(self) -> list[Threat]:
        """The threats, less the one that bears only on claims about cost."""
        return [threat for threat in self.threats if threat.code != "cost_unknown"]


class Estimate(Record):
    """One arm's mean of one quantity, and its difference from the baseline's."""

    scored: int
    mean: float | None
    low: float | None
    high: float | None
    is_rate: bool
    vs_control: Contrast | None
    corrected: CorrectedMean | None = None
    consistency: float | None = None
    """How often a pairwise judge gave the same verdict in both orders."""
    length_controlled: CorrectedMean | None = None
    """A pairwise judge's win rate, had the answers been as long as the baseline's."""
    rank: Rank | None = None


class Tokens(Record):
    """An arm's total tokens. `input` excludes the two cache counts, and `output` includes `reasoning`."""

    input: int | None
    cached: int | None
    cache_write: int | None
    output: int | None
    reasoning: int | None

    @property
    def total(self) -> int | None:
        if self.input is None:
            return None
        return self.input + (self.cached or 0) + (self.cache_write or 0) + (self.output or 0)


class JudgingCost(Record):
    tokens: int
    usd: float | None


class Fidelity(Record):
    """How well an arm's tool calls got through."""

    turns: dict[str, int]
    per_episode: float | None
    pooled: float | None
    non_termination: float | None


class Findings(Record):
    """An arm's verified findings, and how they overlap with its baseline's on the same items."""

    verified: int
    per_million_tokens: float | None
    shared_with_baseline: int | None
    only_here: int | None
    only_in_baseline: int | None


class FleetFigures(Record):
    """What an arm's fleets did. Tokens are totals, and the rest are means over the trials that were not lost."""

    kind: str
    is_team: bool
    """Whether the fleet may have several agents, so that roles and coordination mean something."""
    tokens_by_role: dict[str, int]
    coordination: float | None
    critical_path: float | None
    wall_clock: float | None
    accounts: dict[str, float]
    curves: dict[str, list[list[float]]]
    findings: Findings | None


DivergenceCause = Literal["request", "ending", "output"]


class Divergence(Record):
    """Where a trial first differed from the baseline's trial whose steps it shared."""

    cause: DivergenceCause
    agent: str
    turn: int
    """The agent's model calls are counted from 1."""


class DivergencePlace(Record):
    """The trials that diverged for one cause in one agent."""

    cause: DivergenceCause
    agent: str
    trials: int
    first_turn: int
    median_turn: int
    last_turn: int


class SharedSteps(Record):
    """What an arm shared with its baseline. The arm's other figures are what it would have used alone."""

    trials: int
    """How many trials followed one of the baseline's, with neither of the two lost."""
    diverged: int
    places: list[DivergencePlace]
    """Where they diverged, the commonest place first."""
    shared_calls: int
    paid_calls: int
    paid_tokens: int | None
    paid_usd: float | None


class Drop(Record, keys={"item_count": "items"}):
    """An arm dropped out of a race after so many items."""

    arm: str
    beaten_by: str
    item_count: int


RaceEnding = Literal["one_left", "within_margin", "out_of_items"]


class RaceResult(Record, keys={"item_count": "items"}):
    """The latest race on this version of the study."""

    arms: list[str]
    left: list[str]
    drops: list[Drop]
    """In the order in which they happened."""
    item_count: int
    """How many items the race has taken in."""
    ended: RaceEnding | None
    summary: str = ""
    """The result in words, which `report.comparison` writes."""


class ArmComparison(Estimate):
    """All that is known of one arm. The fields that it inherits are those of the study's metric."""

    note: str
    changes: dict[str, list[Any]]
    """Each setting that differs from the baseline's, with its value before and after."""
    trials: int
    pending: int
    counted: int
    """How many of the finished trials count. The others ran ahead of a trial that is still pending."""
    outcomes: dict[str, int]
    blame: dict[str, int]
    calls: int
    tokens: Tokens
    usd: float | None
    judging: JudgingCost
    simulated_user: JudgingCost
    """The part of `tokens` and `usd` that a simulated user took."""
    compactions: int
    fidelity: Fidelity | None
    fleet: FleetFigures
    stacks: dict[str, int]
    denied: dict[str, int]
    flags: dict[str, int]
    bounds: list[float | None] | None
    scores: dict[str, Estimate]
    per_trial: dict[str, Estimate]
    repeats: dict[str, Estimate]
    sharing: SharedSteps | None
    summary: str = ""
    """The verdict and its threats in words, which `report.comparison` writes."""


class Interaction(Contrast):
    """How much the effect of one change differs between two levels of another key."""

    level: str
    change: str


class Breakdown(Record):
    """The metric within each value of a column, or each level of a key that arms vary."""

    key: str
    groups: dict[str, dict[str, Estimate]]
    macro: dict[str, Estimate] | None = None
    """Each arm's mean over the subgroups, in which each of them counts alike."""
    effects: dict[str, Contrast] | None = None
    interaction: list[Interaction] | None = None


class HoldoutUse(Record):
    shown: bool
    looks: int


Sweeps = dict[str, dict[str, list[tuple[float | str, str]]]]
"""For each key that was swept, its lines by their labels. A line lists the levels, each with its arm's name."""


class Trend(Contrast):
    """The change in the metric from each level of a sweep to the next. The verdict is on raising the level."""

    key: str
    line: str
    """The label of its line in `sweeps`."""


class Comparison(Record, keys={"item_count": "items"}):
    """What `compare --json` prints. As text, it is the verdicts and the warnings."""

    metric: str
    """The name of the scorer on which the verdicts rest."""
    control: str
    """The name of the control."""
    question: str
    version: str
    better: str
    lower_is_better: list[str] = []
    margin: float | None
    is_rate: bool
    item_count: int
    epochs: int
    arms_tried: int
    arms: dict[str, ArmComparison]
    """Each arm's figures by its name, with its paired difference as `vs_control`."""
    holdout: HoldoutUse | None
    sweeps: Sweeps
    trends: list[Trend] = []
    by: Breakdown | None = None
    race: RaceResult | None = None
    best: str | None = None
    """After a race, the one arm that is left, if only one is."""
    warnings: list[str]
    """What a reader should know before trusting the figures."""
    notices: list[Notice]
    """The same warnings, each with its code."""

    def drop_warnings(self, code: str) -> None:
        self.notices = [notice for notice in self.notices if notice.code != code]
        self.warnings = [notice.text for notice in self.notices]

    def __str__(self) -> str:
        race = [self.race.summary] if self.race else []
        return "\n".join([*(arm.summary for arm in self.arms.values()), *race, *self.warnings])
