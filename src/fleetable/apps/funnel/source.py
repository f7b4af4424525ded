"""Candidates come from a table or a function. One that can't be read is set aside, and the rest go on."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from fleetable.apps.funnel.recorder import CallRecorder
from fleetable.apps.funnel.settings import STAGE_FUNCTIONS, CandidateSource
from fleetable.apps.funnel.stages.scripts import as_json, keywords
from fleetable.core import tables
from fleetable.core.errors import FleetableError, InputError, describe, shorten
from fleetable.core.items import Row
from fleetable.core.tables.rows import column_names

Found = Iterator[tuple[str, Row | str]]
"""Each entry says where a candidate comes from, and holds its fields or what is wrong with it."""


def read_candidates(path: Path, source: CandidateSource) -> Found:
    """Read a table row by row, since `tables.read_table` refuses a whole file for one bad row."""
    format = tables.FORMATS.get(path.suffix.lower())
    if format == "jsonl":
        return _json_lines(path, source.encoding)
    if format in ("csv", "tsv"):
        return _delimited(path, source)
    if format == "json":
        with _lines(path, source.encoding) as file, suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            rows = msgspec.json.decode(file.read(), type=list)
            return ((f"{path.name}:{number}", _checked(row)) for number, row in enumerate(rows, 1))
    return ((f"{path.name}:{line}", row) for line, row in tables.read_table(path, [], encoding=source.encoding))


def _checked(value: Any) -> Row | str:
    try:
        return tables.as_row(value, "", 0)
    except InputError as error:
        return error.problem


def generate_candidates(source: CandidateSource, recorder: CallRecorder) -> Found:
    function = STAGE_FUNCTIONS.load(source.code, recorder.folder)
    try:
        for number, value in enumerate(function(**keywords(source, recorder.folder, recorder.item)), 1):
            try:
                row = describe(value) if isinstance(value, Exception) else _checked(msgspec.json.decode(as_json(value)))
            except (TypeError, ValueError, RecursionError) as error:
                row = f"it doesn't fit JSON: {describe(error)}"
            yield f"{source.code}:{number}", row
    except FleetableError:
        raise
    except Exception as error:
        remedy = "To set one candidate aside and go on, yield the exception."
        raise InputError(f"{source.code} failed. {describe(error)}\n{remedy}") from None


def _lines(path: Path, encoding: str | None) -> Any:
    """Bytes that are no text stay in their line as surrogates, so that only that line is lost."""
    try:
        return path.open(encoding=encoding or "utf-8-sig", errors="surrogateescape", newline="")
    except LookupError:
        raise InputError(f"unknown encoding `{encoding}`. Excel writes cp1252 or utf-16.", path) from None
    except OSError as error:
        raise InputError(f"the file can't be read ({error.strerror}).", path) from None


_NOT_TEXT = "it is not UTF-8 text. Save the file as UTF-8, or set `candidates.encoding`"


def _json_lines(path: Path, encoding: str | None) -> Found:
    with _lines(path, encoding) as file:
        for line, text in enumerate(file, 1):
            if text.strip():
                try:
                    row = _checked(msgspec.json.decode(text.encode()))
                except UnicodeError:
                    row = _NOT_TEXT
                except (msgspec.DecodeError, RecursionError) as error:
                    row = f"{error}: {shorten(text.strip(), 80)}"
                yield f"{path.name}:{line}", row


def _delimited(path: Path, source: CandidateSource) -> Found:
    csv.field_size_limit(tables.MAX_CELL)
    with _lines(path, source.encoding) as file:
        separator, skipped = _header(file, path, source)
        file.seek(0)
        reader = csv.reader(islice(file, skipped, None), delimiter=separator, strict=True)
        first_row = next(reader, [])
        if not "".join(name.strip() for name in first_row).replace("\n", "").isprintable():
            raise InputError(f"{_NOT_TEXT}.", path, skipped + 1)
        header = column_names(first_row, path, skipped + 1)
        while True:
            line = skipped + reader.line_num + 1
            try:
                if (cells := next(reader, None)) is None:
                    return
            except csv.Error as error:
                if skipped + reader.line_num > line:  # an open quote swallowed the rows after it
                    raise InputError(f"broken CSV: {error}. Close the quote that opens here.", path, line) from None
                yield f"{path.name}:{line}", f"broken CSV: {error}"
                continue
            if any(cell.strip() for cell in cells):
                yield f"{path.name}:{line}", _cells(cells, header)


def _header(file: Any, path: Path, source: CandidateSource) -> tuple[str, int]:
    separators = "\t,;|" if path.suffix.lower() == ".tsv" else ",;\t|"
    try:
        return tables.find_header(file, path, [source.id, *source.dedupe], separators)
    except InputError:
        if source.names_id:
            raise
    file.seek(0)
    separator, skipped = tables.find_header(file, path, source.dedupe, separators)
    file.seek(0)
    lines = [line for line in islice(file, skipped, tables.HEADER_WITHIN) if line.strip()]
    for other in separators if len(lines) > 2 and not source.dedupe else ():
        widths = [sum(map(bool, cells)) for cells in csv.reader(lines, delimiter=other)]
        if len(lines[0].strip(f"{other} \r\n").split(separator)) == widths[0] == 1 < min(widths[-2:]):
            remedy = "If it is a title, remove it. Either way, setting `candidates.id` to a column finds the header."
            raise InputError(f"this line has one cell, and later ones have more. {remedy}", path, skipped + 1)
    return separator, skipped


def _cells(cells: list[str], header: list[str]) -> Row | str:
    width = len(header)
    if len(cells) < width or any(cell.strip() for cell in cells[width:]):
        return f"this row has {len(cells)} cells, and the header {width}"
    try:
        "".join(cells).encode()
    except UnicodeError:
        return _NOT_TEXT
    return Row((name, cell.replace("\r\n", "\n")) for name, cell in zip(header, cells, strict=False) if name)
