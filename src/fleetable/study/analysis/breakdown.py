"""The metric over repeated tries, and within subgroups."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fleetable.core.errors import InputError, suggest
from fleetable.core.expressions import evaluate
from fleetable.core.items import fold
from fleetable.scoring.answers.aliases import aliases
from fleetable.stats.repeats import all_pass, any_passes
from fleetable.study.analysis.evidence import Evidence
from fleetable.study.analysis.macro import macro_estimates
from fleetable.study.analysis.records import Breakdown, Estimate
from fleetable.study.spec.design import Design

MAX_GROUPS = 100
USUAL_TRIES = (2, 5, 10, 100)


def repeats(evidence: Evidence, tries: Sequence[int] = ()) -> dict[str, dict[str, Estimate]]:
    """Estimate pass@k and pass^k for each arm, if the metric is pass or fail and there are several epochs.

    `tries` gives the values of k, in place of the usual ones.
    """
    metric, epochs = evidence.metric, evidence.design.settings.epochs
    if not metric.is_rate:
        if tries and any(results.trials for results in evidence.results.values()):
            raise InputError(
                f"pass@k needs a metric that passes or fails, and `{evidence.design.metric.label}` doesn't."
            )
        return {}
    ended = {arm: ended.all(axis=1, keepdims=True) for arm, ended in metric.ended.items()}
    estimates = {}
    for k in sorted(set(tries) or {k for k in (*USUAL_TRIES, epochs) if 1 < k <= epochs}):
        for name, estimator in ((f"pass@{k}", any_passes), (f"pass^{k}", all_pass)):
            values = {arm: estimator(scores, k)[:, None] for arm, scores in metric.values.items()}
            estimates[name] = replace(metric, values=values, ended=ended, margin=None).estimates()
    return estimates


def subgroups(evidence: Evidence, by: str) -> Breakdown:
    """Compare the arms within each value of a column or an expression, and in the macro average over those.

    An item whose value is a list is in each of its groups. Each group is one more test, and verdicts allow for that.
    """
    metric = evidence.metric
    texts = [aliases(value) or ["(blank)"] for value in _values(evidence.design, by)]
    names = {fold(text): text for text in sorted({text for own in texts for text in own}, reverse=True)}
    if len(names) > MAX_GROUPS:
        remedy = f'Group them with an expression, such as "{by} > 3".' if by.isidentifier() else ""
        raise InputError(
            f"`{by}` has {len(names):,} values, past the limit of {MAX_GROUPS} subgroups. {remedy}".strip()
        )
    members = {names[key]: np.zeros(len(texts), bool) for key in sorted(names)}
    for row, own in enumerate(texts):
        for text in own:
            members[names[fold(text)]][row] = True
    family = max(1, metric.family) * len(names)
    groups = {name: metric.within(rows, family).estimates() for name, rows in members.items()}
    return Breakdown(key=by, groups=groups, macro=macro_estimates(metric, list(members.values()), family))


def _values(design: Design, by: str) -> list[Any]:
    """Each item's cell in the column of this name, or else its value of the expression."""
    items = design.items
    if any(item.row.get(by, ...) is not ... for item in items):
        return [item.row.get(by) for item in items]
    if re.fullmatch(r"[\w. -]+", by) and not {"in", "is", "not", "and", "or"} & set(by.split()):
        known = [*items[0].row, *design.settings.vary]
        raise InputError(f"`{by}` is no column of the data set, and no key in which arms differ. {suggest(by, known)}")
    try:
        return [_as_plain(evaluate(by, item.row)) for item in items]
    except ValueError as error:
        raise InputError(f"`{by}` is no column of the data set, and a {error}") from None


def _as_plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_as_plain, value))
    return value if isinstance(value, dict | int | float | None) else str(value)
