"""Do the raters agree? If they don't, no judge can be calibrated against them."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import combinations
from typing import Any, TypedDict

import numpy as np

from fleetable.core.errors import InputError
from fleetable.core.items import Row
from fleetable.judge.sheets import cell_at, row_name
from fleetable.judge.words import FAIL, PASS, label_of
from fleetable.stats import agreement

MAX_CLASSES = 101
MAX_RATERS = 30


class Intervals(TypedDict):
    cohen: dict[str, list[float] | None]
    fleiss: list[float] | None
    alpha: list[float] | None


class Dispute(TypedDict):
    item: str
    labels: dict[str, str | None]


class Agreement(TypedDict):
    """What `judge agree --json` prints."""

    items: int
    raters: list[str]
    classes: list[str]
    level: str
    cohen: dict[str, float | None]
    fleiss: float | None
    alpha: float | None
    intervals: Intervals
    disputed: list[Dispute]
    settled: list[Dispute]
    """These disputes are no longer open. They still count against the agreement."""
    summary: str


def agree(
    rows: Sequence[Row], raters: Sequence[str], *, id: str | None, level: agreement.Level, aliases: Mapping[str, str]
) -> Agreement:
    if not 2 <= len(set(raters)) == len(raters) <= MAX_RATERS:
        raise InputError(f"Name 2 to {MAX_RATERS} different columns, as in --raters a,b,c.")
    given = [[label_of(cell_at(row, rater), aliases) for rater in raters] for row in rows]
    if {label for labels in given for label in labels} & {PASS, FAIL}:
        given = [[{"1": PASS, "0": FAIL}.get(label or "", label) for label in labels] for labels in given]
    classes, values = _classes({label for labels in given for label in labels if label is not None}, level)
    codes = np.array([[-1 if label is None else classes.index(label) for label in row] for row in given])
    if not ((codes >= 0).sum(axis=1) > 1).any():
        raise InputError("No item has labels from two raters, so there is nothing to agree on.")
    cohen = {
        f"{raters[a]}-{raters[b]}": _estimate(agreement.cohen, codes[:, [a, b]])
        for a, b in combinations(range(len(raters)), 2)
    }
    fleiss, fleiss_interval = _estimate(agreement.fleiss, codes)
    alpha, alpha_interval = _estimate(partial(agreement.alpha, values=values, level=level), codes)
    disputes = [
        (row, Dispute(item=row_name(row, id), labels=dict(zip(raters, labels, strict=True))))
        for row, labels in zip(rows, given, strict=True)
        if len(set(labels) - {None}) > 1
    ]
    return Agreement(
        items=len(rows),
        raters=list(raters),
        classes=classes,
        level=level,
        cohen={pair: kappa for pair, (kappa, _) in cohen.items()},
        fleiss=fleiss,
        alpha=alpha,
        intervals=Intervals(
            cohen={pair: ends for pair, (_, ends) in cohen.items()}, fleiss=fleiss_interval, alpha=alpha_interval
        ),
        disputed=[dispute for row, dispute in disputes if not row.get("@settled")],
        settled=[dispute for row, dispute in disputes if row.get("@settled")],
        summary=_summary(alpha, alpha_interval),
    )


def _estimate(statistic: Any, codes: Any) -> tuple[float | None, list[float] | None]:
    """Give a statistic, and an interval that holds it."""
    value = statistic(codes)
    if value is None or not (ends := agreement.interval(statistic, codes)):
        return value, None
    return value, [min(value, ends[0]), max(value, ends[1])]


def _classes(labels: set[str], level: str) -> tuple[list[str], Any]:
    if len(labels) > MAX_CLASSES:
        raise InputError(
            f"The raters' columns hold {len(labels):,} different labels, past the limit of {MAX_CLASSES}. Are they the right columns?"
        )
    if level == "nominal":
        return sorted(labels), np.arange(len(labels), dtype=float)
    try:
        ordered = sorted(labels, key=float)
    except ValueError as error:
        raise InputError(f"--level {level} needs numbers as labels ({error}).") from None
    return ordered, np.array(ordered, dtype=float)


def _summary(alpha: float | None, interval: Sequence[float] | None) -> str:
    if alpha is None or not interval:
        return "Every label is the same, so agreement can't be told from chance. Label items of both kinds."
    if interval[0] <= 0:
        return "Agreement is not clearly better than chance. Mend the rubric, with the disputed items, before you build a judge."
    if alpha >= 0.8:  # The thresholds are Krippendorff's own.
        return "The raters agree well."
    return f"Agreement is {'fair' if alpha >= 0.667 else 'weak'}. Settle the disputed items, and sharpen the rubric."
