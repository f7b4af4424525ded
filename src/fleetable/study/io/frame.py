"""A study's trials as a pandas frame. It is built by columns, since a dictionary for each trial would be slow."""

import gc
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import repeat
from typing import TYPE_CHECKING, Any

import msgspec

from fleetable.core.extras import require
from fleetable.core.outcomes import BLAME
from fleetable.core.usage import Usage
from fleetable.journal.records import ScoreValues, TrialRecord, read_records, read_values
from fleetable.scoring.scorer import Scorer
from fleetable.study.analysis.results import among_current, has_unseen_calls
from fleetable.study.io.export import ExportRow
from fleetable.study.io.item_columns import ItemColumns
from fleetable.study.spec import lock
from fleetable.study.spec.arms import Arm
from fleetable.study.spec.design import Design
from fleetable.study.spec.reading import reading

if TYPE_CHECKING:
    import pandas

_TYPES = {"epoch": "int64", "calls": "int64", "tokens": "Int64"} | dict.fromkeys(
    ("scores", "usd", "seconds"), "float64"
)
"""The type of each numeric column, by the first part of its name. It holds even if no trial has a value."""
_TOKENS = {f"tokens.{kind}": f"{kind}_tokens" for kind in Usage.__struct_fields__}
_ARM, _PLACE = "trial.arm", "trial.item"
"""The columns by which rows are sorted. No item's column can have these names."""
_FIRST = ("arm", "item", "epoch", "input", "target", "output", "scores")

_Columns = dict[str, Sequence[Any]]


def trial_frame(design: Design) -> "pandas.DataFrame":
    """A row for each trial, by arm, then in the order of the data set, and then by epoch."""
    pandas = require("pandas", "pandas")
    with _without_collection():
        frame = pandas.DataFrame(_joined(_read_arms(design), pandas), copy=False)
    return frame.sort_values([_ARM, _PLACE, "epoch"], ignore_index=True).drop(columns=[_ARM, _PLACE])


def _read_arms(design: Design) -> list[_Columns]:
    lock.verify(design)
    items = ItemColumns(design, ExportRow.__annotations__)
    found = []
    with reading(design) as connection:
        records = read_records(connection, [arm.id for arm in design.arms.values()])
        values = read_values(connection)
        for number, arm in enumerate(design.arms.values()):
            columns = _columns(design, arm, records[arm.id], values, items)
            count = len(columns["arm"])
            if has_unseen_calls(arm, connection):
                columns |= dict.fromkeys(["usd", *_TOKENS], (None,) * count)
            found.append(columns | {_ARM: (number,) * count})
    return found


def _joined(arms: list[_Columns], pandas: Any) -> dict[str, Any]:
    series = {}
    for name in sorted(dict.fromkeys(name for columns in arms for name in columns), key=_rank):
        cells: list[Any] = []
        for columns in arms:  # A scorer may give a further score in only some arms.
            cells += columns.get(name) or [None] * len(columns["arm"])
        series[name] = pandas.Series(cells, dtype=_TYPES.get(name.partition(".")[0]))
    return series


def _rank(name: str) -> int:
    kind = name.partition(".")[0]
    return _FIRST.index(kind) if kind in _FIRST and not name.startswith("item.") else len(_FIRST)


@contextmanager
def _without_collection() -> Iterator[None]:
    """The frame takes millions of objects and makes no cycles. Searching them for some would double its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _columns(design: Design, arm: Arm, stored: list[TrialRecord], values: ScoreValues, items: ItemColumns) -> _Columns:
    trials = list(among_current(design, arm, zip(stored, repeat(None))))
    rows, records = [row for row, _, _ in trials], [record for _, record, _ in trials]
    fields = defaultdict(tuple, zip(TrialRecord._fields, zip(*records, strict=True), strict=False))
    return {
        "arm": [arm.name] * len(rows),
        "epoch": fields["epoch"],
        "item": [design.items[row].id for row in rows],
        "output": fields["output"],
        **{name: [cells[row] for row in rows] for name, cells in items.of(arm).items()},
        "outcome": fields["outcome"],
        "blame": [BLAME[outcome] for outcome in fields["outcome"]],
        "error": [error or None for error in fields["error"]],
        **_scores(design, arm, rows, fields["id"], values),
        **{column: fields[field] for column, field in _TOKENS.items()},
        "usd": fields["usd"],
        "seconds": fields["seconds"],
        "calls": fields["calls"],
        "trial": fields["id"],
        _PLACE: [items.places[row] for row in rows],
    }


def _scores(design: Design, arm: Arm, rows: Sequence[int], trials: Sequence[str], stored: ScoreValues) -> _Columns:
    """The value and the reason of each scorer, and of each further score that it gave."""
    columns: defaultdict[str, list[Any]] = defaultdict(lambda: [None] * len(rows))
    for scorer in design.settings.scorers:
        label, keys = scorer.label, _scorer_keys(design, scorer, next(iter(design.rivals(scorer, arm)), None))
        scores = [stored.get((trial, keys[row]), (None, None, "")) for trial, row in zip(trials, rows, strict=True)]
        columns[f"scores.{label}"] = [value for value, _, _ in scores]
        columns[f"reasons.{label}"] = [reason for _, reason, _ in scores]
        for place, (_, _, parts) in enumerate(scores):
            for name, (value, reason) in msgspec.json.decode(parts).items() if parts else ():
                columns[f"scores.{label}.{name}"][place] = value
                columns[f"reasons.{label}.{name}"][place] = reason
    return {**columns}


def _scorer_keys(design: Design, scorer: Scorer, rival: Arm | None) -> list[str]:
    """The key of each item's score. Arms that have the same rival, or none, share them."""
    return design.folder.once(
        ("frame", scorer.label, rival), lambda: [design.scorer_key(scorer, item, rival) for item in design.items]
    )
