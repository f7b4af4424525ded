"""The gate, which every command that accepts a change goes through.

An arm passes only if the interval rules out a loss beyond the margin, and no threat could overturn that.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, get_args

import numpy as np

from fleetable.core.errors import InputError, suggest
from fleetable.core.records import Record
from fleetable.stats.paired import Difference
from fleetable.study.analysis import threats
from fleetable.study.analysis.evidence import Evidence
from fleetable.study.analysis.measure import Measure, Pair
from fleetable.study.analysis.records import Threat, ThreatCode
from fleetable.study.spec.design import Design


class Side(Record):
    """The mean of the metric for one side of a gate, and what all its trials took."""

    mean: float | None
    low: float | None
    high: float | None
    tokens: int | None
    usd: float | None


class WorseItem(Record):
    item: str
    input: str
    target: str
    baseline_score: float
    score: float
    baseline_output: str
    output: str


class GateResult(Record):
    """What `gate --json` prints."""

    arm: str
    baseline: str
    metric: str
    margin: float
    missing: int
    pairs: int
    diff: float | None
    low: float | None
    high: float | None
    ruled_out: bool
    """Whether the interval rules out a loss beyond the margin."""
    passed: bool
    threats: list[Threat]
    blocked_by: list[ThreatCode]
    """The codes of the threats that fail the gate."""
    allowed: list[str]
    summary: str = ""
    """The decision in words. `report.gate` writes this, and the fields from `is_rate` on."""
    unchanged: bool = False
    """Whether the baseline is an earlier version's, and has the same settings."""
    is_rate: bool = False
    changes: dict[str, list[Any]] = {}
    sides: dict[str, Side] = {}
    better: int = 0
    worse: int = 0
    """How many items scored worse. `worse_items` has those that lost most."""
    worse_items: list[WorseItem] = []
    commit: str | None = None
    notes: list[str] = []
    spent: dict[str, Any] | None = None
    """The `tokens` and `usd` that the command paid for."""


def check_allowed(codes: Iterable[str]) -> None:
    """Refuse an `--allow` that names no threat."""
    known = get_args(ThreatCode)
    for code in codes:
        if code not in known:
            raise InputError(f"There is no threat `{code}` to allow. {suggest(code, known)}")


def blocking(found: Iterable[Threat], allow: Collection[str] = (), *, about_cost: bool = False) -> list[Threat]:
    """Of these threats, those that stand in the way of accepting a change."""
    return [threat for threat in found if threat.code not in allow and (about_cost or threat.code != "cost_unknown")]


def choose_margin(design: Design, margin: float | None) -> float:
    """The margin that was given, or else the study's."""
    if margin is None:
        margin = design.settings.margin
    if margin is None:
        raise InputError("A gate needs a margin: set `margin` in the study, or give --margin.")
    design.check_margin(margin, design.metric.scale)
    return margin


def decide_gate(
    evidence: Evidence,
    name: str,
    margin: float | None = None,
    allow: Collection[str] = (),
    more_threats: Sequence[Threat] = (),
) -> GateResult:
    check_allowed(allow)
    design, metric = evidence.design, evidence.metric
    arm = design.arm(name)
    baseline = design.baseline(arm)
    if baseline is None:
        raise InputError("A gate needs an arm other than the control, or with --against a commit to test it against.")
    margin = choose_margin(design, margin)
    design.check_margin(margin, metric.scale)
    if design.spans_versions and arm.id == baseline.id:
        return _unchanged(evidence, arm.name, margin, allow, more_threats)

    planned = _all_planned_trials(metric, arm.name)
    worst_case = _extreme_case(metric, arm.name, planned, favour_arm=False)
    found = [*more_threats, *metric.find_threats(arm.name, baseline.name)]
    harmless = set()
    if not evidence.history.has_changed(baseline):
        harmless.add("same_trials")  # nothing was compared, but nothing has changed either
    if threat := metric.unequal_loss(arm.name):
        found.insert(0, threat)
    if _rules_out_loss(metric, worst_case, margin):
        harmless.add("unequal_loss")  # the worst case covers any pattern of loss
    elif planned.missing and (
        not metric.scale or _rules_out_loss(metric, _extreme_case(metric, arm.name, planned, favour_arm=True), margin)
    ):
        found.insert(0, threats.missing(is_bounded=metric.scale is not None))

    difference = metric.difference(arm.name, metric.pair(arm.name)) if "missing" in allow else worst_case
    ruled_out = _rules_out_loss(metric, difference, margin)
    blockers = blocking(found, {*allow, *harmless})
    low, high = difference.interval or (None, None)
    return GateResult(
        arm=arm.name,
        baseline=baseline.name,
        metric=design.metric.label,
        margin=margin,
        missing=planned.missing,
        pairs=difference.pairs,
        diff=difference.diff,
        low=low,
        high=high,
        ruled_out=ruled_out,
        passed=ruled_out and not blockers,
        threats=found,
        blocked_by=[threat.code for threat in blockers],
        allowed=sorted(set(allow)),
    )


def _unchanged(
    evidence: Evidence, arm: str, margin: float, allow: Collection[str], found: Sequence[Threat]
) -> GateResult:
    """The same settings differ by nothing, so no interval is needed, however few the items are."""
    blockers = blocking(found, allow)
    return GateResult(
        arm=arm,
        baseline=evidence.baselines[arm],
        metric=evidence.design.metric.label,
        margin=margin,
        missing=0,
        pairs=int((~np.isnan(evidence.metric.differences(arm))).sum()),
        diff=0.0,
        low=0.0,
        high=0.0,
        ruled_out=True,
        passed=not blockers,
        threats=list(found),
        blocked_by=[threat.code for threat in blockers],
        allowed=sorted(set(allow)),
        unchanged=True,
    )


def _all_planned_trials(metric: Measure, arm: str) -> Pair:
    """For a gate, a trial that never ran is missing too, unless the run stopped early by design."""
    if arm in metric.sequential:
        return metric.pair(arm)
    ours, theirs = metric.values[arm], metric.values[metric.baselines[arm]]
    return Pair(ours, theirs, np.isnan(ours), np.isnan(theirs))


def _extreme_case(metric: Measure, arm: str, pair: Pair, *, favour_arm: bool) -> Difference:
    """The difference, had every missing trial got the best score on one side and the worst on the other."""
    if not pair.missing:
        return metric.difference(arm, pair)
    if not metric.scale:
        return Difference(0)
    low, high = metric.scale
    return metric.difference(
        arm, pair.filled(high, low) if metric.higher_is_better == favour_arm else pair.filled(low, high)
    )


def _rules_out_loss(metric: Measure, difference: Difference, margin: float) -> bool:
    if difference.interval is None:
        return False
    low, high = difference.interval
    largest_loss = -low if metric.higher_is_better else high
    return largest_loss < margin
