"""YAML 1.2 files as plain data that remembers its line numbers."""

import datetime
import io
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.composer import Composer
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.scalarbool import ScalarBoolean
from ruamel.yaml.scalarstring import DoubleQuotedScalarString, LiteralScalarString

from fleetable.core.errors import InputError
from fleetable.core.files import read_text, write_whole

MAX_BYTES = 1_000_000
MAX_VALUES = 20_000
MAX_DEPTH = 40
MAX_INTEGER = 2**63 - 1
_PAST_THE_LIMITS = f"the file is past the limits of {MAX_VALUES:,} values, nested {MAX_DEPTH} deep."

Location = tuple[str | int, ...]


@dataclass
class YamlFile:
    path: Path
    data: dict[str, Any] = field(default_factory=dict)
    lines: dict[Location, int] = field(default_factory=dict)

    def error(self, location: Location, problem: str) -> InputError:
        """An error at this key's line, or at that of its nearest parent in the file."""
        parents = (location[:n] for n in range(len(location), 0, -1))
        return InputError(problem, self.path, next((self.lines[p] for p in parents if p in self.lines), None))


class _TooManyValues(Exception):
    """Its argument is the line at which the limit was passed."""


class _CountingComposer(Composer):
    """Stops at the limit on values, since parsing the rest of a large file would take half a minute."""

    _values = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        if index is not None:  # a key has none
            self._values += 1
        if self._values > MAX_VALUES:
            raise _TooManyValues(self.parser.peek_event().start_mark.line + 1)
        return super().compose_node(parent, index)


def read_yaml(path: Path) -> YamlFile:
    file = YamlFile(path)
    yaml = YAML()
    yaml.Composer = _CountingComposer
    try:
        document = yaml.load(read_text(path, MAX_BYTES))
    except _TooManyValues as past:
        raise InputError(_PAST_THE_LIMITS, path, past.args[0]) from None
    except RecursionError:
        raise InputError(f"values are nested deeper than the limit of {MAX_DEPTH}.", path) from None
    except (YAMLError, ValueError, TypeError) as error:
        mark = getattr(error, "problem_mark", None)
        cause = getattr(error, "problem", None) or str(error).partition("\n")[0]
        remedy = "Check the indentation (spaces, not tabs), and quote text that holds `: ` or starts with `{{`."
        if isinstance(error, DuplicateKeyError):
            cause = cause.partition(" with value ")[0]
            remedy = "Write it once, with all that belongs under it."
        raise InputError(f"broken YAML: {cause}. {remedy}", path, mark.line + 1 if mark else None) from None
    if document is not None and not isinstance(document, dict):
        raise InputError("the file should hold lines of the form `key: value`.", path, 1)
    file.data = _plain(document or CommentedMap(), (), file)
    return file


def _plain(node: Any, location: Location, file: YamlFile) -> Any:
    if len(location) > MAX_DEPTH or len(file.lines) > MAX_VALUES:
        raise file.error(location, _PAST_THE_LIMITS)
    if isinstance(node, CommentedMap | CommentedSeq):
        return _collection(node, location, file)
    if node is None:
        return None
    if isinstance(node, bool | ScalarBoolean):
        return bool(node)
    if isinstance(node, datetime.date):
        return node.isoformat()
    if isinstance(node, str):
        return _whole_characters(node, location, file)
    if isinstance(node, int) and abs(node) > MAX_INTEGER:
        raise file.error(location, f"a whole number is past the limit of {MAX_INTEGER:,}. If it is text, quote it.")
    for kind in (int, float):
        if isinstance(node, kind):
            return kind(node)
    raise file.error(location, "YAML tags are not supported. Quote text that starts with `!`.")


def _whole_characters(text: str, location: Location, file: YamlFile) -> str:
    """JSON writes an emoji as two escapes, which the YAML reader leaves as two halves of a character."""
    try:
        return text.encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeError:
        raise file.error(location, "a `\\u` escape is half of a character. Write the character itself.") from None


def _collection(node: Any, location: Location, file: YamlFile) -> Any:
    is_map = isinstance(node, dict)
    values = {}
    for key, value in node.items() if is_map else enumerate(node):
        if not isinstance(key, str | int):
            raise file.error(location, 'a template needs quotes around it, as in "{{ question }}".')
        name = _whole_characters(str(key), location, file) if is_map else key
        line = (node.lc.data or {}).get(key, [node.lc.line])[0]  # a merged key has no line of its own
        file.lines[(*location, name)] = line + 1
        values[name] = _plain(value, (*location, name), file)
    return values if is_map else list(values.values())


def write_yaml(path: Path, data: dict[str, Any]) -> None:
    write_whole(path, as_yaml(data))


def as_yaml(data: dict[str, Any]) -> bytes:
    yaml = YAML()
    yaml.width = sys.maxsize  # a folded line can gain or lose a space
    yaml.dump(_styled(data), buffer := io.BytesIO())
    return buffer.getvalue()


def _styled(value: Any) -> Any:
    """Text of several lines is a block, for people to read and edit, if a block can hold it."""
    if isinstance(value, dict):
        return {key: _styled(part) for key, part in value.items()}
    if isinstance(value, list):
        return list(map(_styled, value))
    if not isinstance(value, str) or value.isprintable():
        return value
    fits = "\n" in value and not value[0].isspace() and re.sub("[\n\t]", "", value).isprintable()
    return LiteralScalarString(value) if fits else DoubleQuotedScalarString(value)
