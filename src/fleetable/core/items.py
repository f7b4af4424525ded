"""One row of a data set."""

import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from string import ascii_uppercase
from typing import Any, NamedTuple

import msgspec

LETTERS = ascii_uppercase
EVERY_COLUMN = ""
"""In a set of columns this stands for the whole row. No column has the empty name."""


@lru_cache(maxsize=1024)
def fold(column: str) -> str:
    """The form in which column names are compared: without letter case, outer spaces or Unicode variants."""
    return unicodedata.normalize("NFKC", column).strip().casefold()


def folded_columns(names: Iterable[str]) -> frozenset[str]:
    """The columns that these names can reach. `a.b` is a column of its own, or a field of the column `a`."""
    parts = [fold(name).split(".") for name in names]
    return frozenset(".".join(path[:length]) for path in parts for length in range(1, len(path) + 1))


def cell_text(value: Any) -> str:
    """A cell as text, which is the same whether it came from a CSV file or from JSON."""
    if isinstance(value, str):
        return value
    return "" if value is None else msgspec.json.encode(value).decode()


def cell_value(cell: Any) -> Any:
    """The list or object in a cell, which a spreadsheet holds as JSON text. Broken JSON gives None."""
    try:
        return msgspec.json.decode(cell) if isinstance(cell, str) else cell
    except (msgspec.DecodeError, RecursionError):
        return None


class Row(dict[str, Any]):
    """Cells as they were typed. A column is found whatever its letter case, and `a.b` is a field inside one.

    In a list, `a.0` is the first entry, and `a.b` lists that field of each entry.
    """

    __slots__ = ()

    def __missing__(self, column: str) -> Any:
        for name, value in dict.items(self):
            if fold(name) == fold(column):
                return value
        outer, _, inner = column.rpartition(".")
        value = cell_value(self.get(outer)) if outer else None
        if isinstance(value, dict) and (field := Row(value).get(inner, ...)) is not ...:
            return field
        if isinstance(value, list) and inner.isdecimal() and int(inner) < len(value):
            return value[int(inner)]
        if value and isinstance(value, list) and all(isinstance(entry, dict) and inner in entry for entry in value):
            return [entry[inner] for entry in value]
        raise KeyError(column)

    def copy(self) -> "Row":
        return Row(self)

    def get(self, column: str, default: Any = None) -> Any:
        try:
            return self[column]
        except KeyError:
            return default


class EarlierRow(NamedTuple):
    """A version of a row that the journal knows."""

    digest: str
    changed: frozenset[str]
    """The folded columns that differ today. If there are any, `EVERY_COLUMN` is among them."""
    may_be_stale: bool
    """Whether a column that it had has changed, and work ran on it with no record of what was read."""


class Example(NamedTuple):
    """A solved row that is shown before an item's question."""

    row: Row
    answer: str
    digest: str


class Item(msgspec.Struct):
    """A row, with what the study's `dataset` settings read from it."""

    id: str
    digest: str
    row: Row
    line: int
    target: Any = None
    cluster: str | None = None
    choices: tuple[str, ...] = ()
    correct_letter: str | None = None
    held_out: bool = False
    earlier: tuple[EarlierRow, ...] = ()
    """The row's recorded versions, the oldest first. It is empty if the row was never edited."""
    examples: tuple[Example, ...] = ()
    source: str = ""
    """The file in which `line` is."""

    @property
    def origin(self) -> str:
        """The digest that the row had first."""
        return self.earlier[0].digest if self.earlier else self.digest


def bare_letter(text: str) -> str | None:
    """The capital letter in a text such as ` (b).`, or None if the text holds anything more."""
    letter = text.strip(" \t\r\n()[]*_.:'\"`").upper()
    return letter if len(letter) == 1 and letter in LETTERS else None
