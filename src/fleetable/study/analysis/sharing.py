"""What an arm shared with its baseline, and where its trials went another way. Each trial keeps that among its counts."""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from fleetable.runtime.tally import SHARED_CALLS, SHARED_NANOS, SHARED_TOKENS
from fleetable.stats.means import Floats, Mask
from fleetable.study.analysis.records import Divergence, DivergenceCause, DivergencePlace, SharedSteps, Threat
from fleetable.study.analysis.results import ArmResults

FOLLOWED = "shared:from:"
"""The id of the arm whose trial this one followed comes after this."""
UNPAIRED = "shared:unpaired"
"""The baseline's trial was lost or disturbed, so nobody knows whether this one would have gone another way."""
HOURS_OLD = "shared:hours_old"
"""How long before the trial's end the replies that it took were given. It is left out if that was under an hour."""
HOUR = 3600
_DIVERGED = "diverged:"


def as_counts(divergence: Divergence) -> dict[str, int]:
    return {f"{_DIVERGED}{divergence.cause}:{divergence.agent}": divergence.turn}


def divergence_in(counts: Mapping[str, Any]) -> Divergence | None:
    """Where a trial first differed from its baseline's, given the counts of its record."""
    for name, turn in counts.items():
        if name.startswith(_DIVERGED):
            cause, agent = _cause_and_agent(name)
            return Divergence(cause=cause, agent=agent, turn=turn)
    return None


def is_as_baseline(counts: Mapping[str, Any]) -> bool:
    """Whether a trial shared steps, and is not known to have gone another way."""
    return any(name == UNPAIRED or name.startswith(FOLLOWED) for name in counts) and not divergence_in(counts)


def shared_steps(arm: ArmResults, baseline: ArmResults) -> SharedSteps | None:
    """Sum up an arm's sharing, if any of its trials followed one of this baseline's."""
    followed = _followed(arm, baseline)
    if not followed.any():
        return None
    places = []
    for name, turns in _divergences(arm).items():
        if (own := turns[followed & (turns > 0)]).size:
            cause, agent = _cause_and_agent(name)
            first, median, last = map(int, np.quantile(own, [0, 0.5, 1], method="lower"))
            places.append(
                DivergencePlace(
                    cause=cause, agent=agent, trials=own.size, first_turn=first, median_turn=median, last_turn=last
                )
            )
    usage, usd = arm.spend.usage, arm.spend.usd
    is_priced = usd is not None and not (arm.unpriced or arm.arm.repriced)
    return SharedSteps(
        trials=int(followed.sum()),
        diverged=sum(place.trials for place in places),
        places=sorted(places, key=lambda place: (-place.trials, place.cause, place.agent)),
        shared_calls=arm.count(SHARED_CALLS),
        paid_calls=arm.spend.calls - arm.count(SHARED_CALLS),
        paid_tokens=usage.total - arm.count(SHARED_TOKENS) if usage and not arm.unmetered else None,
        paid_usd=max(0.0, round((usd or 0) - arm.count(SHARED_NANOS) / 1e9, 7)) if is_priced else None,
    )


def reply_times(arm: ArmResults) -> Floats:
    """When each trial's oldest reply was given. One that was shared may be far older than the trial."""
    return arm.end_times - HOUR * arm.counts.get(HOURS_OLD, 0)


def took_replies(arm: ArmResults, source: ArmResults) -> bool:
    return bool((_followed(arm, source) & (arm.counts.get(SHARED_CALLS, 0) > 0)).any())


def diverged(arm: ArmResults) -> Mask:
    """Mark the trials that went another way than the trial whose steps they shared."""
    return sum(_divergences(arm).values(), np.zeros(arm.ended.shape)) > 0


def never_diverged(arm: ArmResults, baseline: ArmResults, rows: Mask) -> bool:
    """Whether the arm's trials on these items followed the baseline's, each to its end."""
    followed = _followed(arm, baseline) & rows[:, None]
    if not followed.any():
        return False
    ran_alone = _has_result(arm) & rows[:, None] & ~followed & (arm.counts.get(UNPAIRED, 0) == 0)
    return not ran_alone.any() and not any(turns[followed].any() for turns in _divergences(arm).values())


def not_exercised(
    arm: ArmResults, baseline: ArmResults, rows: Mask, values: tuple[Floats, Floats] | None = None
) -> Threat | None:
    """`values` are those of the two arms on one measure. If they differ, a change acted that no agent could see."""
    if not never_diverged(arm, baseline, rows):
        return None
    if values and np.nansum(np.abs(values[0] - values[1])[_followed(arm, baseline) & rows[:, None]]):
        return None
    return Threat(
        code="not_exercised",
        text=f"No trial differed from that of {baseline.arm.name}, so the change never acted.",
        remedy="Use items on which it acts, or a setting that acts sooner.",
    )


def _has_result(arm: ArmResults) -> Mask:
    return ~np.isnan(arm.output_lengths)


def _followed(arm: ArmResults, baseline: ArmResults) -> Mask:
    return _has_result(arm) & (arm.counts.get(FOLLOWED + baseline.arm.id, 0) > 0)


def _divergences(arm: ArmResults) -> dict[str, Floats]:
    """For each cause and agent, the turn at which each trial diverged there, or 0."""
    return {name: turns for name, turns in arm.counts.items() if name.startswith(_DIVERGED)}


def _cause_and_agent(name: str) -> tuple[DivergenceCause, str]:
    cause, _, agent = name.removeprefix(_DIVERGED).partition(":")
    return cast(DivergenceCause, cause), agent
