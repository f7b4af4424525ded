"""One row of a data set."""

import unicodedata
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any

import msgspec

LETTERS = ascii_uppercase


def fold(column: str) -> str:
    """The form in which column names are compared: without letter case, outer spaces or Unicode variants."""
    return unicodedata.normalize("NFKC", column).strip().casefold()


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
    """Cells as they were typed. A column is found whatever its letter case."""

    __slots__ = ()

    def __missing__(self, column: str) -> Any:
        for name, value in self.items():
            if fold(name) == fold(column):
                return value
        raise KeyError(column)

    def get(self, column: str, default: Any = None) -> Any:
        try:
            return self[column]
        except KeyError:
            return default


@dataclass(slots=True)
class Item:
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


def bare_letter(text: str) -> str | None:
    """The capital letter in a text such as ` (b).`, or None if the text holds anything more."""
    letter = text.strip(" \t\r\n()[]*_.:'\"`").upper()
    return letter if len(letter) == 1 and letter in LETTERS else None
