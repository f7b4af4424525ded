"""Reasons to doubt a comparison."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from fleetable.core.errors import shorten
from fleetable.study.analysis.results import ArmResults, item_means
from fleetable.study.spec import sweep

if TYPE_CHECKING:
    from fleetable.study.analysis.compare import Analysis

STALE_HOURS = 24
FEW_CLUSTERS = 10
UNEQUAL_SPEND = 1.25
MANY_CUT_OFF = 0.1

_FLAGS = {
    "interrupted": "a crash cut {count} turns' tool calls short, and the agents were told so. `sandbox.snapshots` avoids that",
    "restarted": "an outside agent started again after a crash in {count} trials, which may have cost tokens twice",
    "guard_down": "auto mode's model gave no reply {count} times, and each time the guard assumed the worst",
    "withheld": "in {count} trials an MCP tool was withheld, since its description changed after freezing",
    "agent_lost": "{count} agents were lost to a server or a sandbox, and their fleets went on, so its score may be too low{without}",
    "no_verdict": "{count} verdicts within its fleets could not be read, so the fleets went on without them",
    "opaque_check": "in {count} trials the check failed at the start and named no test, so changes landed unchecked until it first passed",
    "live_knowledge": "{count} facts went to a live base, so trials may have learnt from each other",
    "prompt_cut": "the server seems to have dropped part of {count} prompts. Raise its context length",
}


def find_warnings(analysis: "Analysis") -> Iterator[str]:
    for name, result in analysis.results.items():
        found = [*_missing(result, bool(analysis.sequential), analysis.design.holdout), *_conditions(result)]
        if base := analysis.baselines.get(name):
            found += _against(result, analysis.results[base])
        yield from (f"{name}: {text}." for text in found)
    if analysis.design.holdout:
        yield f"This is look {analysis.looks} at the holdout. Each choice that you make after a look wears it out."
    yield from _skew(analysis)
    if analysis.clusters is not None and (count := int(analysis.clusters.max()) + 1) < FEW_CLUSTERS:
        yield f"The items fall into only {count} clusters, so the intervals are wide and approximate."


def _missing(result: ArmResults, stopped_early: bool, totals_only: bool) -> Iterator[str]:
    trials = int(result.ended.sum())
    if trials and trials < result.ended.size and not stopped_early:
        yield f"{result.ended.size - trials:,} of {result.ended.size:,} trials have not run yet"
    if result.errors:
        (outcome, error), _ = result.errors.most_common(1)[0]
        cause = f"most often {outcome}: {shorten(error, 300).rstrip('.')}"
        yield f"{result.errors.total():,} of {trials:,} trials were lost, {cause}. `run --retry` runs them again"
    for scorer in dict.fromkeys(name for name, _ in result.null_scores):
        reasons = [(count, reason) for (name, reason), count in result.null_scores.items() if name == scorer]
        example = "" if totals_only else f", as in: {shorten(max(reasons)[1].partition(chr(10))[0], 200).rstrip('.')}"
        yield f"{scorer} gave no score in {sum(n for n, _ in reasons):,} trials{example}"
    if result.not_scored:
        yield f"{result.not_scored:,} trials wait for a scorer. Run `fleetable rescore`"


def _conditions(result: ArmResults) -> Iterator[str]:
    trials = int(result.ended.sum())
    if result.outcomes["truncated"] > MANY_CUT_OFF * trials:
        yield f"{result.outcomes['truncated']:,} of {trials:,} answers were cut off by `max_tokens`, and scored as they stood"
    if result.unmetered:
        yield f"{result.unmetered:,} trials have no token counts, so tokens and cost leave them out"
    for flag, count in result.total("flag:").items():
        text = _FLAGS.get(flag, "its fleet flagged `{flag}` {count:,} times")
        yield text.format(flag=flag, count=count, without=_without(result, flag))
    if trials and result.arm.settings.context.kind != "full" and not result.total("compactions"):
        yield "its context was never compacted, so it ran as `full` would. Lower the threshold, or use longer tasks"
    models = {model.key for model in result.arm.settings.models()}
    if len(stacks := {re.sub(r" seed=\d+", "", stack): n for stack, n in result.total("stack:").items()}) > len(models):
        yield "the serving stack changed within this arm: " + "; ".join(
            f"{stack} ({n:,} calls)" for stack, n in stacks.items()
        )


def _against(result: ArmResults, base: ArmResults) -> Iterator[str]:
    name = base.arm.name
    if result.arm.id == base.arm.id and not result.arm.notes.note.startswith(sweep.NOTE):
        yield f"its settings are those of {name}, so they share their trials. To run it afresh, add `replicate: 1`"
    if not (result.ended.any() and base.ended.any()):
        return
    yield from _unequal_spend(result, base)
    ours, theirs = result.total("stack:").keys(), base.total("stack:").keys()
    if result.arm.settings.model == base.arm.settings.model and ours and theirs and ours.isdisjoint(theirs):
        yield f"the serving stack changed between {name} ({min(theirs)}) and this arm ({min(ours)})"
    hours = max(result.period[0] - base.period[1], base.period[0] - result.period[1]) / 3600
    if hours > STALE_HOURS:
        remedy = f"For a fresh one, set `replicate: {base.arm.notes.replicate + 1}` in arms/{name}.yaml"
        yield f"it ran {hours / 24:.0f} days apart from {name}, and services drift. {remedy}"


def _unequal_spend(result: ArmResults, base: ArmResults) -> Iterator[str]:
    ours, theirs = result.costs["tokens"], base.costs["tokens"]
    both = ~np.isnan(ours + theirs)
    if result.arm.settings.fleet != base.arm.settings.fleet and ours[both].sum() and theirs[both].sum():
        ratio = ours[both].sum() / theirs[both].sum()
        if max(ratio, 1 / ratio) > UNEQUAL_SPEND:
            limits = {arm.arm.settings.limits.trial_tokens for arm in (result, base)}
            remedy = (
                "A lower `limits.trial_tokens` would bind both"
                if len(limits) == 1 and all(limits)
                else "Give both one `limits.trial_tokens`"
            )
            yield f"it spent unequally, {ratio:.2g} times the tokens of {base.arm.name}, which may explain a difference. {remedy}"


def _skew(analysis: "Analysis") -> Iterator[str]:
    """Cochran's rule: Student's interval needs about 25 items times the squared skewness."""
    metric = analysis.metric
    for name, means in metric.means.items() if not metric.binary else ():
        known = means[~np.isnan(means)]
        if (
            len(known) > 2
            and known.std()
            and len(known) < (needed := 25 * np.mean(((known - known.mean()) / known.std()) ** 3) ** 2)
        ):
            yield f"{name}: its scores are skewed, so with fewer than about {needed:,.0f} items a 95% interval covers less than it says."
            return


def _without(result: ArmResults, flag: str) -> str:
    scores = next(iter(result.scores.values()))
    means = item_means(np.where(result.counts[f"flag:{flag}"] > 0, np.nan, scores))
    return "" if np.isnan(means).all() else f". The mean of its other trials is {np.nanmean(means):.3g}"
