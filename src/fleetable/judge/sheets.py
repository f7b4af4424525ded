"""Tables of labels, as people keep them."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from fleetable.core.errors import InputError
from fleetable.core.items import Row, cell_text, fold
from fleetable.core.tables import missing_column, read_joined, read_table

PASS, FAIL = "pass", "fail"
SETTLED = "(settled)"
"""Stands as the rater of a label that settles a dispute."""

_BLANK = ("", "-", "n/a", "na", "#n/a", "nan", "null", "skip")
_WORDS = {"passed": PASS, "true": PASS, "yes": PASS, "failed": FAIL, "false": FAIL, "no": FAIL}


def label_of(cell: Any, aliases: Mapping[str, str] | None = None) -> str | None:
    """Read a cell as a label, or None if it is blank. Letter case and spaces don't count, and 1.0 is 1."""
    text = re.sub(r"^(-?\d+)[.,]0+$", r"\1", fold(cell_text(cell)).strip("*").removesuffix("."))
    text = (aliases or {}).get(text, text)
    return None if text in _BLANK else _WORDS.get(text, text)


def passes(label: str | None) -> bool | None:
    return {PASS: True, "1": True, FAIL: False, "0": False}.get(label or "")


def majority(labels: Iterable[str | None]) -> str | None:
    """Give the commonest label, or None on a tie."""
    top = Counter(label for label in labels if label is not None).most_common(2)
    return top[0][0] if top and (len(top) == 1 or top[0][1] > top[1][1]) else None


def cell_at(row: Row, column: str) -> Any:
    """Read a column, or a path into one, such as `results.0.winner`. Raises KeyError if there is no such column."""
    if (value := row.get(column, ...)) is not ...:
        return value
    first, *path = column.split(".")
    value = row[first]
    for key in path:
        if isinstance(value, list) and key.isdigit() and int(key) < len(value):
            value = value[int(key)]
        elif isinstance(value, dict):
            value = value.get(key)
        else:
            return None
    return value


def row_name(row: Row, id_column: str | None) -> str:
    """Name a row of a sheet by its id, or else by its line."""
    return cell_text(row.get(id_column or "id")) or f"line {row['@line']}"


def read_sheet(
    path: Path, columns: Sequence[str], *, join: Path | None = None, id: str | None = None, encoding: str | None = None
) -> list[Row]:
    """Read a table, and give each row its `@line`. labels.jsonl gets a row for each trial and a column for each rater."""
    if join and not id:
        raise InputError("--join needs --id, the column that both tables have.")
    found = (
        read_joined(path, join, id, encoding=encoding) if join and id else read_table(path, columns, encoding=encoding)
    )
    rows = [Row(row, **{"@line": line}) for line, row in found]
    if not rows:
        raise InputError("the table is empty.", path)
    if {"trial", "rater", "label", "by"} <= rows[0].keys():
        rows = by_trial(rows)
    known = Row({name: None for row in rows for name in row if name != "@line"})
    for column in columns:
        if known.get(column, ...) is ... and known.get(column.partition(".")[0], ...) is ...:
            raise missing_column(column, known, path)
    return [Row(known | row) if len(row) <= len(known) else row for row in rows]


def by_trial(records: Iterable[Row]) -> list[Row]:
    """Gather each trial's labels in one row, whose `label` is the settled one, or else the raters' majority.

    A rater's later label replaces their earlier one.
    """
    trials: dict[tuple[str, str], tuple[Row, dict[str, Any]]] = {}
    for record in records:
        _, given = trials.setdefault((record["trial"], record.get("scorer")), (record, {}))
        given[record["rater"]] = record["label"]
    rows = []
    for first, given in trials.values():
        label = label_of(given.pop(SETTLED, None)) or majority(map(label_of, given.values()))
        rows.append(Row(given | first | {"id": first["trial"], "raters": list(given), "label": label}))
    return rows
