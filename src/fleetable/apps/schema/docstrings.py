"""The docstrings of attributes, which Python drops. They are read from the source, and only when asked for."""

import ast
import inspect
import sys
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise
from types import ModuleType


def attribute_text(cls: type, name: str) -> str:
    """The docstring of an attribute, from the nearest of the class and its bases that has one."""
    texts = (_attribute_texts(base).get(name) for base in cls.__mro__ if base.__module__.startswith("fleetable."))
    return next(filter(None, texts), "")


def summary(thing: object) -> str:
    """The first paragraph of an object's own docstring, on one line."""
    return _on_one_line((thing.__doc__ or "").strip().partition("\n\n")[0])


def documented_attributes(body: Sequence[ast.stmt]) -> Iterator[tuple[str, ast.stmt, str]]:
    """Give the name, the statement and the docstring of each `name = …` or `self.name = …` that has one."""
    for statement, following in pairwise(body):
        match statement:
            case ast.AnnAssign(target=target) | ast.Assign(targets=[target]):
                name = ast.unparse(target).removeprefix("self.")
            case _:
                continue
        match following:
            case ast.Expr(value=ast.Constant(value=str(text))):
                yield name, statement, _on_one_line(text)


def class_source(cls: type) -> ast.ClassDef:
    body = module_source(sys.modules[cls.__module__]).body
    return next(node for node in body if isinstance(node, ast.ClassDef) and node.name == cls.__name__)


@cache
def module_source(module: ModuleType) -> ast.Module:
    return ast.parse(inspect.getsource(module))


@cache
def _attribute_texts(cls: type) -> dict[str, str]:
    return {name: text for name, _, text in documented_attributes(class_source(cls).body)}


def _on_one_line(text: str) -> str:
    return " ".join(text.split())
