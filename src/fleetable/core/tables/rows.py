"""What the readers of all formats share: the limits, and how cells become a row."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from fleetable.core.errors import InputError, shorten, suggest
from fleetable.core.items import Row, fold, folded_columns

MAX_CELL = 16_000_000
MAX_DEPTH = 64
MAX_LINE = 8 * MAX_CELL
HEADER_WITHIN = 50

Rows = Iterator[tuple[int, Row]]
"""Each row with its line, or with its number where the format has no lines."""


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


def limited_lines(file: IO[str], path: Path) -> Iterator[str]:
    """Yield each line, and refuse one that is past the limit before all of it is in memory."""
    for number, text in enumerate(iter(lambda: file.readline(MAX_LINE + 1), ""), 1):
        if len(text) > MAX_LINE:
            limits = f"{MAX_LINE:,} characters, with {MAX_CELL:,} in a cell"
            raise InputError(f"this line is longer than the limit of {limits}. Shorten it.", path, number)
        yield text


def column_names(header: Sequence[str], path: Path, line: int) -> list[str]:
    """A header's names, up to its last one. A column between them may have none, but no name may appear twice."""
    names = [name.strip() for name in header]
    counts = Counter(fold(name) for name in names if name)
    if twice := [name for name, count in counts.items() if count > 1]:
        raise InputError(f"the column `{min(twice)}` appears twice. Rename one.", path, line)
    while names and not names[-1]:
        names.pop()
    return names


def named_cells(rows: Iterator[tuple[int, list[str]]], path: Path, given: Sequence[str], remedy: str) -> Rows:
    """Name each row's cells by the `given` header, or else by the first row. `remedy` is for a ragged row."""
    header_line, header = (0, given) if given else next(rows, (0, []))
    header = column_names(header, path, header_line)
    width = len(header)
    for line, cells in rows:
        if not any(cell.strip() for cell in cells):
            continue
        if len(cells) < width or any(cell.strip() for cell in cells[width:]):
            raise InputError(f"this row has {len(cells)} cells, and the header {width}. {remedy}", path, line)
        # Excel writes a line break inside a cell either way, depending on the system.
        named = zip(header, cells, strict=False)
        yield line, Row((name, cell.replace("\r\n", "\n")) for name, cell in named if name)


def absent_columns(columns: Collection[str], names: Collection[str]) -> list[str]:
    """The columns that are not among these names. `a.b` may be a field of the column `a`."""
    present = set(map(fold, names))
    return [column for column in columns if present.isdisjoint(folded_columns([column]))]


def missing_column(column: str, known: Collection[str], source: Path | str, line: int | None = None) -> InputError:
    if any("\0" in name for name in known):
        return InputError("the file is not UTF-8 text. Save it as UTF-8, or set `dataset.encoding`.", source)
    return InputError(f"there is no column `{column}`. {suggest_column(column, known)}", source, line)


def suggest_column(column: str, known: Collection[str]) -> str:
    """A template that was written with single braces is taken for a column's name."""
    for name in known:
        if f"{{{name}}}" in column.replace(" ", ""):
            return f"A template needs double braces, as in `{{{{ {name} }}}}`."
    return suggest(column, known)
