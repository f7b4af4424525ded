"""Items from Python, as the lines of a JSONL file: rows, a data frame, an Arrow table or a Hugging Face data set."""

import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from fleetable.api import arguments
from fleetable.core.errors import InputError
from fleetable.core.images import Image, is_pillow_image
from fleetable.study.spec.data.sources import with_images_as_bytes

_EXPECTED = "a list of dictionaries, a data frame, a Hugging Face data set or a table's path"


def as_lines(items: Any) -> bytes:
    lines = []
    for number, row in enumerate(_rows(items), 1):
        if not isinstance(row, Mapping):
            raise arguments.wrong(f"items[{number - 1}]", row, 'a dictionary, as in {"question": "…"}')
        try:
            lines.append(_encode({str(column): cell for column, cell in row.items()}) + b"\n")
        except (TypeError, ValueError, RecursionError) as error:
            column = next(column for column, cell in row.items() if not _fits(cell))
            remedy = "Turn it into text, numbers or lists, or drop the column."
            raise InputError(
                f"`items`, row {number}: the column `{column}` can't be stored ({error}). {remedy}"
            ) from None
    return b"".join(lines)


def _rows(items: Any) -> Iterable[Any]:
    if _is_a(items, "pandas", "DataFrame"):
        return _pandas_rows(items)
    if _is_a(items, "datasets", "DatasetDict") or _is_a(items, "datasets", "IterableDatasetDict"):
        raise InputError(f"`items` has several splits. Choose one of them: {', '.join(map(str, items))}.")
    if _is_a(items, "datasets", "Dataset"):
        return with_images_as_bytes(items.with_format(None))
    for method in ("to_dicts", "to_pylist"):  # Polars and Arrow
        if hasattr(items, method):
            return getattr(items, method)()
    if isinstance(items, Mapping | bytes) or not isinstance(items, Iterable):
        raise arguments.wrong("items", items, _EXPECTED)
    return items


def _is_a(value: Any, module: str, kind: str) -> bool:
    """A library that is not imported has made no value, so there is no need to import it."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], kind))


def _pandas_rows(frame: Any) -> list[dict[Any, Any]]:
    """A named index is a column too. Each of pandas' missing values becomes null."""
    if named := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(named)
    if not frame.columns.is_unique:
        raise InputError(f"`items` has two columns named `{frame.columns[frame.columns.duplicated()][0]}`. Rename one.")
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def _plain(value: Any) -> Any:
    if isinstance(value, Image) or is_pillow_image(value):
        return Image.of(value).data_url()
    if isinstance(value, os.PathLike):
        return os.path.abspath(value)
    for method in ("isoformat", "tolist"):  # pandas' times, and NumPy's numbers and arrays
        if hasattr(value, method):
            return getattr(value, method)()
    raise TypeError(f"it holds a {type(value).__name__}")


_encode = msgspec.json.Encoder(enc_hook=_plain, decimal_format="number").encode


def _fits(cell: Any) -> bool:
    try:
        _encode(cell)
    except (TypeError, ValueError, RecursionError):
        return False
    return True
