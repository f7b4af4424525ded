"""Rows in an Excel or OpenDocument workbook. Cells are text, as they would be in a CSV file."""

import datetime
from collections.abc import Collection, Sequence
from itertools import islice
from pathlib import Path

from fleetable.core.errors import InputError, describe, suggest
from fleetable.core.tables.rows import (
    HEADER_WITHIN,
    Rows,
    absent_columns,
    missing_column,
    named_cells,
)

Grid = list[list[str]]


def read_workbook(path: Path, columns: Collection[str], sheet: str | None, header: Sequence[str]) -> Rows:
    sheets = {name: grid for name, grid in _sheets(path, sheet).items() if any(map(any, grid))}
    starts = {name: 0 if header else _header_row(grid, columns) for name, grid in sheets.items()}
    fitting = [name for name, start in starts.items() if start is not None]
    if len(fitting) > 1:
        remedy = f"Keep one, or set `dataset.sheet` to one of: {', '.join(fitting)}."
        raise InputError(f"several sheets hold such a table. {remedy}", path)
    if sheets and not fitting:
        tops = (row for grid in sheets.values() for row in grid[:HEADER_WITHIN])
        nearest = min(tops, key=lambda row: (len(absent_columns(columns, row)), -sum(map(bool, row))))
        raise missing_column(min(absent_columns(columns, nearest), default=""), list(filter(None, nearest)), path)
    for name in fitting:
        numbered = islice(enumerate(sheets[name], 1), starts[name], None)
        yield from named_cells(numbered, path, header, "Give each column a name, and keep notes on another sheet.")


def _header_row(grid: Grid, columns: Collection[str]) -> int | None:
    return next(
        (n for n, row in enumerate(grid[:HEADER_WITHIN]) if any(row) and not absent_columns(columns, row)), None
    )


def _sheets(path: Path, name: str | None = None) -> dict[str, Grid]:
    """The sheet of this name, or else each visible one. A formula gives the value that was saved with it."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        with CalamineWorkbook.from_path(path) as book:
            if name is not None and name not in book.sheet_names:
                raise InputError(f"there is no sheet `{name}`. {suggest(name, book.sheet_names)}", path)
            visible = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
            return {
                sheet: [list(map(_text, row)) for row in book.get_sheet_by_name(sheet).to_python(skip_empty_area=False)]
                for sheet in (visible if name is None else [name])
            }
    except CalamineError as error:
        remedy = "Save it again with no password, or as CSV."
        raise InputError(f"this is not a readable workbook ({describe(error)}). {remedy}", path) from None


def _text(cell: object) -> str:
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, float):
        return f"{cell:.15g}"  # a spreadsheet keeps 15 digits, and stores 4 as 4.0
    if isinstance(cell, datetime.datetime):
        return cell.isoformat(" ")
    return str(cell)
