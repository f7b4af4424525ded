"""The metric's macro average over subgroups, for each arm and against its baseline."""

from collections.abc import Sequence

import numpy as np

from fleetable.stats.distributions import student_tail
from fleetable.stats.macro import macro_mean
from fleetable.stats.means import ALPHA, Mask, MeanEstimate, clip, item_means
from fleetable.stats.verdicts import decide, equivalence_alpha, holm
from fleetable.study.analysis.measure import Measure
from fleetable.study.analysis.records import Contrast, Estimate


def macro_estimates(metric: Measure, groups: Sequence[Mask], family: int) -> dict[str, Estimate]:
    differences = {arm: macro_mean(metric.differences(arm), groups, metric.clusters) for arm in metric.baselines}
    # A fixed test doesn't hold for an arm that could stop early, so that one gets its difference alone.
    p_values = {
        arm: 2 * student_tail(abs(found.mean) / found.se, found.df)
        for arm, found in differences.items()
        if found and found.se and arm not in metric.sequential
    }
    adjusted = holm(p_values, family)
    estimates = {}
    for arm, whole in metric.estimates().items():
        mean = macro_mean(item_means(metric.counted(arm)), groups, metric.clusters)
        low, high = clip(mean.interval(ALPHA) if mean else None, metric.scale) or (None, None)
        contrast = None
        if whole.vs_control:
            p = (p_values[arm], adjusted[arm]) if arm in p_values else None
            contrast = _contrast(metric, arm, whole.vs_control, differences[arm], p, family)
        estimates[arm] = Estimate(
            scored=whole.scored,
            mean=mean.mean if mean else None,
            low=low,
            high=high,
            is_rate=whole.is_rate,
            vs_control=contrast,
        )
    return estimates


def _contrast(
    metric: Measure, arm: str, whole: Contrast, found: MeanEstimate | None, p: tuple[float, float] | None, family: int
) -> Contrast:
    """`whole` is the contrast over all items, whose threats hold here too. `p` is plain and adjusted."""
    interval = found.interval(ALPHA) if found and p else None
    strict = found.interval(equivalence_alpha(family)) if found and p else None
    verdict = decide(
        interval, p[1] if p else None, higher_is_better=metric.higher_is_better, margin=metric.margin, strict=strict
    )
    if any(threat.code == "unequal_loss" for threat in whole.threats):
        verdict = "inconclusive"
    low, high = interval or (None, None)
    return Contrast(
        baseline=whole.baseline,
        pairs=int((~np.isnan(metric.differences(arm))).sum()),
        diff=found.mean if found else None,
        se=found.se if found else None,
        low=low,
        high=high,
        p=p[0] if p else None,
        p_adjusted=p[1] if p else None,
        method="macro" if p else "none",
        verdict=verdict,
        caveat=whole.caveat,
        threats=whole.threats,
    )
