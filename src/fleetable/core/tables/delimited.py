"""Rows in CSV and TSV files."""

import csv
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import IO

from fleetable.core.errors import InputError
from fleetable.core.tables.rows import (
    HEADER_WITHIN,
    MAX_CELL,
    Rows,
    absent_columns,
    limited_lines,
    missing_column,
    named_cells,
)


def read_delimited(file: IO[str], path: Path, columns: Collection[str], separators: str, header: Sequence[str]) -> Rows:
    csv.field_size_limit(MAX_CELL)
    line = 1

    def numbered(separator: str, skipped: int) -> Iterator[tuple[int, list[str]]]:
        nonlocal line
        file.seek(0)
        reader = csv.reader(islice(limited_lines(file, path), skipped, None), delimiter=separator, strict=True)
        line = skipped + 1
        for cells in reader:
            yield line, cells
            line = skipped + reader.line_num + 1

    try:
        if header:
            separator, skipped = _separator_for(len(header), file, path, separators), 0
        else:
            separator, skipped = find_header(file, path, columns, separators)
        remedy = f"Put quotes around cells that hold {separator!r}, and keep empty cells."
        yield from named_cells(numbered(separator, skipped), path, header, remedy)
    except csv.Error as error:
        remedy = f'Close each quote, double a quote inside a cell (""), and keep cells under {MAX_CELL:,} characters.'
        raise InputError(f"broken CSV: {error}. {remedy}", path, line) from None


def find_header(file: IO[str], path: Path, columns: Collection[str], separators: str) -> tuple[str, int]:
    """Find the separator, and how many lines stand above the header."""
    lines = list(islice(limited_lines(file, path), HEADER_WITHIN))
    nearest: list[str] = []

    def fit(names: list[str]) -> tuple[int, int]:
        return len(columns) - len(absent_columns(columns, names)), len(names)

    for index in range(len(lines)):
        splits = {
            s: [name for name in next(csv.reader(lines[index:], delimiter=s)) if name.strip()] for s in separators
        }
        separator, names = max(splits.items(), key=lambda split: fit(split[1]))
        if names and fit(names)[0] == len(columns):
            return separator, index
        if fit(names)[0] > fit(nearest)[0] or len(nearest) < min(2, len(names)):
            nearest = names
    if not nearest:
        return separators[0], 0
    raise missing_column(min(absent_columns(columns, nearest)), nearest, path)


def _separator_for(width: int, file: IO[str], path: Path, separators: str) -> str:
    """The separator of a file with no header: the one that cuts most of its first rows into this many cells."""
    lines = list(islice(limited_lines(file, path), HEADER_WITHIN))
    return max(separators, key=lambda mark: sum(len(cells) == width for cells in csv.reader(lines, delimiter=mark)))
