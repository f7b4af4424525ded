"""A judge's error rates, in a small file that is pinned to that judge."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NotRequired, TypedDict

import numpy as np

from fleetable.core.errors import InputError
from fleetable.core.files import read_text
from fleetable.core.hashing import digest
from fleetable.judge.words import FAIL, PASS, passes
from fleetable.stats.agreement import cohen
from fleetable.stats.correction import Confusion, beats_chance
from fleetable.stats.means import wilson

FORMAT = 1


class Mistake(TypedDict):
    item: str
    label: str
    verdict: str | None


class Calibration(TypedDict):
    """What `judge calibrate --json` prints. The file holds all but `confusions`."""

    format: int
    items: int
    readable: int
    unreadable: int
    correct: int
    kappa: float | None
    positive: str | None
    accuracy: float | None
    tpr: float | None
    tnr: float | None
    intervals: dict[str, list[float] | None]
    counts: dict[str, int] | None
    usable: bool
    confusions: list[Mistake]
    judge: NotRequired[str | None]
    """The pin of the judge that it belongs to."""
    models: NotRequired[list[str]]
    """The models' names as the server reported them."""
    split: NotRequired[str]
    lost: NotRequired[int]
    consistency: NotRequired[float]
    """The share of pairs on which the judge said the same in both orders."""
    accuracy_over_orders: NotRequired[float]
    """The share of single orders in which the judge chose the better of a pair. A tie counts half."""


def split_of(response: str) -> str:
    """Half of the labels are for writing a judge, and half are held out to measure it."""
    return "dev" if int(digest("split", response), 16) % 2 else "test"


def calibrate(
    ids: Sequence[str], labels: Sequence[str], verdicts: Sequence[str | None], positive: str | None
) -> Calibration:
    """Measure verdicts against labels. A verdict that is none of the labels' classes counts in no rate."""
    if positive is None and all(passes(label) is not None for label in labels):
        labels = [PASS if passes(label) else FAIL for label in labels]
        verdicts = [{True: PASS, False: FAIL, None: None}[passes(verdict)] for verdict in verdicts]
        positive = PASS
    classes = sorted({*labels, PASS, FAIL} if positive == PASS else set(labels))
    if positive is not None and positive not in classes:
        raise InputError(f"No label is `{positive}`. They are: {', '.join(classes[:20])}.")
    codes: dict[str | None, int] = {name: code for code, name in enumerate(classes)}
    read = [(id, label, verdict) for id, label, verdict in zip(ids, labels, verdicts, strict=True) if verdict in codes]
    mistakes = [Mistake(item=id, label=label, verdict=verdict) for id, label, verdict in read if label != verdict]
    correct = len(read) - len(mistakes)
    cells = Counter((label == positive, verdict == positive) for _, label, verdict in read)
    counts = Confusion(cells[True, True], cells[True, False], cells[False, False], cells[False, True])
    accuracy, accuracy_interval = _rate(correct, len(read))
    tpr, tpr_interval = _rate(counts.tp, counts.tp + counts.fn) if positive else (None, None)
    tnr, tnr_interval = _rate(counts.tn, counts.tn + counts.fp) if positive else (None, None)
    return Calibration(
        format=FORMAT,
        items=len(labels),
        readable=len(read),
        unreadable=len(labels) - len(read),
        correct=correct,
        kappa=cohen(np.array([[codes[label], codes[verdict]] for _, label, verdict in read]).reshape(-1, 2)),
        positive=positive,
        accuracy=accuracy,
        tpr=tpr,
        tnr=tnr,
        intervals={"accuracy": accuracy_interval, "tpr": tpr_interval, "tnr": tnr_interval},
        counts=counts._asdict() if positive else None,
        usable=bool(positive) and beats_chance(counts),
        confusions=mistakes,
    )


def _rate(hits: int, total: int) -> tuple[float | None, list[float] | None]:
    if not total:
        return None, None
    return hits / total, list(wilson(hits / total, total))


def load(path: Path, pin: str, reported: Iterable[str] = ()) -> Confusion:
    """Read a calibration's counts. Refuse one that is of another judge, or too weak to correct anything."""
    remedy = "Run `fleetable judge calibrate` with this judge, or remove `calibration`."
    try:
        found = json.loads(read_text(path, 50_000_000))
        if found["format"] > FORMAT:
            raise InputError("a newer fleetable wrote this calibration. Upgrade fleetable.", path)
        counts = Confusion(**{key: int(count) for key, count in found["counts"].items()})
        judge = found["judge"]
        models = set(found["models"])
    except (ValueError, LookupError, TypeError, AttributeError):
        raise InputError(f"this is not a calibration of a pass-or-fail judge. {remedy}", path) from None
    if judge != pin:
        raise InputError(
            f"this calibration was made for another judge: the model, rubric or settings differ. {remedy}", path
        )
    if models and (others := set(reported) - models - {""}):
        raise InputError(
            f"this calibration was made for {min(models)}, and the server now reports {min(others)}. {remedy}", path
        )
    if not beats_chance(counts):
        raise InputError(
            "TPR + TNR is not clearly above 1, so this judge can't correct a rate. Label more, or improve the judge.",
            path,
        )
    return counts
