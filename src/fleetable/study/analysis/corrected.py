"""Pass rates with the judge's errors taken out."""

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import ndtri

from fleetable.judge import calibration
from fleetable.scoring.judge import Judged
from fleetable.stats import correction
from fleetable.stats.correction import DRAWS, Confusion, Drawn
from fleetable.stats.means import ALPHA
from fleetable.study.analysis.labels import read_labels

if TYPE_CHECKING:
    from fleetable.study.analysis.compare import Analysis

ENOUGH_LABELS = 20
"""On each arm, before they replace the assumption that the judge errs alike on all."""
ASSUMPTION = "This assumes that the judge errs alike on both arms."

_Z = float(ndtri(1 - ALPHA / 2))


def add_corrections(analysis: "Analysis", scorer: Judged, entries: dict[str, dict[str, Any]]) -> None:
    folder = analysis.design.folder
    reported = {model for result in analysis.results.values() for model in result.judge_models[scorer.label]}
    judge = (
        calibration.load(folder.path(scorer.calibration), scorer.pin(folder), reported) if scorer.calibration else None
    )
    samples = _labelled(analysis, scorer.label)
    seeds = {name: 10 * number for number, name in enumerate(entries, 1)}

    def rate(name: str, observed: Drawn) -> Drawn | None:
        if name in samples:
            return correction.prediction_powered(observed, samples[name], seeds[name] + 1)
        return correction.rogan_gladen(observed, judge) if judge else None

    for name, entry in entries.items():
        if entry["low"] is not None and (found := rate(name, _rate_draws(entry, seeds[name]))):
            entry["corrected"] = found.summary("mean") | {
                "method": "prediction-powered" if name in samples else "rogan-gladen"
            }
        if not (versus := entry["vs_control"]) or versus["low"] is None:
            continue
        base, diff = versus["baseline"], _difference_draws(versus, seeds[name] + 3)
        if name in samples and base in samples:
            theirs = _rate_draws(entries[base], seeds[base])
            ours = Drawn(min(1, max(0, theirs.value + diff.value)), np.clip(theirs.draws + diff.draws, 0, 1))
            rates = [
                correction.prediction_powered(drawn, samples[arm], seeds[arm] + 1)
                for arm, drawn in ((name, ours), (base, theirs))
            ]
            versus["corrected"] = rates[0].minus(rates[1]).summary("diff") | {"assumption": None}
        elif judge:
            versus["corrected"] = correction.rogan_gladen_difference(diff, judge).summary("diff") | {
                "assumption": ASSUMPTION
            }


def _rate_draws(entry: dict[str, Any], seed: int) -> Drawn:
    """From the number of independent trials that would give this Wilson interval, so clusters and epochs count."""
    mean = entry["mean"]
    end = entry["high"] if mean < 0.5 else entry["low"]
    trials = _Z**2 * end * (1 - end) / (end - mean) ** 2
    return correction.share(mean * trials, (1 - mean) * trials, seed)


def _difference_draws(versus: dict[str, Any], seed: int) -> Drawn:
    normal, diff = np.random.default_rng(seed).standard_normal(DRAWS), versus["diff"]
    return Drawn(diff, diff + normal * np.where(normal > 0, versus["high"] - diff, diff - versus["low"]) / _Z)


def _labelled(analysis: "Analysis", scorer: str) -> dict[str, Confusion]:
    design, samples = analysis.design, {}
    if not (labels := read_labels(design, scorer)):
        return {}
    for name, result in analysis.results.items():
        values = result.scores[scorer]
        trials = (
            (design.trial_id(result.arm, design.items[row], int(epoch)), values[row, epoch])
            for row, epoch in np.argwhere(~np.isnan(values))
        )
        pairs = [(labels[trial], bool(value)) for trial, value in trials if trial in labels]
        if len(pairs) >= ENOUGH_LABELS:
            samples[name] = Confusion(*map(pairs.count, [(True, True), (True, False), (False, False), (False, True)]))
    return samples
