"""Finds the source of a function or class that lives in a notebook, a script or a module."""

import __future__

import ast
import inspect
import linecache
import sys
from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any, NamedTuple

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_Named = _Function | ast.ClassDef


class CannotSave(Exception):
    """Some code or value can't be written to a file. The message says which, and what to do."""


class Definition(NamedTuple):
    name: str
    """It is empty for a lambda, whose source is an expression."""
    source: str
    scope: Mapping[str, Any]
    """What the names in the source mean."""
    module: Mapping[str, Any]
    """The globals, which a closure's variables may hide in `scope`."""
    postpones_annotations: bool = False


def definition_of(value: FunctionType | type) -> Definition:
    return _of_class(value) if isinstance(value, type) else _of_function(value)


def last_binding(name: str, module: Mapping[str, Any]) -> Definition | ast.ImportFrom | None:
    """The `import` or the decorated `def` that made a global, if that was the last statement to set it.

    A decorator may turn a function into any object, and nothing in that object need lead back to the source.
    """
    for text, statement in _statements_backwards(module):
        if isinstance(statement, _Named):
            if statement.name == name:
                return Definition(name, _source(text, statement), module, module) if statement.decorator_list else None
        elif isinstance(statement, ast.ImportFrom) and not statement.level:
            for alias in statement.names:
                if name == (alias.asname or alias.name):
                    return ast.ImportFrom(statement.module, [alias], 0)
        elif any(_sets(node, name) for node in ast.walk(statement)):
            return None
    return None


def _sets(node: ast.AST, name: str) -> bool:
    return isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Store)


def _of_function(value: FunctionType) -> Definition:
    function = inspect.unwrap(value)
    code = getattr(function, "__code__", None)
    text = _text_of(function) if code else ""
    node = _node_of(code, _parse(text)) if code else None
    if node is None:
        raise _no_source(value)
    scope = ChainMap(_defaults(node, function), _closure(function), function.__globals__)
    if isinstance(node, ast.Lambda):
        if function is not value:
            raise CannotSave("a lambda was wrapped after it was made. Write it as a `def` with the decorator above it.")
        return Definition("", ast.unparse(node), scope, function.__globals__)
    if function is not value and not node.decorator_list:
        raise CannotSave(f"`{node.name}` was wrapped after it was defined. Put the decorator above its `def`.")
    if function is value and node.decorator_list and _is_hidden_by_a_wrapper(function):
        raise CannotSave(f"the decorator of `{node.name}` hides it. Have the decorator use `functools.wraps`.")
    return Definition(node.name, _source(text, node), scope, function.__globals__, _postpones(function))


def _is_hidden_by_a_wrapper(function: FunctionType) -> bool:
    wrapper = function.__globals__.get(function.__name__)
    return wrapper is not function and inspect.isfunction(wrapper) and function in _functions_in(_closure(wrapper))


def _of_class(value: type) -> Definition:
    module = vars(sys.modules[value.__module__]) if value.__module__ in sys.modules else {}
    methods = [method for method in _functions_in(vars(value)) if _is_method_of(value, method)]
    if methods:  # A notebook may have defined the class several times, and a method knows its own cell.
        module, text, line = methods[0].__globals__, _text_of(methods[0]), methods[0].__code__.co_firstlineno
        nodes = [node for node in ast.walk(_parse(text)) if isinstance(node, ast.ClassDef)]
        found = [(text, node) for node in nodes if node.lineno <= line <= (node.end_lineno or 0)]
    else:
        found = [(text, node) for text, statement in _statements_backwards(module) for node in ast.walk(statement)]
    for text, node in found:
        if isinstance(node, ast.ClassDef) and node.name == value.__name__:
            bases = {base.__name__: base for base in value.__bases__}
            scope = ChainMap(*map(_closure, methods), dict(module), bases)
            return Definition(node.name, _source(text, node), scope, module, any(map(_postpones, methods)))
    raise _no_source(value)


def _is_method_of(owner: type, function: FunctionType) -> bool:
    """Whether the class's own source holds it, which is not so for a method that a decorator wrote."""
    return function.__code__.co_qualname.startswith(f"{owner.__qualname__}.")


def _functions_in(members: Mapping[str, Any]) -> list[FunctionType]:
    inner = (inspect.unwrap(member) for member in members.values() if callable(member))
    return [member for member in inner if inspect.isfunction(member)]


def _no_source(value: FunctionType | type) -> CannotSave:
    return CannotSave(
        f"the source of `{value.__name__}` can't be found. Define it in a notebook's cell or in a file, "
        "and if that file has changed, import it again."
    )


def _text_of(function: FunctionType) -> str:
    """IPython keeps each cell where `linecache` finds it."""
    return "".join(linecache.getlines(function.__code__.co_filename, function.__globals__))


def _parse(text: str) -> ast.Module:
    try:
        return ast.parse(text)
    except SyntaxError:  # A notebook's history also holds the cells that failed.
        return ast.Module([], [])


def _statements_backwards(module: Mapping[str, Any]) -> Iterator[tuple[str, ast.stmt]]:
    """A module's statements, each with the text that holds it. In IPython, `_ih` lists the cells that have run."""
    texts = module.get("_ih") or ["".join(linecache.getlines(module.get("__file__") or ""))]
    for text in reversed(texts):
        yield from ((text, statement) for statement in reversed(_parse(text).body))


def _node_of(code: CodeType, tree: ast.Module) -> _Function | ast.Lambda | None:
    if code.co_name != "<lambda>":
        functions = (node for node in ast.walk(tree) if isinstance(node, _Function) and node.name == code.co_name)
        return next((node for node in functions if _first_line(node) == code.co_firstlineno), None)
    # A line may hold several lambdas. This one is the innermost whose body holds all of the code's instructions.
    lambdas = [node for node in ast.walk(tree) if isinstance(node, ast.Lambda) and node.lineno == code.co_firstlineno]
    return next((node for node in reversed(lambdas) if _holds(node.body, code)), None)


def _holds(body: ast.expr, code: CodeType) -> bool:
    start, end = (body.lineno, body.col_offset), (body.end_lineno or 0, body.end_col_offset or 0)
    places = (place for place in code.co_positions() if place[3])
    return all(start <= (line, column) and (last, after) <= end for line, last, column, after in places)  # pyright: ignore


def _first_line(node: _Named) -> int:
    return min(part.lineno for part in (node, *node.decorator_list))


def _source(text: str, node: _Named) -> str:
    """An indented definition is written anew, since taking its indentation away would change its long strings."""
    if node.col_offset:
        return ast.unparse(node)
    return "\n".join(text.split("\n")[_first_line(node) - 1 : node.end_lineno])


def _closure(function: FunctionType) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable has not been set.
            found[name] = cell.cell_contents
    return found


def _defaults(node: _Function | ast.Lambda, function: FunctionType) -> dict[str, Any]:
    """In `def f(n=limit)`, `limit` means what it did when the function was made, as in a loop."""
    given = list(zip(node.args.defaults, function.__defaults__ or (), strict=False))
    keywords = function.__kwdefaults__ or {}
    given += [
        (one, keywords.get(arg.arg))
        for arg, one in zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True)
        if one
    ]
    return {default.id: value for default, value in given if isinstance(default, ast.Name)}


def _postpones(function: FunctionType) -> bool:
    return bool(function.__code__.co_flags & __future__.annotations.compiler_flag)
