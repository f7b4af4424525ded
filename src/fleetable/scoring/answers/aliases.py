"""Reads a target that lists several right answers, in the forms in which data sets publish them."""

import ast
import re
from contextlib import suppress
from typing import Any

from fleetable.core.items import cell_text, cell_value

_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_PYTHON_LIST = re.compile(rf"\[\s*(?:(?:{_QUOTED.pattern})[,\s]*)+\]")
_ALIAS_KEYS = ("text", "value", "aliases")
"""SQuAD lists its answers under the first of these keys, and TriviaQA under the other two."""


def aliases(target: Any) -> list[str]:
    """Give each text that counts as right. A list reads alike in JSON, in a CSV cell and as pandas saves it."""
    if isinstance(target, str):
        return _in_cell(target.strip())
    if isinstance(target, list):
        return [alias for entry in target for alias in (aliases(entry) if isinstance(entry, dict) else _one(entry))]
    if isinstance(target, dict) and any(key in target for key in _ALIAS_KEYS):
        return [alias for key in _ALIAS_KEYS for alias in aliases(target.get(key))]
    return _one(target)


def _one(value: Any) -> list[str]:
    text = cell_text(value).strip()
    return [text] if text else []


def _in_cell(text: str) -> list[str]:
    if not text.startswith(("[", "{")):
        return [text] if text else []
    if (value := cell_value(text)) is not None:
        is_plain_object = isinstance(value, dict) and not any(key in value for key in _ALIAS_KEYS)
        return [text] if is_plain_object or value == [] else aliases(value)
    if _PYTHON_LIST.fullmatch(text):
        with suppress(SyntaxError, ValueError):
            return aliases([ast.literal_eval(quoted) for quoted in _QUOTED.findall(text)])
    return [text]
