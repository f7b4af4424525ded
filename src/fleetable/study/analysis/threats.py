"""The threats to a comparison of two arms. Each function finds one, and gives its code, sentence and remedy."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from fleetable.agent.trial import DISTURBANCES
from fleetable.core.errors import shorten
from fleetable.stats.means import Floats, Labels, Mask, item_means
from fleetable.stats.paired import paired
from fleetable.study.analysis.records import Threat
from fleetable.study.analysis.results import ArmResults
from fleetable.study.analysis.sharing import reply_times, took_replies

CLEAR_P = 0.01
"""Two arms clearly differ in how they were treated if a paired test gives a p below this."""
DAY = 86_400
FEWEST_SUSPECT = 3
"""It takes at least this many trials to cast doubt on a scorer."""
MANY_DOUBTS = 0.2
"""A scorer is suspect if it doubts its own reading of this share of an arm's replies."""

_DOUBTS = {
    "unread": "could read no answer in {:,}",
    "target_elsewhere": "failed {:,} that have the target near their end",
}
_RETRY = "`run --retry` runs the lost and the pending trials."


def missing(*, is_bounded: bool) -> Threat:
    if is_bounded:
        return Threat(code="missing", text="The missing trials could overturn this verdict.", remedy=_RETRY)
    text = "Some trials have no score, and with no `range` their effect can't be bounded."
    return Threat(code="missing", text=text, remedy=f"{_RETRY} A `range` on the scorer bounds them.")


def unequal_loss(arm: Floats, baseline: Floats, clusters: Labels | None) -> Threat | None:
    """The arrays give, for each item, the share of its trials that ended with no score."""
    if not _clearly_differ(arm, baseline, clusters):
        return None
    shares = f"{np.nanmean(arm):.0%} against {np.nanmean(baseline):.0%}"
    text = f"The arms lost trials at clearly different rates ({shares})."
    return Threat(code="unequal_loss", text=text, remedy=_RETRY)


def same_trials(arm: ArmResults, baseline: ArmResults, rows: Mask) -> Threat | None:
    if arm.arm.id != baseline.arm.id:
        return None
    return Threat(
        code="same_trials",
        text=f"Its settings are those of {baseline.arm.name}, so they share their trials, and nothing was compared.",
        remedy="Put the change in the arm's own file, or add `replicate: 1` to run it afresh.",
    )


def stale(arm: ArmResults, baseline: ArmResults, rows: Mask) -> Threat | None:
    at_end, at_oldest = arm.end_times - baseline.end_times, reply_times(arm) - reply_times(baseline)
    gaps = np.where(np.abs(at_oldest) > np.abs(at_end), at_oldest, at_end)[rows]
    gaps = gaps[~np.isnan(gaps)]
    far = gaps[np.abs(gaps) > DAY]
    if 2 * len(far) <= len(gaps):
        return None
    days = round(float(np.median(np.abs(far))) / DAY)
    apart = "more than a day" if days == 1 else f"{days} days"
    return Threat(
        code="stale",
        text=f"It ran {apart} apart from {baseline.arm.name}, and services drift.",
        remedy=_run_afresh(arm, baseline),
    )


def stack_changed(arm: ArmResults, baseline: ArmResults, rows: Mask) -> Threat | None:
    asked_for = _requested_stacks(arm)
    if asked_for != _requested_stacks(baseline):
        return None
    ours, theirs = _trials_by_stack(arm), _trials_by_stack(baseline)
    if len(asked_for) > 1:  # a fleet with several models may well call one of them less often in one arm
        ours, theirs = _only_in(ours, theirs), _only_in(theirs, ours)
    if not (change := _find_change(ours, theirs, rows)):
        return None
    return Threat(
        code="stack_changed",
        text=f"Unasked, the serving stack changed between {baseline.arm.name} ({change[0]}) and this arm ({change[1]}).",
        remedy=_run_afresh(arm, baseline),
    )


def code_changed(arm: ArmResults, baseline: ArmResults, rows: Mask) -> Threat | None:
    if len(arm.code.keys() | baseline.code.keys()) < 2:
        return None
    ours, theirs = _trials_by_version(arm), _trials_by_version(baseline)
    for part in ours:
        if change := _find_change(ours[part], theirs.get(part, {}), rows):
            versions = f"version {change[0]} in {baseline.arm.name}, and version {change[1]} in this arm"
            return Threat(
                code="code_changed",
                text=f"The trials ran on different versions of {part}: {versions}.",
                remedy=_run_afresh(arm, baseline),
            )
    return None


def disturbed(arm: ArmResults, baseline: ArmResults, rows: Mask) -> Threat | None:
    count, causes = 0, []
    for results in {arm.arm.id: arm, baseline.arm.id: baseline}.values():
        is_scored = ~np.isnan(results.output_lengths) & rows[:, None]
        flagged = {flag: is_scored & (results.counts.get(f"flag:{flag}", 0) > 0) for flag in DISTURBANCES}
        causes += [flag for flag, trials in flagged.items() if trials.any()]
        count += int(np.any(list(flagged.values()), axis=0).sum())
    if not count:
        return None
    return Threat(
        code="disturbed",
        text=f"In {count:,} trials the agent could notice a stop or a fault ({', '.join(sorted(set(causes)))}).",
        remedy="`run --retry` runs those trials again, from their start.",
    )


def scorer_suspect(label: str, *arms: ArmResults) -> Threat | None:
    """Find signs that a score says more about the scorer than about these arms."""
    distinct = list({results.arm.id: results for results in arms}.values())
    failures = {results.test_failures.get(label) for results in distinct}
    failure = failures.pop() if len(failures) == 1 else None
    if failure is not None and sum(results.scored(label) for results in distinct) >= FEWEST_SUSPECT:
        how = "" if distinct[0].totals_only else f" ({shorten(' '.join(failure.split()), 200).rstrip('.')})"
        return Threat(
            code="scorer_suspect",
            text=f"The tests of {label} failed in the same way on every trial{how}.",
            remedy="Check that a right answer passes them. If you mend them, `freeze` and `run` score again.",
        )
    for results in distinct:
        counts = {doubt: results.doubts[label, doubt] for doubt in _DOUBTS}
        if sum(counts.values()) >= max(FEWEST_SUSPECT, MANY_DOUBTS * results.scored(label)):
            found = ", and ".join(_DOUBTS[doubt].format(count) for doubt, count in counts.items() if count)
            return Threat(
                code="scorer_suspect",
                text=f"Of the {results.scored(label):,} replies of {results.arm.name}, {label} {found}.",
                remedy="Read some with `fleetable view`. Ask for a fixed form of answer, or choose another scorer.",
            )
    return None


def cost_unknown(arm: ArmResults, baseline: ArmResults, *, in_money: bool) -> Threat | None:
    for results in (arm, baseline):
        name = results.arm.name
        if results.has_unseen_calls:
            text = f"The fleet of {name} made no model call through fleetable, so its cost is unknown."
            return Threat(
                code="cost_unknown", text=text, remedy="Make its calls through `team.gateway()` or the team's agents."
            )
        if results.unmetered:
            text = f"{results.unmetered:,} trials of {name} have no token counts, so its cost is unknown."
            return Threat(code="cost_unknown", text=text, remedy="Use a server that reports its usage.")
        if in_money and results.unpriced:
            text = f"{results.unpriced:,} trials of {name} have no price, so its cost is unknown."
            return Threat(code="cost_unknown", text=text, remedy="Set `model.price`.")
    return None


OF_THE_RUNS: tuple[Callable[[ArmResults, ArmResults, Mask], Threat | None], ...] = (
    same_trials,
    stale,
    stack_changed,
    code_changed,
    disturbed,
)
"""The threats that bear on every score of a pair. Each function takes the two arms, and the items that count."""


def out_of_date(arm: ArmResults, baseline: ArmResults) -> list[ArmResults]:
    """The sides that must run afresh to end a threat of drift: the older one, or both if one has the other's replies."""
    if took_replies(arm, baseline) or took_replies(baseline, arm):
        return [baseline, arm]
    return [min(baseline, arm, key=lambda side: np.nanmedian(reply_times(side)))]


def _clearly_differ(arm: Floats, baseline: Floats, clusters: Labels | None = None) -> bool:
    if not np.nansum(np.abs(arm - baseline)):
        return False
    p = paired(arm, baseline, clusters, (0, 1)).p
    return p is not None and p < CLEAR_P


def _requested_stacks(results: ArmResults) -> set[tuple[Any, ...]]:
    """The settings by which an arm asks for a model, a server or a provider."""
    models = results.arm.settings.models()
    return {(model.name, model.base_url, str(model.extra_body), str(model.headers)) for model in models}


def _trials_by_stack(results: ArmResults) -> dict[str, Mask]:
    """For each stack that answered, the trials that it served. The arm's own sampling settings are no part of it."""
    trials: dict[str, Mask] = {}
    for name, calls in results.counts.items():
        if name.startswith("stack:"):
            stack = re.sub(r" \| \w+=[^|]*$", "", name.removeprefix("stack:"))
            trials[stack] = trials.get(stack, False) | (calls > 0)
    return trials


def _trials_by_version(results: ArmResults) -> dict[str, dict[str, Mask]]:
    """For fleetable's prompts and for each plug-in, the trials that ran under each of its versions."""
    parts: dict[str, dict[str, Mask]] = {}
    for code, cells in results.code.items():
        for part, version in [("fleetable's prompts and tools", str(code.prompts)), *code.plugins]:
            versions = parts.setdefault(part, {})
            versions[version] = versions.get(version, False) | cells
    return parts


def _only_in(trials: dict[str, Mask], others: dict[str, Mask]) -> dict[str, Mask]:
    return {name: cells for name, cells in trials.items() if name not in others}


def _find_change(ours: dict[str, Mask], theirs: dict[str, Mask], rows: Mask) -> tuple[str, str] | None:
    """Find what the baseline's trials ran on and what the arm's did, if that differs by more than chance.

    A change in the middle of a run hits both arms alike, and is no threat to their difference.
    """
    if not ours or not theirs or len(ours.keys() | theirs.keys()) < 2:
        return None
    both = np.any(list(ours.values()), axis=0) & np.any(list(theirs.values()), axis=0) & rows[:, None]
    if not both.any():
        return None
    excess: dict[str, float] = {}
    is_changed = False
    for name in sorted(ours.keys() | theirs.keys()):
        here, there = (item_means(np.where(both, side.get(name, False), np.nan)) for side in (ours, theirs))
        excess[name] = float(np.nanmean(here - there))
        is_changed = is_changed or abs(excess[name]) > 0.5 or _clearly_differ(here, there)
    return (min(excess, key=excess.__getitem__), max(excess, key=excess.__getitem__)) if is_changed else None


def _run_afresh(arm: ArmResults, baseline: ArmResults) -> str:
    arms = [results.arm for results in out_of_date(arm, baseline)]
    names, files = " and ".join(one.name for one in arms), " and ".join(f"arms/{one.name}.yaml" for one in arms)
    return f"To run {names} afresh, set `replicate: {max(one.notes.replicate for one in arms) + 1}` in {files}."
