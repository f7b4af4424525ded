"""What a reader should know of a comparison. A warning informs, whereas a threat also fails a gate."""

import re
from collections.abc import Iterator, Mapping

import numpy as np

from fleetable.core.errors import shorten
from fleetable.study.analysis import threats
from fleetable.study.analysis.evidence import Evidence
from fleetable.study.analysis.records import ArmComparison, Notice, Threat
from fleetable.study.analysis.results import ArmResults
from fleetable.study.spec import sweep

FEW_CLUSTERS = 10
UNEQUAL_SPEND = 1.25
MANY_CUT_OFF = 0.1

_FLAGS = {
    "interrupted": "a crash cut tool calls short in {turns}, and the agents were told so. `sandbox.snapshots` avoids that",
    "rerun": "a full disk stopped commands half-way in {turns}, and they ran again. `sandbox.snapshots` avoids that",
    "memory_lost": "{trials} went on without what the tools had kept in memory. Mark harmless tools as `read_only`",
    "restarted": "an outside agent started again after a crash in {trials}, which may have cost tokens twice",
    "guard_down": "auto mode's model gave no reply {times}, and each time the guard assumed the worst",
    "withheld": "in {trials} an MCP tool was withheld, since its description changed after freezing",
    "agent_lost": "its fleets lost {agents} to a server or a sandbox",
    "no_verdict": "{verdicts} within its fleets could not be read, and the fleets went on",
    "opaque_check": (
        "in {trials} the check failed at the start and named no test."
        " While it did, nothing landed, or under prompt version 1 everything did"
    ),
    "live_knowledge": "{facts} went to a live base, so trials may have learnt from each other",
    "prompt_cut": "the server seems to have dropped part of {prompts}. Raise its context length",
}

_NOUNS = ("turn", "trial", "time", "agent", "verdict", "fact", "prompt")
"""A flag's text names the noun that it counts, as in `{trials}`."""

_Warnings = Iterator[tuple[str, str]]
"""Warnings about one arm, each as its code and a text that follows the arm's name."""


def find_warnings(evidence: Evidence, arms: Mapping[str, ArmComparison]) -> Iterator[Notice]:
    for name, results in evidence.results.items():
        found = [*_about_missing_trials(evidence, results, arms[name]), *_about_conditions(results)]
        if name in evidence.baselines:
            found += _about_spending(results, evidence.results[evidence.baselines[name]])
        for threat in _threats_to_repeat(evidence, results, arms[name]):
            found.append((threat.code, f"{threat.text[0].lower()}{threat.text[1:]} {threat.remedy.rstrip('.')}"))
        for code, text in found:
            yield Notice(code=code, arm=name, text=f"{name}: {text}.")
    if evidence.design.holdout:
        looks = evidence.history.looks
        text = f"This is look {looks} at the holdout. Each choice that you make after a look wears it out."
        yield Notice(code="holdout_look", arm=None, text=text)
    if notice := _about_skew(evidence):
        yield notice
    if evidence.clusters is not None and (count := int(evidence.clusters.max()) + 1) < FEW_CLUSTERS:
        text = f"The items fall into only {count} clusters, so the intervals are wide and approximate."
        yield Notice(code="few_clusters", arm=None, text=text)


def _threats_to_repeat(evidence: Evidence, results: ArmResults, arm: ArmComparison) -> Iterator[Threat]:
    """Threats are warnings too, for programs that read only those, unless another warning already covers them."""
    if len(evidence.results) == 1:  # a control alone has no verdict for a threat to stand beside
        yield from filter(None, (threats.scorer_suspect(label, results) for label in results.scores))
    if not arm.vs_control:
        return
    covered = {"missing", "unequal_loss", "cost_unknown", "disturbed"}
    if results.arm.notes.note.startswith(sweep.NOTE):
        covered.add("same_trials")  # a sweep is meant to pass through its baseline's level
    contrasts = filter(None, (estimate.vs_control for estimate in arm.scores.values()))
    distinct = {threat.text: threat for contrast in contrasts for threat in contrast.threats}
    yield from (threat for threat in distinct.values() if threat.code not in covered)


def _about_missing_trials(evidence: Evidence, results: ArmResults, arm: ArmComparison) -> _Warnings:
    if results.trials and results.pending and not evidence.sequential:
        text = f"{results.pending:,} of {results.ended.size:,} trials have not run yet"
        if ahead := arm.trials - arm.counted:
            text += f". Quick trials finish first, so {ahead:,} that are later in the plan don't count until then"
        yield "pending", text
    if results.errors:
        (outcome, error), count = results.errors.most_common(1)[0]
        total = results.errors.total()
        how = "as" if count == total else "most often" if 2 * count > total else "for example"
        cause = f"{how} {outcome}: {shorten(error, 300).rstrip('.')}"
        lost = f"{total:,} of {results.trials:,} trials were lost"
        yield "lost", f"{lost}, {cause}. `run --retry` runs them again"
    for scorer in dict.fromkeys(name for name, _ in results.null_scores):
        reasons = [(count, reason) for (name, reason), count in results.null_scores.items() if name == scorer]
        text = f"{scorer} gave no score in {_counted(sum(count for count, _ in reasons), 'trial')}"
        if not evidence.design.holdout:  # a reason could quote an item
            commonest = max(reasons)[1].partition("\n")[0]
            text += f", as in: {shorten(commonest, 200).rstrip('.')}"
        yield "null_score", text
    if results.awaiting_scores:
        yield (
            "not_scored",
            f"{_counted(results.awaiting_scores, 'trial')} must wait for a scorer. Run `fleetable rescore`",
        )


def _about_conditions(results: ArmResults) -> _Warnings:
    settings, cut_off = results.arm.settings, results.outcomes["truncated"]
    if cut_off > MANY_CUT_OFF * results.trials:
        share = f"{cut_off:,} of {results.trials:,} answers"
        yield "truncated", f"{share} were cut off by `max_tokens`, and scored as they stood"
    if results.unmetered and not results.has_unseen_calls:
        yield "unmetered", f"{results.unmetered:,} trials have no token counts, so tokens and cost leave them out"
    for flag, count in results.totals("flag:").items():
        text = _FLAGS.get(flag, "its fleet flagged `{flag}` {times}")
        yield f"flag:{flag}", text.format(flag=flag, **{f"{noun}s": _counted(count, noun) for noun in _NOUNS})
    if results.trials and settings.context.compacts and not results.count("compactions"):
        remedy = "Lower the threshold, or use longer tasks"
        yield "never_compacted", f"its context was never compacted, so it ran as `full` would. {remedy}"
    stacks = {re.sub(r" seed=\d+", "", stack): calls for stack, calls in results.totals("stack:").items()}
    if len(stacks) > max(1, len({model.key for model in settings.models()})):  # an imported arm names no model
        listed = "; ".join(f"{stack} ({calls:,} calls)" for stack, calls in stacks.items())
        yield "stack_mixed", f"the serving stack changed within this arm: {listed}"


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def _about_spending(results: ArmResults, baseline: ArmResults) -> _Warnings:
    """Spending alone explains much of what a fleet gains."""
    ours, theirs = results.costs["tokens"], baseline.costs["tokens"]
    both = ~np.isnan(ours + theirs)
    if results.arm.settings.fleet == baseline.arm.settings.fleet or not (ours[both].sum() and theirs[both].sum()):
        return
    ratio = ours[both].sum() / theirs[both].sum()
    if max(ratio, 1 / ratio) <= UNEQUAL_SPEND:
        return
    limit = results.arm.settings.limits.trial_tokens
    if limit and limit == baseline.arm.settings.limits.trial_tokens:
        remedy = "A lower `limits.trial_tokens` would bind both"
    else:
        remedy = "Give both one `limits.trial_tokens`"
    spent = f"it spent unequally, {float(f'{ratio:.2g}'):,g} times the tokens of {baseline.arm.name}"
    yield "unequal_spend", f"{spent}, which may explain a difference. {remedy}"


def _about_skew(evidence: Evidence) -> Notice | None:
    """By Cochran's rule, Student's interval needs about 25 items times the squared skewness."""
    if evidence.metric.is_rate:
        return None
    for name, means in evidence.metric.means.items():
        known = means[~np.isnan(means)]
        if len(known) <= 2 or not known.std():
            continue
        needed = 25 * np.mean(((known - known.mean()) / known.std()) ** 3) ** 2
        if len(known) < needed:
            effect = f"with fewer than about {needed:,.0f} items a 95% interval covers less than it says"
            return Notice(code="skewed", arm=name, text=f"{name}: its scores are skewed, so {effect}.")
    return None
