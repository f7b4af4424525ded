"""A gate's decision in words, with what a reviewer wants beside it. `gate_files` writes that out."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from fleetable.report import numbers
from fleetable.report.comparison import describe_threat
from fleetable.report.examples import example, gains_and_losses
from fleetable.study.analysis.compare import compare_arms
from fleetable.study.analysis.evidence import Evidence
from fleetable.study.analysis.gate import GateResult, Side, WorseItem, decide_gate
from fleetable.study.analysis.records import Threat
from fleetable.study.spec.arms import CONTROL, REFRESHED
from fleetable.study.spec.reading import reading

if TYPE_CHECKING:
    from fleetable.study.run.against import Against

MAX_ITEMS = 50
"""With this many, the Markdown still fits the 65,536 characters of a comment on GitHub, unless most of it is markup."""
_MAX_FILES = 10


def gate(
    evidence: Evidence,
    arm: str,
    margin: float | None = None,
    allow: Collection[str] = (),
    threats: Sequence[Threat] = (),
) -> GateResult:
    """Pass or fail an arm, and say why. `allow` names the threats that the user accepts, and `threats` adds some."""
    result = decide_gate(evidence, arm, margin, allow, threats)
    result.summary = _summarise(result, evidence.metric.is_rate)
    return result


def gate_change(against: "Against", allow: Collection[str] = ()) -> GateResult:
    """Pass or fail today's control against a commit's."""
    result = explain(gate(against.evidence, CONTROL, against.margin, allow, against.threats), against.evidence)
    result.commit = against.commit
    result.spent = against.spent._asdict()
    result.notes = list(against.notes)
    if result.unchanged and against.unnamed:
        more = f" and {len(against.unnamed) - _MAX_FILES:,} more" if len(against.unnamed) > _MAX_FILES else ""
        files = ", ".join(against.unnamed[:_MAX_FILES]) + more
        result.notes.append(f"These files changed, but the study doesn't name them, so they were not tested: {files}.")
    return result


def explain(result: GateResult, evidence: Evidence) -> GateResult:
    """Add what changed, what each side scored and cost, and the items that got worse."""
    arms = compare_arms(evidence).arms
    gains, losses = gains_and_losses(evidence, result.arm)
    result.is_rate = evidence.metric.is_rate
    result.changes = {key: values for key, values in arms[result.arm].changes.items() if key != REFRESHED}
    result.sides = {
        name: Side(mean=arm.mean, low=arm.low, high=arm.high, tokens=arm.tokens.total, usd=arm.usd)
        for name, arm in ((name, arms[name]) for name in (result.baseline, result.arm))
    }
    result.better, result.worse, result.worse_items = len(gains), len(losses), []
    with reading(evidence.design) as connection:
        for row in losses[:MAX_ITEMS]:
            item = example(evidence, result.arm, row, connection, is_gain=False)
            before, after = item.answers
            result.worse_items.append(
                WorseItem(
                    item=item.id,
                    input=item.input,
                    target=item.target,
                    baseline_score=before.score,
                    score=after.score,
                    baseline_output=before.output,
                    output=after.output,
                )
            )
    return result


def _summarise(result: GateResult, rate: bool) -> str:
    loss = f"a loss of {numbers.margin(result.margin, rate)} or more in {result.metric}"
    decision = f"PASS: {loss} is ruled out" if result.passed else f"FAIL: {loss} is not ruled out"
    sentences = [f"{decision} for {result.arm} against {result.baseline}."]
    if result.unchanged:
        sentences = [f"PASS: the control's settings and files are the same as at {result.baseline}."]
    elif result.low is not None:
        sentences.append(f"The difference is {numbers.estimate(result, rate)} on {result.pairs:,} items.")
    if result.missing:
        fate = "are left out" if "missing" in result.allowed else "count against the arm"
        sentences.append(f"{result.missing:,} trials have no score, and {fate}.")
    for threat in result.threats:
        if threat.code == "cost_unknown":
            continue  # a gate makes no claim about cost
        sentences.append(describe_threat(threat))
        if threat.code in result.blocked_by:
            sentences.append(f"`--allow {threat.code}` accepts this threat.")
        elif threat.code in result.allowed:
            sentences.append("This threat was allowed.")
    return " ".join(sentences)
