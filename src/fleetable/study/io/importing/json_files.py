"""The JSON that other tools write. Python's own writer puts NaN in it, which the reader of data sets refuses."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fleetable.core.errors import InputError, describe
from fleetable.core.tables import format_of
from fleetable.core.tables.compression import open_unpacked
from fleetable.core.tables.rows import limited_lines

MAX_DOCUMENT = 1_000_000_000


def read_values(path: Path, encoding: str | None = None) -> Iterator[tuple[int | None, Any]]:
    """Give the one value of a `.json` file, or each value of a `.jsonl` file with its line."""
    line = None
    try:
        with io.TextIOWrapper(open_unpacked(path), encoding or "utf-8-sig") as file:
            if format_of(path) == "jsonl":
                for line, text in enumerate(limited_lines(file, path), 1):
                    if text.strip():
                        yield line, json.loads(text)
            elif len(text := file.read(MAX_DOCUMENT + 1)) > MAX_DOCUMENT:
                raise InputError(f"the file is larger than the limit of {MAX_DOCUMENT:,} characters.", path)
            else:
                yield None, json.loads(text)
    except json.JSONDecodeError as error:
        problem = f"broken JSON: {error.msg}. If the file was cut short or edited, write it again."
        raise InputError(problem, path, line or error.lineno) from None
    except UnicodeError:
        raise InputError("the file is not UTF-8 text. Save it as UTF-8, or give --encoding.", path) from None
    except (OSError, LookupError, ValueError, RecursionError) as error:
        raise InputError(f"the file can't be read ({describe(error)}).", path) from None


def first_object(path: Path, encoding: str | None) -> dict[str, Any]:
    """The object that a JSON file starts with, which tells who wrote it. For any other file, it is empty."""
    if format_of(path) not in ("json", "jsonl"):
        return {}
    try:
        _, value = next(read_values(path, encoding), (None, None))
    except InputError:  # the reader of tables takes more forms of JSON, and explains what it can't read
        return {}
    return value if isinstance(value, dict) else {}


@contextmanager
def written_by(tool: str, path: Path, line: int | None) -> Iterator[None]:
    """Turn a surprise in the shape of a tool's record into a message."""
    try:
        yield
    except KeyError as error:
        raise InputError(
            f"a result of {tool} should have {error}. Import the file as {tool} wrote it.", path, line
        ) from None
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise InputError(f"this can't be read as a result of {tool} ({describe(error)}).", path, line) from None
