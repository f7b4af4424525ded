"""The comparison of a study's arms, in figures. `report.comparison` puts its verdicts into words."""

import math
from collections import Counter
from collections.abc import Sequence

import msgspec

from fleetable.core.errors import InputError
from fleetable.core.outcomes import BLAME
from fleetable.core.usage import Usage
from fleetable.fleets.followups import USER_NANOS, USER_UNPRICED, SimulatedUser
from fleetable.scoring.judge import Judged
from fleetable.study.analysis import breakdown, factors
from fleetable.study.analysis.accounts import fleet_figures
from fleetable.study.analysis.evidence import Evidence
from fleetable.study.analysis.fidelity import fidelity
from fleetable.study.analysis.records import (
    ArmComparison,
    Comparison,
    Estimate,
    HoldoutUse,
    JudgingCost,
    Notice,
    Tokens,
)
from fleetable.study.analysis.results import COSTS, ArmResults
from fleetable.study.analysis.sharing import shared_steps
from fleetable.study.analysis.trends import trends
from fleetable.study.analysis.warnings import find_warnings
from fleetable.study.spec.design import Design

_Estimates = dict[str, dict[str, Estimate]]
"""Estimates by quantity, and then by arm."""


def check_breakdown(design: Design, by: str | None, tries: Sequence[int] = ()) -> None:
    if by and design.holdout:
        raise InputError("The holdout shows totals only, so it has no subgroups.")
    epochs = design.settings.epochs
    for k in tries:
        if not 1 <= k <= epochs:
            raise InputError(f"pass@{k} needs a k from 1 to the study's `epochs`, which is {epochs}.")


def compare_arms(evidence: Evidence, by: str | None = None, tries: Sequence[int] = ()) -> Comparison:
    """`by` is a column or an expression to split the items by, or a key whose levels to compare.

    `tries` gives each k of pass@k.
    """
    design, settings = evidence.design, evidence.design.settings
    check_breakdown(design, by, tries)
    scores = {label: measure.estimates() for label, measure in evidence.scores.items()}
    for scorer in settings.scorers:
        if isinstance(scorer, Judged):
            _describe_judge(evidence, scorer, scores[scorer.label])
    costs = {unit: evidence.cost(unit).estimates() for unit in COSTS}
    repeats = breakdown.repeats(evidence, tries)
    arms = {name: _compare_arm(evidence, name, scores, costs, repeats) for name in design.arms}
    notices = list(find_warnings(evidence, arms))
    if design.spans_versions:
        arms, notices = _across_versions(evidence, arms, notices)
    comparison = Comparison(
        metric=design.metric.label,
        control=next(name for name in arms if name not in evidence.baselines),
        question=settings.question,
        version=evidence.version,
        better=design.metric.better,
        margin=settings.margin,
        is_rate=evidence.metric.is_rate,
        item_count=len(design.items),
        epochs=settings.epochs,
        arms_tried=evidence.family,
        arms=arms,
        holdout=HoldoutUse(shown=design.holdout, looks=evidence.history.looks) if settings.dataset.holdout else None,
        sweeps=factors.sweeps(evidence),
        warnings=[notice.text for notice in notices],
        notices=notices,
    )
    if lower := [label for label, measure in evidence.scores.items() if not measure.higher_is_better]:
        comparison.lower_is_better = lower
    if comparison.sweeps:
        comparison.trends = trends(evidence, comparison.sweeps)
    if race := evidence.race:
        comparison.race = race
        comparison.best = race.left[0] if race.ended == "one_left" else None
    if by:
        is_varied = factors.is_varied(design, by)
        comparison.by = factors.by_level(evidence, by) if is_varied else breakdown.subgroups(evidence, by)
    return comparison


def _across_versions(
    evidence: Evidence, arms: dict[str, ArmComparison], notices: list[Notice]
) -> tuple[dict[str, ArmComparison], list[Notice]]:
    """Leave out today's control if it is only there to word the items, and say how earlier trials get today's scores."""
    compared = {*evidence.baselines, *evidence.baselines.values()}
    notices = [notice for notice in notices if notice.arm in (None, *compared)]
    for notice in notices:
        if notice.code == "not_scored":
            notice.text = f"{notice.text.rstrip('.')} with the same versions, since both sides need today's scores."
    return {name: arm for name, arm in arms.items() if name in compared}, notices


def _describe_judge(evidence: Evidence, judge: Judged, estimates: dict[str, Estimate]) -> None:
    if judge.pairwise:
        from fleetable.study.analysis.pairwise import add_pairwise_figures

        add_pairwise_figures(evidence, judge, estimates)
    elif evidence.scores[judge.label].is_rate:
        from fleetable.study.analysis.corrected import add_corrections

        add_corrections(evidence, judge, estimates)


def _compare_arm(
    evidence: Evidence, name: str, scores: _Estimates, costs: _Estimates, repeats: _Estimates
) -> ArmComparison:
    design, results = evidence.design, evidence.results[name]
    baseline = evidence.results[evidence.baselines[name]] if name in evidence.baselines else None
    blame: Counter[str] = Counter()
    for outcome, count in results.outcomes.items():
        blame[BLAME[outcome]] += count
    judging_usd = None if math.isnan(results.judging_usd) else results.judging_usd
    return ArmComparison(
        note=results.arm.notes.note,
        changes=factors.changes(design, results.arm, baseline.arm) if baseline else {},
        trials=results.trials,
        pending=results.pending,
        counted=int(results.ended[evidence.metric.counted_rows(name)].sum()),
        outcomes=dict(results.outcomes.most_common()),
        blame=dict(blame),
        calls=results.spend.calls,
        tokens=_tokens(results),
        usd=_usd(results),
        judging=JudgingCost(tokens=results.judging_tokens, usd=judging_usd),
        simulated_user=_simulated_user(results),
        compactions=results.count("compactions"),
        fidelity=fidelity(results),
        fleet=fleet_figures(results, baseline),
        stacks=results.totals("stack:"),
        denied=results.totals("denied:"),
        flags=results.totals("flag:"),
        **scores[design.metric.label][name],
        bounds=evidence.metric.bounds(name),
        scores={label: by_arm[name] for label, by_arm in scores.items()},
        per_trial={unit: by_arm[name] for unit, by_arm in costs.items()},
        repeats={label: by_arm[name] for label, by_arm in repeats.items()},
        sharing=shared_steps(results, baseline) if baseline else None,
    )


def _simulated_user(results: ArmResults) -> JudgingCost:
    has_user = any(isinstance(followup, SimulatedUser) for followup in results.arm.settings.followups)
    tokens = results.count("tokens:user") if has_user else 0  # A fleet may have an agent of its own named `user`.
    is_priced = not results.count(USER_UNPRICED) and (USER_NANOS in results.counts or not tokens)
    return JudgingCost(tokens=tokens, usd=results.count(USER_NANOS) / 1e9 if is_priced else None)


def _tokens(results: ArmResults) -> Tokens:
    """The tokens that were reported. If none were, the total is unknown rather than zero."""
    usage = results.spend.usage or Usage()
    if results.unmetered and not usage.total:
        return Tokens(input=None, cached=None, cache_write=None, output=None, reasoning=None)
    return Tokens(**msgspec.structs.asdict(usage))


def _usd(results: ArmResults) -> float | None:
    if not results.trials or (results.unpriced and not results.spend.usd):
        return None
    return results.spend.usd
