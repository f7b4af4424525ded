"""Jinja expressions over a row, such as `level >= 3 and topic != "algebra"`."""

import math
import operator
import re
from collections.abc import Callable
from functools import cache
from typing import Any

from fleetable.core.errors import InputError, describe, shorten, suggest
from fleetable.core.items import Row, cell_value, fold
from fleetable.core.templates import columns, environment

_FORMATTED_NUMBER = re.compile(r"[-+]?\d[\d.,\s]*%?")


def _comparison(compare: Callable[[Any, Any], bool]) -> Callable[["_Text", object], bool]:
    def method(self: "_Text", other: object) -> bool:
        if not isinstance(other, int | float):
            return compare(str(self), other)
        number = self.as_number()
        # A word is simply not equal to a number. But it has no place in their order, and `1,200` could be either.
        is_equality = compare in (operator.eq, operator.ne) and not _FORMATTED_NUMBER.fullmatch(self.strip())
        if math.isnan(number) and self.strip() and not is_equality:
            raise ValueError(f"the cell {shorten(str(self), 40)!r} is no plain number. Write it as in 1200.5")
        return compare(number, other)

    return method


class _Text(str):
    """A cell's text, which meets a number as a number. So an expression reads a CSV file as it reads JSON."""

    __eq__ = _comparison(operator.eq)
    __ne__ = _comparison(operator.ne)
    __lt__ = _comparison(operator.lt)
    __le__ = _comparison(operator.le)
    __gt__ = _comparison(operator.gt)
    __ge__ = _comparison(operator.ge)
    __hash__ = str.__hash__

    def __bool__(self) -> bool:
        return len(self.strip()) > 0 and self.as_number() != 0

    def as_number(self) -> float:
        if not self.strip():
            return math.nan
        try:
            return float({"true": 1, "false": 0}.get(fold(str(self)), str(self)))
        except ValueError:
            return math.nan


def _bare(text: str) -> str:
    """An expression may also be written as a template is."""
    return text.strip().removeprefix("{{").removesuffix("}}")


@cache
def _compile(text: str) -> Callable[..., Any]:
    from jinja2 import TemplateSyntaxError

    try:
        return environment().compile_expression(_bare(text), undefined_to_none=False)
    except TemplateSyntaxError as error:
        raise ValueError(f"broken expression: {error.message}") from None


def expression_columns(text: str) -> frozenset[str]:
    """The columns that an expression names. Raises `ValueError` if it is broken."""
    _compile(text)
    return columns(f"{{{{ {_bare(text)} }}}}")


def evaluate(text: str, row: Row) -> Any:
    """The value of an expression. `item["Best answer"]` reaches a column whose name is no identifier."""
    from jinja2 import Undefined

    cells = Row((column, _as_operand(cell)) for column, cell in row.items())
    names = expression_columns(text)
    values = {name: cells[name] for name in names if cells.get(name, ...) is not ...}
    try:
        value = _compile(text)({"item": cells, **values})
        return str(value) if isinstance(value, Undefined) else value  # that raises, and says what is undefined
    except Exception as error:
        absent = sorted(names - values.keys())
        cause = f"there is no column `{absent[0]}`. {suggest(absent[0], row)}" if absent else describe(error)
        raise InputError(f"the expression {shorten(text, 60)!r} has no value: {cause}") from None


def _as_operand(cell: Any) -> Any:
    if cell is None:
        return _Text()
    if not isinstance(cell, str):
        return cell
    if cell.startswith(("[", "{")) and (value := cell_value(cell)) is not None:
        return value
    return _Text(cell)
