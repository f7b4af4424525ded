"""A row that reports which of its columns are read."""

from collections.abc import Callable
from typing import Any

from fleetable.core.items import EVERY_COLUMN, Row


def _reads_every_column(name: str) -> Any:
    def method(self: "WatchedRow", *arguments: Any) -> Any:
        self.on_read(EVERY_COLUMN)
        return getattr(dict, name)(self, *arguments)

    return method


def _reads_one_column(name: str) -> Any:
    def method(self: "WatchedRow", column: str, *arguments: Any) -> Any:
        self.on_read(str(column))
        return getattr(dict, name)(self, column, *arguments)

    return method


class WatchedRow(Row):
    """Asking for a column reads it, even if it is absent. Whatever depends on the whole row reads every column."""

    __slots__ = ("on_read",)

    def __init__(self, row: Row, on_read: Callable[[str], None]) -> None:
        super().__init__(dict.items(row))
        self.on_read = on_read

    __getitem__ = _reads_one_column("__getitem__")
    __contains__ = _reads_one_column("__contains__")
    pop = _reads_one_column("pop")
    setdefault = _reads_one_column("setdefault")

    __iter__ = _reads_every_column("__iter__")
    __reversed__ = _reads_every_column("__reversed__")
    __len__ = _reads_every_column("__len__")
    __repr__ = _reads_every_column("__repr__")
    __eq__ = _reads_every_column("__eq__")
    __ne__ = _reads_every_column("__ne__")
    __or__ = _reads_every_column("__or__")
    __ror__ = _reads_every_column("__ror__")
    keys = _reads_every_column("keys")
    values = _reads_every_column("values")
    items = _reads_every_column("items")
    popitem = _reads_every_column("popitem")

    def __bool__(self) -> bool:
        """`item or {}` learns nothing of the columns, since a row is never empty."""
        return True

    def copy(self) -> "WatchedRow":
        return WatchedRow(self, self.on_read)

    def __reduce__(self) -> tuple[type[Row], tuple[dict[str, Any]]]:
        """What happens to a pickled row can't be watched."""
        return Row, (dict(self.items()),)
