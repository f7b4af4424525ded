"""The metric over repeated tries, and within subgroups."""

from dataclasses import replace

import numpy as np

from fleetable.core.errors import InputError, suggest
from fleetable.core.items import cell_text, fold
from fleetable.stats.repeats import all_pass, any_passes
from fleetable.study.analysis.evidence import Evidence
from fleetable.study.analysis.records import Breakdown, Estimate

MAX_GROUPS = 100
USUAL_TRIES = (2, 5, 10, 100)


def repeats(evidence: Evidence) -> dict[str, dict[str, Estimate]]:
    """Estimate pass@k and pass^k for each arm, if the metric is pass or fail and there are several epochs."""
    metric, epochs = evidence.metric, evidence.design.settings.epochs
    if not metric.is_rate:
        return {}
    ended = {arm: ended.all(axis=1, keepdims=True) for arm, ended in metric.ended.items()}
    estimates = {}
    for k in sorted({k for k in (*USUAL_TRIES, epochs) if 1 < k <= epochs}):
        for name, estimator in ((f"pass@{k}", any_passes), (f"pass^{k}", all_pass)):
            values = {arm: estimator(scores, k)[:, None] for arm, scores in metric.values.items()}
            estimates[name] = replace(metric, values=values, ended=ended, margin=None).estimates()
    return estimates


def subgroups(evidence: Evidence, column: str) -> Breakdown:
    """Compare the arms within each value of a column. Each group is one more test, and verdicts allow for that."""
    items, metric = evidence.design.items, evidence.metric
    if all(item.row.get(column, ...) is ... for item in items):
        known = [*items[0].row, *evidence.design.settings.vary]
        raise InputError(
            f"`{column}` is no column of the data set, and no key in which arms differ. {suggest(column, known)}"
        )
    texts = [cell_text(item.row.get(column)).strip() or "(blank)" for item in items]
    names = {fold(text): text for text in sorted(texts, reverse=True)}
    if len(names) > MAX_GROUPS:
        raise InputError(f"The column `{column}` has {len(names):,} values, past the limit of {MAX_GROUPS} subgroups.")
    keys = np.array([fold(text) for text in texts], dtype=object)
    family = max(1, metric.family) * len(names)
    groups = {names[key]: metric.within(keys == key, family).estimates() for key in sorted(names)}
    return Breakdown(key=column, groups=groups)
