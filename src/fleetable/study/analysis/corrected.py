"""Pass rates with the judge's errors taken out."""

import numpy as np

from fleetable.core.prompts import using_prompts
from fleetable.judge import calibration
from fleetable.scoring.judge import Judged
from fleetable.stats import correction
from fleetable.stats.correction import DRAWS, Confusion, Drawn
from fleetable.stats.means import Z
from fleetable.study.analysis.evidence import Evidence
from fleetable.study.analysis.labels import read_labels
from fleetable.study.analysis.records import Contrast, CorrectedDifference, CorrectedMean, Estimate

ENOUGH_LABELS = 20
"""An arm needs this many labels of its own before they replace the assumption that the judge errs alike on all."""
ASSUMPTION = "This assumes that the judge errs alike on both arms."


def add_corrections(evidence: Evidence, scorer: Judged, estimates: dict[str, Estimate]) -> None:
    """Set `corrected` on each arm's estimate and difference, where labels or a calibration allow it."""
    judge = _calibration(evidence, scorer)
    samples = _labelled_samples(evidence, scorer.label)
    seeds = {name: 10 * number for number, name in enumerate(estimates, 1)}

    def by_labels(name: str, observed: Drawn) -> Drawn:
        return correction.prediction_powered(observed, samples[name], seeds[name] + 1)

    for name, estimate in estimates.items():
        observed = _rate_draws(estimate, seeds[name])
        if observed and name in samples:
            estimate.corrected = _corrected_mean(by_labels(name, observed), "prediction-powered")
        elif observed and judge:
            estimate.corrected = _corrected_mean(correction.rogan_gladen(observed, judge), "rogan-gladen")

        contrast = estimate.vs_control
        diff = _difference_draws(contrast, seeds[name] + 3) if contrast else None
        if not contrast or not diff:
            continue
        baseline = contrast.baseline
        theirs = _rate_draws(estimates[baseline], seeds[baseline])
        if theirs and name in samples and baseline in samples:
            ours = Drawn(min(1, max(0, theirs.value + diff.value)), np.clip(theirs.draws + diff.draws, 0, 1))
            contrast.corrected = _corrected_difference(by_labels(name, ours).minus(by_labels(baseline, theirs)), None)
        elif judge:
            contrast.corrected = _corrected_difference(correction.rogan_gladen_difference(diff, judge), ASSUMPTION)


def _corrected_mean(rate: Drawn, method: str) -> CorrectedMean:
    low, high = rate.interval()
    return CorrectedMean(mean=rate.value, low=low, high=high, method=method)


def _corrected_difference(diff: Drawn, assumption: str | None) -> CorrectedDifference:
    low, high = diff.interval()
    return CorrectedDifference(diff=diff.value, low=low, high=high, assumption=assumption)


def _calibration(evidence: Evidence, scorer: Judged) -> Confusion | None:
    if not scorer.calibration:
        return None
    folder = evidence.design.folder
    reported = {model for results in evidence.results.values() for model in results.judge_models[scorer.label]}
    with using_prompts(evidence.design.prompts):
        return calibration.load(folder.path(scorer.calibration), scorer.pin(folder), reported)


def _rate_draws(estimate: Estimate, seed: int) -> Drawn | None:
    """Draw from as many independent trials as would give this Wilson interval, so that clusters and epochs count."""
    mean = estimate.mean
    if mean is None or estimate.low is None or estimate.high is None:
        return None
    end = estimate.high if mean < 0.5 else estimate.low
    trials = Z**2 * end * (1 - end) / (end - mean) ** 2
    return correction.share(mean * trials, (1 - mean) * trials, seed)


def _difference_draws(contrast: Contrast, seed: int) -> Drawn | None:
    diff = contrast.diff
    if diff is None or contrast.low is None or contrast.high is None:
        return None
    normal = np.random.default_rng(seed).standard_normal(DRAWS)
    return Drawn(diff, diff + normal * np.where(normal > 0, contrast.high - diff, diff - contrast.low) / Z)


def _labelled_samples(evidence: Evidence, scorer: str) -> dict[str, Confusion]:
    """Set the judge's verdicts against the labels, for each arm that has enough of them."""
    design = evidence.design
    labels = read_labels(design, scorer)
    if not labels:
        return {}
    samples = {}
    for name, results in evidence.results.items():
        values = results.scores[scorer]
        pairs = []
        for row, epoch in np.argwhere(~np.isnan(values)):
            trial = design.trial_id(results.arm, design.items[row], int(epoch))
            if trial in labels:
                pairs.append((labels[trial], bool(values[row, epoch])))
        if len(pairs) >= ENOUGH_LABELS:
            samples[name] = Confusion(
                tp=pairs.count((True, True)),
                fn=pairs.count((True, False)),
                tn=pairs.count((False, False)),
                fp=pairs.count((False, True)),
            )
    return samples
