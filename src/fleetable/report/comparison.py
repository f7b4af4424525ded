"""A comparison with its verdicts in words. This is what every command, server and page shows."""

from collections.abc import Iterator, Sequence

from fleetable.report import numbers, savings
from fleetable.study.analysis.compare import check_breakdown, compare_arms
from fleetable.study.analysis.evidence import Evidence, look_at
from fleetable.study.analysis.records import ArmComparison, Comparison, Contrast, Threat
from fleetable.study.spec.design import Design


def compare(design: Design, by: str | None = None, tries: Sequence[int] = ()) -> Comparison:
    """Compare a study's arms. On the holdout, this counts as a look."""
    check_breakdown(design, by, tries)
    return comparison_of(look_at(design), by, tries)


def comparison_of(evidence: Evidence, by: str | None = None, tries: Sequence[int] = ()) -> Comparison:
    comparison = compare_arms(evidence, by, tries)
    for name, arm in comparison.arms.items():
        arm.summary = summarise(name, comparison)
    if comparison.race:
        comparison.race.summary = savings.describe_race(comparison.race)
    return comparison


def describe_threat(threat: Threat) -> str:
    return f"Threat ({threat.code}): {threat.text} {threat.remedy}"


def marked_verdict(contrast: Contrast) -> str:
    """The verdict with the codes of its threats, for a table or a plot, where there is no room for sentences."""
    codes = [threat.code for threat in contrast.threats_to_verdict]
    return f"{contrast.verdict} (threat: {', '.join(codes)})" if codes else contrast.verdict


def arms_to_report(comparison: Comparison) -> dict[str, ArmComparison]:
    """The arms that have a baseline, or the control if it is alone."""
    return {name: arm for name, arm in comparison.arms.items() if arm.vs_control or len(comparison.arms) == 1}


def verdicts(comparison: Comparison) -> list[str]:
    """Each arm's verdict in words, or the control's score if it is alone, and then the result of any race."""
    found = [arm.summary for arm in arms_to_report(comparison).values()]
    return [*found, comparison.race.summary] if comparison.race else found


def other_warnings(comparison: Comparison) -> list[str]:
    """The warnings to show beside the arms' summaries, which already name the threats to their verdicts."""
    named = {
        (name, threat.code)
        for name, arm in comparison.arms.items()
        if arm.vs_control
        for threat in arm.vs_control.threats
    }
    return [notice.text for notice in comparison.notices if (notice.arm, notice.code) not in named]


def summarise(name: str, comparison: Comparison, *, with_threats: bool = True) -> str:
    """Put an arm's verdict into words. Without threats, these are the words that prompts of version 1 quote."""
    arm = comparison.arms[name]
    if not arm.trials:
        return f"{name} has no score: it has not run."
    if arm.mean is None and arm.counted < arm.trials:
        return f"{name} has no score yet: its finished trials ran ahead of the first ones in the plan."
    if arm.mean is None:
        return f"{name} has no score: none of its trials could be scored."
    contrast = arm.vs_control
    if contrast is None:
        return f"{name} scores {numbers.estimate(arm, comparison.is_rate)} on {comparison.metric}."
    if contrast.diff is None:
        sentences = [f"{name} can't be compared with {contrast.baseline}: no item has a score in both."]
    else:
        sentences = [_verdict(name, contrast, comparison), *_qualifications(contrast, comparison)]
    if arm.length_controlled:
        sentences.append(f"At equal length its win rate is {numbers.estimate(arm.length_controlled, rate=True)}.")
    if sharing := savings.describe_sharing(arm):
        sentences.append(sharing)
    if with_threats:
        sentences += map(describe_threat, contrast.threats_to_verdict)
    elif contrast.caveat and contrast.diff is not None:
        sentences.append(contrast.caveat)
    return " ".join(sentences)


def _verdict(name: str, contrast: Contrast, comparison: Comparison) -> str:
    baseline, rate = contrast.baseline, comparison.is_rate
    opening = {
        "better": f"{name} is better than {baseline}",
        "worse": f"{name} is worse than {baseline}",
        "equivalent": f"{name} is equivalent to {baseline}, within {numbers.margin(comparison.margin, rate)}",
        "inconclusive": f"{name} against {baseline} is inconclusive",
    }[contrast.verdict]
    diff, low, high = (numbers.number(end, rate, signed=True) for end in (contrast.diff, contrast.low, contrast.high))
    text = f"{opening}: {comparison.metric} {diff}"
    if rate:
        text += " points"
    if contrast.low is not None:
        text += f" (95% interval {low} to {high})"
    return f"{text} on {numbers.counted(contrast.pairs, 'item')}."


def _qualifications(contrast: Contrast, comparison: Comparison) -> Iterator[str]:
    if contrast.method == "sequential":
        yield "The interval allows for early stopping."
    if contrast.corrected:
        yield f"Corrected for the judge's errors: {numbers.estimate(contrast.corrected, comparison.is_rate)}."
        if contrast.corrected.assumption:
            yield contrast.corrected.assumption
    if contrast.low is None or contrast.high is None or contrast.low <= 0 <= contrast.high:
        return
    if contrast.verdict == "inconclusive" and not contrast.caveat and comparison.arms_tried > 1:
        yield f"That could be chance, with {comparison.arms_tried} arms tried."
