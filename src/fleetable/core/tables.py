"""Tables as people save them. Nothing is guessed: cells stay as typed, and no row is dropped in silence."""

import csv
import re
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import IO, Any

import msgspec

from fleetable.core.errors import InputError, describe, shorten, suggest
from fleetable.core.extras import require
from fleetable.core.items import Row, cell_text, fold

MAX_CELL = 16_000_000
MAX_DEPTH = 64
MAX_LINE = 8 * MAX_CELL
HEADER_WITHIN = 50

FORMATS = {".csv": "csv", ".tsv": "tsv", ".json": "json", ".jsonl": "jsonl", ".ndjson": "jsonl", ".parquet": "parquet"}

Rows = Iterator[tuple[int, Row]]
"""Each row with its line, or with its number where the format has no lines."""


def read_table(path: Path, columns: Collection[str], *, format: str | None = None, encoding: str | None = None) -> Rows:
    """Read a table. In a CSV or TSV file, the header is the first row that holds all of `columns`."""
    format = format or FORMATS.get(path.suffix.lower())
    if format is None:
        raise InputError(
            f"this is an unknown kind of table. Save it as one of {', '.join(FORMATS)}, or set `format`.", path
        )
    try:
        if format == "parquet":
            yield from _parquet(path)
            return
        with path.open(encoding=encoding or "utf-8-sig", newline="") as file:
            if format == "json":
                yield from _json(file, path)
            elif format == "jsonl":
                yield from _json_lines(file, path)
            else:
                yield from _delimited(file, path, columns, "\t,;|" if format == "tsv" else ",;\t|")
    except LookupError:
        raise InputError(f"`{encoding}` is an unknown encoding. Excel writes cp1252 or utf-16.", path) from None
    except UnicodeError:
        remedy = "Save it as UTF-8, or set `dataset.encoding` or --encoding (Excel writes cp1252 or utf-16)."
        raise InputError(f"the file is not {encoding or 'UTF-8'} text. {remedy}", path) from None
    except OSError as error:
        raise InputError(f"the file can't be read ({error.strerror or error}).", path) from None


def read_joined(path: Path, other: Path, id: str, *, format: str | None = None, encoding: str | None = None) -> Rows:
    """Each row of a table, with the columns of the row in `other` that has the same id."""
    extra: dict[str, Row] = {}
    for line, row in read_table(other, [id], format=format if other.suffix == path.suffix else None, encoding=encoding):
        key = cell_text(row.get(id)).strip()
        if key in extra:
            raise InputError(f"the id `{key}` is a duplicate. Make each `{id}` unique.", other, line)
        extra[key] = row
    for line, row in read_table(path, [id], format=format, encoding=encoding):
        key = cell_text(row.get(id)).strip()
        if key not in extra:
            raise InputError(f"no row of {other.name} has the `{id}` of this one, `{key}`.", path, line)
        yield line, Row(row | {name: value for name, value in extra[key].items() if row.get(name, ...) is ...})


def as_row(value: Any, source: Path | str, line: int) -> Row:
    """Check that a decoded value is an object within the limits on nesting and on the length of a text."""
    if not isinstance(value, dict):
        raise InputError(
            f'a row should be an object, as in {{"question": "…"}}, not {shorten(repr(value), 40)}.', source, line
        )
    level = [value]
    for _ in range(MAX_DEPTH):
        children = [child for part in level for child in (part.values() if isinstance(part, dict) else part)]
        if any(isinstance(child, str) and len(child) > MAX_CELL for child in children):
            raise InputError(f"a cell is longer than the limit of {MAX_CELL:,} characters. Shorten it.", source, line)
        level = [child for child in children if isinstance(child, dict | list)]
        if not level:
            return Row(value)
    raise InputError(f"values are nested deeper than the limit of {MAX_DEPTH}.", source, line)


def _decode(text: str, path: Path, line: int | None, remedy: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except RecursionError:
        raise InputError(f"values are nested deeper than the limit of {MAX_DEPTH}.", path, line) from None
    except msgspec.DecodeError as error:
        if line is None and (byte := str(error).rpartition("(byte ")[2].rstrip(")")).isdigit():
            line = text.encode()[: int(byte)].count(b"\n") + 1
        raise InputError(f"{error}. {remedy}", path, line) from None


def _json(file: IO[str], path: Path) -> Rows:
    remedy = "A .json table is one list of objects; with an object on each line, set `format: jsonl`."
    rows = _decode(file.read().strip() or "[]", path, None, remedy)
    if not isinstance(rows, list):
        raise InputError(f"this is not a list. {remedy}", path)
    return ((number, as_row(row, path, number)) for number, row in enumerate(rows, 1))


def _lines(file: IO[str], path: Path) -> Iterator[str]:
    """Yield each line, and refuse one that is past the limit before all of it is in memory."""
    for number, text in enumerate(iter(lambda: file.readline(MAX_LINE + 1), ""), 1):
        if len(text) > MAX_LINE:
            limits = f"{MAX_LINE:,} characters, with {MAX_CELL:,} in a cell"
            raise InputError(f"this line is longer than the limit of {limits}. Shorten it.", path, number)
        yield text


def _json_lines(file: IO[str], path: Path) -> Rows:
    for line, text in enumerate(_lines(file, path), 1):
        if text.strip():
            yield line, as_row(_decode(text, path, line, "Each line should be one whole JSON object."), path, line)


def _parquet(path: Path) -> Rows:
    try:
        table = require("pyarrow.parquet", "parquet").read_table(path)
    except ValueError as error:
        raise InputError(f"this is not a readable Parquet file. {describe(error)}", path) from None
    return ((number, as_row(row, path, number)) for number, row in enumerate(table.to_pylist(), 1))


def _delimited(file: IO[str], path: Path, columns: Collection[str], separators: str) -> Rows:
    csv.field_size_limit(MAX_CELL)
    line = 1
    try:
        separator, skipped = find_header(file, path, columns, separators)
        file.seek(0)
        reader = csv.reader(islice(_lines(file, path), skipped, None), delimiter=separator, strict=True)
        header = [name.strip() for name in next(reader, [])]
        names = [fold(name) for name in header if name]
        if twice := {name for name in names if names.count(name) > 1}:
            raise InputError(f"the column `{min(twice)}` appears twice. Rename one.", path, skipped + 1)
        width = max((n for n, name in enumerate(header, 1) if name), default=0)
        line = skipped + reader.line_num + 1
        for cells in reader:
            if any(cell.strip() for cell in cells):
                if len(cells) < width or any(cell.strip() for cell in cells[width:]):
                    remedy = f"Put quotes around cells that hold {separator!r}, and keep empty cells."
                    raise InputError(f"this row has {len(cells)} cells, and the header {width}. {remedy}", path, line)
                # Excel writes a line break inside a cell either way, depending on the system.
                named = zip(header, cells, strict=False)
                yield line, Row((name, cell.replace("\r\n", "\n")) for name, cell in named if name)
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        remedy = f'Close each quote, double a quote inside a cell (""), and keep cells under {MAX_CELL:,} characters.'
        raise InputError(f"broken CSV: {error}. {remedy}", path, line) from None


def find_header(file: IO[str], path: Path, columns: Collection[str], separators: str) -> tuple[str, int]:
    """Find the separator, and how many lines stand above the header."""
    lines = list(islice(_lines(file, path), HEADER_WITHIN))
    wanted = {fold(column) for column in columns}
    nearest: list[str] = []

    def fit(names: list[str]) -> tuple[int, int]:
        return len(wanted & set(map(fold, names))), len(names)

    for index in range(len(lines)):
        splits = {
            s: [name for name in next(csv.reader(lines[index:], delimiter=s)) if name.strip()] for s in separators
        }
        separator, names = max(splits.items(), key=lambda split: fit(split[1]))
        if names and fit(names)[0] == len(wanted):
            return separator, index
        if fit(names)[0] > fit(nearest)[0] or len(nearest) < min(2, len(names)):
            nearest = names
    if not nearest:
        return separators[0], 0
    raise missing_column(min(c for c in columns if fold(c) not in map(fold, nearest)), nearest, path)


def missing_column(column: str, known: Collection[str], source: Path | str, line: int | None = None) -> InputError:
    if any("\0" in name for name in known):
        return InputError("the file is not UTF-8 text. Save it as UTF-8, or set `dataset.encoding`.", source)
    return InputError(f"there is no column `{column}`. {suggest(column, known)}", source, line)


def spreadsheet_text(text: str) -> str:
    """Put an apostrophe before a cell that starts like a formula, which a spreadsheet would otherwise run."""
    is_number = re.fullmatch(r"[+-]?\d+(\.\d+)?", text)
    return f"'{text}" if text.lstrip(" \n").startswith(("=", "+", "-", "@", "\t", "\r")) and not is_number else text
