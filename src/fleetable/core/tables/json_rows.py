"""Rows in JSON: a list, a list under a key, or an object on each line."""

import io
from collections.abc import Collection
from pathlib import Path
from typing import IO, Any

import msgspec

from fleetable.core.errors import InputError, suggest
from fleetable.core.items import Row, cell_value
from fleetable.core.tables.rows import MAX_DEPTH, Rows, absent_columns, as_row, limited_lines

_REMEDIES = {
    (b"NaN", b"Infinity"): "JSON has no NaN or Infinity. Write null.",
    (b"True", b"False", b"None", b"'"): "This is Python's notation. Write the file with `json.dumps`.",
    (b"#", b"//", b"/*"): "JSON has no comments. Remove this one.",
    (b"```",): "Remove the Markdown fence.",
}
"""What to do about broken JSON, by the text at which it breaks."""


def read_json(file: IO[str], path: Path, columns: Collection[str], key: str | None) -> Rows:
    text = file.read()
    first, _, rest = text.strip().partition("\n")
    if rest and isinstance(cell_value(first), dict):  # BFCL and others name JSON lines `.json`
        return read_json_lines(io.StringIO(text), path, key)
    remedy = "A .json table is a list of objects, or has one under a key."
    rows = _decode(text if text.strip() else "[]", path, None, remedy)
    if key:
        rows = _under(rows, key.split("."), path, None)
    elif isinstance(rows, dict):
        rows = _only_list(rows, columns, path)
    if not isinstance(rows, list):
        raise InputError(f"this is not a list. {remedy}", path)
    return ((number, as_row(row, path, number)) for number, row in enumerate(rows, 1))


def read_json_lines(file: IO[str], path: Path, key: str | None) -> Rows:
    for line, text in enumerate(limited_lines(file, path), 1):
        if not text.strip():
            continue
        remedy = "Each line should be one whole JSON object. If the file is one list, set `format: json`."
        row = as_row(_decode(text, path, line, remedy), path, line)
        if key:
            yield from ((line, Row(inner)) for inner in _under([row], key.split("."), path, line))
        else:
            yield line, row


def _decode(text: str, path: Path, line: int | None, remedy: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except RecursionError:
        raise InputError(f"values are nested deeper than the limit of {MAX_DEPTH}.", path, line) from None
    except msgspec.DecodeError as error:
        byte = str(error).rpartition("(byte ")[2].rstrip(")")
        if byte.isdigit():
            before, after = text.encode()[: int(byte)], text.encode()[int(byte) :]
            line = line or before.count(b"\n") + 1
            remedy = next((own for starts, own in _REMEDIES.items() if after.startswith(starts)), remedy)
        raise InputError(f"{error}. {remedy}", path, line) from None


def _only_list(whole: dict[str, Any], columns: Collection[str], path: Path) -> list[Any]:
    """The rows of a file that is one object: the object itself if it has the columns, or else its list of objects."""
    if columns and not absent_columns(columns, whole):
        return [whole]
    lists = {key: rows for key, rows in whole.items() if rows and isinstance(rows, list) and isinstance(rows[0], dict)}
    fitting = [key for key, rows in lists.items() if not absent_columns(columns, rows[0])] or list(lists)
    if len(fitting) == 1:
        return lists[fitting[0]]
    if fitting:
        raise InputError(f"several keys hold rows. Set `dataset.rows` to one of: {', '.join(fitting)}.", path)
    remedy = "If the rows are deeper, set `dataset.rows`, as in `rows: data.test`."
    raise InputError(f"this is not a list of objects, and none of its keys holds one. {remedy}", path)


def _under(value: Any, keys: list[str], path: Path, line: int | None) -> list[Any]:
    """The rows at a path of keys. Where it leads through a list, each row also gets its parent's other fields."""
    if not keys:
        return value if isinstance(value, list) else [value]
    if isinstance(value, list):
        rows = []
        for parent in value:
            own = _under(as_row(parent, path, line or 0), keys, path, line)
            inherited = {name: field for name, field in parent.items() if name != keys[0]}
            rows += [inherited | as_row(row, path, line or 0) for row in own]
        return rows
    if not isinstance(value, dict) or keys[0] not in value:
        known = list(value) if isinstance(value, dict) else []
        raise InputError(
            f"there is no key `{keys[0]}`, which `dataset.rows` names. {suggest(keys[0], known)}", path, line
        )
    return _under(value[keys[0]], keys[1:], path, line)
