"""Reading a plain table of results, which has a row for each trial."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from fleetable.core.errors import InputError
from fleetable.core.items import Row, cell_text
from fleetable.core.outcomes import BLAME
from fleetable.core.tables import missing_column, read_table
from fleetable.fleets.imported import Result
from fleetable.judge.sheets import cell_at
from fleetable.judge.words import label_of, passes
from fleetable.study.io.importing.imported import Imported


class Columns(NamedTuple):
    scores: Sequence[str] = ()
    """The first is the metric. By default a table has one, named `score`."""
    item: str | None = None
    """By default it is `item`, or else `id`."""
    arm: str = "arm"
    cluster: str | None = None
    encoding: str | None = None


def read_results(path: Path, columns: Columns) -> Iterator[Imported]:
    columns = columns._replace(scores=columns.scores or ["score"])
    needed = [*columns.scores, *filter(None, (columns.item, columns.cluster))]
    for line, row in read_table(path, needed, encoding=columns.encoding):
        try:
            yield _imported(row, columns, line)
        except KeyError as error:
            raise missing_column(error.args[0], row, path, line) from None
        except ValueError as error:
            raise InputError(str(error), path, line) from None


def _imported(row: Row, columns: Columns, line: int) -> Imported:
    column = columns.item or _default_item_column(row)
    id = re.sub(r"^(\d+)\.0$", r"\1", cell_text(row[column]).strip())  # a spreadsheet may save 7 as 7.0
    if not id:
        raise ValueError(f"the column `{column}` is empty in this row. Fill it in.")
    item = {"id": id} | {name: text for name in ("input", "target") if (text := cell_text(row.get(name)))}
    if columns.cluster:
        item["cluster"] = cell_text(row[columns.cluster])
    outcome, epoch = label_of(row.get("outcome")), label_of(row.get("epoch")) or "0"
    if not epoch.isdigit():
        raise ValueError(f"the epoch `{epoch}` should be a whole number.")
    scores = {name: _score(cell_at(row, name)) for name in columns.scores}
    result = Result(
        id,
        int(epoch),
        cell_text(row.get("output")),
        scores,
        outcome if outcome in BLAME else "completed",
        usd=_score(row.get("usd")),
    )
    return Imported(cell_text(row.get(columns.arm)).strip(), item, result, line)


def _default_item_column(row: Row) -> str:
    return next((name for name in ("item", "id") if row.get(name, ...) is not ...), "item")


def _score(cell: object) -> float | None:
    """A blank cell is a missing score, never a zero."""
    if (label := label_of(cell)) is None:
        return None
    if (passed := passes(label)) is not None:
        return float(passed)
    if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", label) or re.fullmatch(r"-?[1-9]\d{0,2},0{3}", cell_text(cell).strip()):
        raise ValueError(
            f"the comma in `{label}` could mark decimals or thousands. Write it with a point, or with neither."
        )
    if not re.fullmatch(r"[-+]?(\d+([.,]\d+)?|\.\d+)(e[-+]?\d{1,2})?", label):
        raise ValueError(f"`{label}` is no score. Write a number, pass or fail, or leave it blank.")
    return float(label.replace(",", "."))
