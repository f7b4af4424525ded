"""A study's trials as a pandas frame. It is built by columns, since a dictionary for each trial would be slow."""

import gc
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import repeat
from typing import TYPE_CHECKING, Any

import msgspec
from sqlalchemy import Connection

from fleetable.core.extras import require
from fleetable.core.outcomes import BLAME
from fleetable.core.usage import Usage
from fleetable.journal.records import TrialRecord, read_records, read_values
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
_FIRST = ("arm", "item", "epoch", "input", "target", "output", "scores")

_Columns = dict[str, Sequence[Any]]


def trial_frame(design: Design) -> "pandas.DataFrame":
    """A row for each trial, by arm, then in the order of the data set, and then by epoch."""
    pandas = require("pandas", "pandas")
    with _without_collection():
        lock.verify(design)
        items = ItemColumns(design, ExportRow.__annotations__)
        with reading(design) as connection:
            arms = [_columns(design, arm, items, connection) for arm in design.arms.values()]
        series = {}
        for name in sorted(dict.fromkeys(name for columns in arms for name in columns), key=_place):
            cells: list[Any] = []
            for columns in arms:  # A scorer may give a further score in only some arms.
                cells += columns.get(name, [None] * len(columns["arm"]))
            series[name] = pandas.Series(cells, dtype=_TYPES.get(name.partition(".")[0]))
        return pandas.DataFrame(series, copy=False)


def _place(name: str) -> int:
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


def _columns(design: Design, arm: Arm, items: ItemColumns, connection: Connection) -> _Columns:
    trials = list(among_current(design, arm, zip(read_records(connection, arm.id), repeat(None))))
    trials.sort(key=lambda trial: items.places[trial[0]] * design.settings.epochs + trial[1].epoch)
    rows, records = [row for row, _, _ in trials], [record for _, record, _ in trials]
    fields = defaultdict(tuple, zip(TrialRecord._fields, zip(*records, strict=True), strict=False))
    costs = {f"tokens.{kind}": fields[f"{kind}_tokens"] for kind in Usage.__struct_fields__} | {"usd": fields["usd"]}
    if has_unseen_calls(arm, connection):
        costs = dict.fromkeys(costs, (None,) * len(rows))
    return {
        "arm": [arm.name] * len(rows),
        "epoch": fields["epoch"],
        "item": [design.items[row].id for row in rows],
        "output": fields["output"],
        **{name: [cells[row] for row in rows] for name, cells in items.of(arm).items()},
        "outcome": fields["outcome"],
        "blame": [BLAME[outcome] for outcome in fields["outcome"]],
        "error": [error or None for error in fields["error"]],
        **_scores(design, arm, rows, fields["id"], connection),
        **costs,
        "seconds": fields["seconds"],
        "calls": fields["calls"],
        "trial": fields["id"],
    }


def _scores(design: Design, arm: Arm, rows: Sequence[int], trials: Sequence[str], connection: Connection) -> _Columns:
    """The value and the reason of each scorer, and of each further score that it gave."""
    stored = read_values(connection, arm.id)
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
