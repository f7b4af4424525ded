"""Tables of labels, as people keep them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fleetable.core.errors import InputError
from fleetable.core.items import Row, cell_text
from fleetable.core.tables import missing_column, read_joined, read_table
from fleetable.judge.label_log import TrialLabels, by_trial, choose_subject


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
    path: Path,
    columns: Sequence[str],
    *,
    join: Path | None = None,
    id: str | None = None,
    encoding: str | None = None,
    about: str | None = None,
    likely_about: str | None = None,
) -> list[Row]:
    """Read a table, and give each row its `@line`.

    Of a study's labels.jsonl one subject is read, with a row for each trial and a column for each rater.
    """
    if join and not id:
        raise InputError("--join needs --id, the column that both tables have.")
    found = (
        read_joined(path, join, id, encoding=encoding) if join and id else read_table(path, columns, encoding=encoding)
    )
    rows = [Row(row, **{"@line": line}) for line, row in found]
    if not rows:
        raise InputError("the table is empty.", path)
    if {"trial", "rater", "label", "by"} <= rows[0].keys():
        rows = list(map(_as_row, by_trial(rows, choose_subject(rows, about, likely_about)).values()))
    known = Row({name: None for row in rows for name in row if name != "@line"})
    for column in columns:
        if known.get(column, ...) is ... and known.get(column.partition(".")[0], ...) is ...:
            raise missing_column(column, known, path)
    return [Row(known | row) if len(row) <= len(known) else row for row in rows]


def _as_row(labels: TrialLabels) -> Row:
    first = labels.history[0]
    votes = {rater: vote["label"] for rater, vote in labels.votes.items()}
    own = {"id": first["trial"], "raters": list(votes), "label": labels.label, "@settled": bool(labels.settlement)}
    return Row(votes | first | own)
