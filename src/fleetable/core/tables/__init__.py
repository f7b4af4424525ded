"""Tables as people save them. Nothing is guessed: cells stay as typed, and no row is dropped in silence."""

import codecs
import io
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from fleetable.core.errors import InputError, describe
from fleetable.core.extras import require
from fleetable.core.items import Row, cell_text
from fleetable.core.tables.compression import open_unpacked, unpacked_name
from fleetable.core.tables.delimited import find_header, read_delimited
from fleetable.core.tables.json_rows import read_json, read_json_lines
from fleetable.core.tables.rows import HEADER_WITHIN, MAX_CELL, Rows, as_row, missing_column
from fleetable.core.tables.workbooks import read_workbook

__all__ = [
    "FORMATS",
    "HEADER_WITHIN",
    "MAX_CELL",
    "Join",
    "Rows",
    "as_row",
    "find_header",
    "format_of",
    "missing_column",
    "read_joined",
    "read_table",
    "spreadsheet_text",
]

FORMATS = {".csv": "csv", ".tsv": "tsv", ".json": "json", ".jsonl": "jsonl", ".ndjson": "jsonl", ".parquet": "parquet"}
FORMATS |= dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), "workbook")


def format_of(path: Path) -> str | None:
    return FORMATS.get(unpacked_name(path).suffix.lower())


def read_table(
    path: Path,
    columns: Collection[str],
    *,
    format: str | None = None,
    encoding: str | None = None,
    part: str | None = None,
    header: Sequence[str] = (),
) -> Rows:
    """Read a table. Its header is the first row that holds all of `columns`, unless `header` stands in for one.

    `part` names the sheet of a workbook, or the key of a JSON file, that holds the rows.
    """
    format = format or format_of(path)
    if format is None:
        raise InputError(
            f"this is an unknown kind of table. Save it as one of {', '.join(FORMATS)}, or set `format`.", path
        )
    try:
        if format == "parquet":
            yield from _parquet(path)
        elif format == "workbook":
            yield from read_workbook(path, columns, part, header)
        else:
            with _open_text(path, encoding) as file:
                yield from _text_table(file, path, format, columns, part, header)
    except UnicodeError:
        remedy = "Save it as UTF-8, or set `dataset.encoding` or --encoding (Excel writes cp1252 or utf-16)."
        problem = f"the file is not {encoding or 'UTF-8'} text. {remedy}"
        raise InputError(problem, path, _undecodable_line(path, encoding)) from None
    except OSError as error:
        raise InputError(f"the file can't be read ({error.strerror or error}).", path) from None


def _open_text(path: Path, encoding: str | None, errors: str = "strict") -> IO[str]:
    try:
        "".encode(encoding or "utf-8")  # unlike `lookup`, this refuses codecs that are not for text
    except LookupError:
        raise InputError(f"`{encoding}` is an unknown encoding. Excel writes cp1252 or utf-16.", path) from None
    if not encoding or codecs.lookup(encoding).name == "utf-8":
        encoding = "utf-8-sig"
    return io.TextIOWrapper(open_unpacked(path), encoding, errors, newline="")


def _undecodable_line(path: Path, encoding: str | None) -> int | None:
    with suppress(UnicodeError), _open_text(path, encoding, errors="replace") as file:
        return next((line for line, text in enumerate(file, 1) if "\ufffd" in text), None)
    return None


def _text_table(
    file: IO[str], path: Path, format: str, columns: Collection[str], key: str | None, header: Sequence[str]
) -> Rows:
    if format == "json":
        return read_json(file, path, columns, key)
    if format == "jsonl":
        return read_json_lines(file, path, key)
    return read_delimited(file, path, columns, "\t,;|" if format == "tsv" else ",;\t|", header)


def read_joined(path: Path, other: Path, id: str, *, format: str | None = None, encoding: str | None = None) -> Rows:
    """Each row of a table, with the columns of the row in `other` that has the same id."""
    join = Join(other, id, format=format if other.suffix == path.suffix else None, encoding=encoding)
    for line, row in read_table(path, [id], format=format, encoding=encoding):
        yield line, join.extended(row, path, line)


class Join:
    """A table whose columns are added to the rows of another, by their ids."""

    def __init__(self, path: Path, id: str, *, format: str | None = None, encoding: str | None = None) -> None:
        self._name = path.name
        self._id = id
        self._rows: dict[str, Row] = {}
        for line, row in read_table(path, [id], format=format, encoding=encoding):
            key = cell_text(row.get(id)).strip()
            if key in self._rows:
                raise InputError(f"the id `{key}` is a duplicate. Make each `{id}` unique.", path, line)
            self._rows[key] = row

    def extended(self, row: Row, source: Path | str, line: int) -> Row:
        key = cell_text(row.get(self._id)).strip()
        if key not in self._rows:
            raise InputError(f"no row of {self._name} has the `{self._id}` of this one, `{key}`.", source, line)
        return Row(row | {name: value for name, value in self._rows[key].items() if row.get(name, ...) is ...})


def _parquet(path: Path) -> Rows:
    try:
        table = require("pyarrow.parquet", "parquet").read_table(path)
    except ValueError as error:
        raise InputError(f"this is not a readable Parquet file. {describe(error)}", path) from None
    return ((number, as_row(row, path, number)) for number, row in enumerate(table.to_pylist(), 1))


def spreadsheet_text(text: str) -> str:
    """Put an apostrophe before a cell that starts like a formula, which a spreadsheet would otherwise run."""
    is_number = re.fullmatch(r"[+-]?\d+(\.\d+)?", text)
    return f"'{text}" if text.lstrip(" \n").startswith(("=", "+", "-", "@", "\t", "\r")) and not is_number else text
