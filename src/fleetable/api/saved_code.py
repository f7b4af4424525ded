"""Writes a live function or class as a Python file that holds it and all that it uses, and nothing else.

The file is all that a run reads. So the commands work on a study from a notebook, and an edit to one function changes
no other function's file. The same code gives the same bytes in every process, which a pickle would not.
"""

import ast
import builtins
import inspect
import logging
import math
import pathlib
import re
import symtable
from collections.abc import Iterator
from enum import Enum
from itertools import starmap
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from fleetable.api import libraries
from fleetable.api.definitions import CannotSave, Definition, definition_of, last_binding
from fleetable.core.user_code import UserCode

MAX_VALUE = 1_000_000
"""The most characters that the value of one global may take."""

_NAMES_A_SECRET = re.compile(r"api_?key|secret$|password|(access|auth|hf)_token", re.IGNORECASE)
_SHORTEST_SECRET = 16
_PLAIN_DATA = "Make it inside the function, or turn it into plain lists and dictionaries."


class SavedCode(NamedTuple):
    name: str
    source: str
    modules: dict[str, bytes]
    """The user's own modules that it imports, by their paths beside it."""


def save_code(value: Any, name_of_a_lambda: str) -> SavedCode:
    writer = _Writer()
    name = writer.add(value, name_of_a_lambda)
    return SavedCode(name, writer.text(), writer.modules)


class _Unwritable(Exception):
    """A value has no source. Its argument is the value."""


class _Writer:
    def __init__(self) -> None:
        self.modules: dict[str, bytes] = {}
        self._bound: dict[str, Any] = {}
        self._imports: set[str] = set()
        self._statements: list[str] = []
        self._postpones_annotations = False

    def text(self) -> str:
        future = ["from __future__ import annotations"] if self._postpones_annotations else []
        return "\n\n\n".join(filter(None, ["\n".join([*future, *sorted(self._imports)]), *self._statements])) + "\n"

    def add(self, value: Any, name_of_a_lambda: str) -> str:
        """Write a function or a class, and give its name in the file."""
        try:
            expression = self._expression(value)
        except _Unwritable:
            remedy = 'Pass a function or a class, with any options beside it, as in {"kind": my_function, "n": 3}.'
            raise CannotSave(f"a {type(value).__name__} can't be saved. {remedy}") from None
        if expression.isidentifier():
            return expression
        while name_of_a_lambda in self._bound:
            name_of_a_lambda += "_"
        self._statements.append(f"{name_of_a_lambda} = {expression}")
        return name_of_a_lambda

    def _is_new(self, name: str, value: Any) -> bool:
        if name not in self._bound:
            self._bound[name] = value
            return True
        if self._bound[name] is not value:
            raise CannotSave(f"it uses two different things that are both named `{name}`. Rename one.")
        return False

    def _bind(self, name: str, value: Any, user: Definition) -> None:
        """Make a name mean in the file what it means to the definition that uses it."""
        if isinstance(value, ModuleType):
            self._import_module(name, value, user.source)
        elif _is_code(value) and value.__name__ == name:
            self._reference(value)
        elif self._is_new(name, value):
            self._assign(name, value, user)

    def _assign(self, name: str, value: Any, user: Definition) -> None:
        who = f"`{user.name or 'lambda'}` uses `{name}`"
        if _is_secret(name, value) or (isinstance(value, dict) and any(starmap(_is_secret, value.items()))):
            raise CannotSave(
                f"{who}, which would be saved in the study. Read it from `os.environ` inside the function."
            )
        made_by = last_binding(name, user.module) if user.module.get(name) is value else None
        if isinstance(made_by, Definition):
            self._define(made_by)
            return
        try:
            expression = self._expression(value)
        except RecursionError:
            raise CannotSave(f"{who}, which holds itself. {_PLAIN_DATA}") from None
        except _Unwritable as error:
            if made_by is None:
                kind = type(error.args[0]).__name__
                raise CannotSave(f"{who}, and a {kind} can't be saved as source. {_PLAIN_DATA}") from None
            self._repeat_import(made_by)
            return
        if len(expression) > MAX_VALUE:
            raise CannotSave(f"{who}, which is past {MAX_VALUE:,} characters. Put it in the items, or in a file.")
        self._statements.append(f"{name} = {expression}")

    def _repeat_import(self, statement: ast.ImportFrom) -> None:
        module = statement.module or ""
        self._imports.add(ast.unparse(statement) + self._reach(module))

    def _reach(self, module: str) -> str:
        """Make a module importable from the file, and give the comment that ends its import."""
        if libraries.is_installed(module):
            return libraries.edit_mark(module)
        self._copy_module(module)
        return ""

    def _reference(self, value: Any) -> str:
        """Import or define a function or a class, and give an expression for it."""
        if home := libraries.import_of(value):
            module, name = home
            if self._is_new(name, value):
                self._imports.add(f"from {module} import {name}{libraries.edit_mark(value.__module__)}")
            return name
        if not _is_code(value):
            raise _Unwritable(value)
        definition = definition_of(value)
        if not definition.name:
            self._bind_all(_global_names(definition.source), definition)
            return definition.source
        if self._is_new(definition.name, value):
            self._define(definition)
        return definition.name

    def _define(self, definition: Definition) -> None:
        """What the statement itself needs comes before it. What only a call needs comes after, and may lead back here."""
        self._postpones_annotations |= definition.postpones_annotations
        source = definition.source
        self._bind_all(_global_names(source, in_functions=False), definition)
        self._statements.append(source)
        self._bind_all(_global_names(source), definition)

    def _bind_all(self, names: list[str], user: Definition) -> None:
        for name in names:
            if name.startswith("__") or (name == user.name and name not in user.scope):
                continue
            if name in user.scope and not _stands_for_a_builtin(name, user.scope[name]):
                self._bind(name, user.scope[name], user)
            elif not hasattr(builtins, name) and not user.postpones_annotations:
                raise CannotSave(f"`{user.name or 'lambda'}` uses `{name}`, which is not defined. Define it first.")

    def _import_module(self, name: str, module: ModuleType, source: str) -> None:
        full_name = module.__name__
        mark = self._reach(full_name)
        if self._is_new(name, module):
            self._imports.add(
                f"import {full_name}{mark}" if name == full_name else f"import {full_name} as {name}{mark}"
            )
        for inner in _submodules(name, module, source):
            statement = f"import {inner}" if name == full_name else f"__import__({inner!r})"
            self._imports.add(statement + (libraries.edit_mark(inner) if mark else ""))

    def _copy_module(self, name: str) -> None:
        """A module that only this process can find goes with the code, as do those beside it that it imports."""
        file = libraries.file_of(libraries.top_level(name))
        if file is None or name == "__main__":
            raise CannotSave(f"the module `{name}` can't be saved. Import the names that you need from it.")
        is_package = file.name == "__init__.py"
        root = file.parent.parent if is_package else file.parent
        files = sorted(file.parent.rglob("*.py")) if is_package else UserCode(root).reached(file)
        self.modules |= {path.relative_to(root).as_posix(): path.read_bytes() for path in files}

    def _expression(self, value: Any) -> str:
        if value is None or type(value) in (bool, int, str, bytes, range):
            return repr(value)
        if type(value) is float:
            return repr(value) if math.isfinite(value) else f"float('{value}')"
        if type(value) in (list, tuple, set, frozenset, dict):
            return self._collection(value)
        if isinstance(value, np.generic) and value.dtype.kind in "biufU":
            return self._expression(value.item())
        if isinstance(value, Enum) and value.name.isidentifier():
            return f"{self._reference(type(value))}.{value.name}"
        if call := _as_call(value):
            module, expression = call
            self._import_module(module.__name__, module, "")
            return f"{module.__name__}.{expression}"
        return self._reference(value)

    def _collection(self, value: Any) -> str:
        if isinstance(value, dict):
            return (
                "{" + ", ".join(f"{self._expression(key)}: {self._expression(one)}" for key, one in value.items()) + "}"
            )
        parts = list(map(self._expression, value))
        if isinstance(value, list):
            return f"[{', '.join(parts)}]"
        if isinstance(value, tuple):
            return f"({parts[0]},)" if len(parts) == 1 else f"({', '.join(parts)})"
        return f"{type(value).__name__}([{', '.join(sorted(parts))}])"  # A set's own order differs between processes.


def _is_secret(name: Any, value: Any) -> bool:
    return isinstance(value, str) and len(value) >= _SHORTEST_SECRET and bool(_NAMES_A_SECRET.search(str(name)))


def _is_code(value: Any) -> bool:
    """Whether it is a class, a function, or what a decorator such as `functools.cache` made of a function."""
    if inspect.ismethod(value) or not callable(value):
        return False
    return isinstance(value, type) or inspect.isfunction(inspect.unwrap(value))


def _stands_for_a_builtin(name: str, value: Any) -> bool:
    """IPython puts its own `open` among a notebook's globals."""
    return name == "open" and getattr(value, "__wrapped__", None) is builtins.open


def _as_call(value: Any) -> tuple[ModuleType, str] | None:
    """A module, and the call to it that makes a value again."""
    if isinstance(value, re.Pattern):
        return re, f"compile({value.pattern!r}, {value.flags})"
    if isinstance(value, pathlib.Path):
        return pathlib, f"Path({str(value.absolute())!r})"
    return (logging, f"getLogger({value.name!r})") if isinstance(value, logging.Logger) else None


def _global_names(source: str, *, in_functions: bool = True) -> list[str]:
    def names(table: symtable.SymbolTable) -> Iterator[str]:
        for symbol in table.get_symbols():
            if symbol.is_global() and (symbol.is_referenced() or symbol.is_declared_global()):
                yield symbol.get_name()
        for child in table.get_children():
            if in_functions or child.get_type() != "function" or ".0" in child.get_identifiers():  # a comprehension
                yield from names(child)

    try:
        return sorted(set(names(symtable.symtable(source, "<saved>", "exec"))))
    except SyntaxError:
        raise CannotSave("it sets a `nonlocal` variable of the function around it, which a saved copy can't.") from None


def _submodules(name: str, module: ModuleType, source: str) -> Iterator[str]:
    """The modules that the source reaches through a package, as `import urllib.parse` lets it."""
    for node in ast.walk(ast.parse(source)):
        root, _, path = ast.unparse(node).partition(".") if isinstance(node, ast.Attribute) else ("", "", "")
        if root != name:
            continue
        found: Any = module
        for part in path.split("."):
            found = getattr(found, part, None) if isinstance(found, ModuleType) else None
        if isinstance(found, ModuleType) and found.__name__ == f"{module.__name__}.{path}":
            yield found.__name__
