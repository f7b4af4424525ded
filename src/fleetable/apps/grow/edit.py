"""An optimiser's edit: top-level definitions that replace or join a harness's own, within a scope."""

import ast
import warnings
from collections.abc import Collection, Iterable
from itertools import pairwise
from typing import NamedTuple

from fleetable.fleets.harness.fleet import ENTRY, MAX_SOURCE

MAX_CHANGED = 10
MAX_DEPTH = 100
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_GOES_BEFORE = {
    "docstring": ("import", "constant", "definition", "other"),
    "import": ("constant", "definition", "other"),
    "constant": ("definition",),
}


class Rejected(Exception):
    """A candidate is no good. The text completes "Rejected: …"."""


class Statement(NamedTuple):
    """A top-level statement, with the comments above it."""

    kind: str
    names: tuple[str, ...]
    node: ast.stmt
    text: str

    @property
    def uses(self) -> set[str]:
        return {node.id for node in ast.walk(self.node) if isinstance(node, ast.Name)} - set(self.names)


def apply_edit(source: str, edit: str, entered: Collection[str]) -> tuple[str, list[str]]:
    """The new source, and the names that changed. `entered` are the functions that the traces passed through."""
    old, given = _statements(source), _statements(edit)
    known = {ast.dump(statement.node) for statement in old}
    fresh = [statement for statement in given if ast.dump(statement.node) not in known]
    _check_scope(old, fresh, editable(source, entered))
    new = list(old)
    for statement in fresh:
        _put(new, statement)
    # What the edit left without a caller goes, so that the harness stays readable.
    unused = (_reachable(old, [ENTRY]) | _names(fresh)) - _reachable(new, [ENTRY])
    new = [
        statement
        for statement in new
        if not (statement.kind in ("definition", "constant") and set(statement.names) <= unused)
    ]
    changed = sorted(_names(statement for statement in fresh if statement.kind != "import" and statement in new))
    if not changed:
        raise Rejected(f"it changes nothing that `{ENTRY}` uses.")
    if not any(isinstance(statement.node, ast.FunctionDef) and statement.names == (ENTRY,) for statement in new):
        raise Rejected(f"`{ENTRY}` must stay a plain function.")
    merged = _join(new)
    _statements(merged)
    return merged, changed


def editable(source: str, entered: Collection[str]) -> list[str]:
    """The names that an edit may change: what the traces passed through, and the constants that it reads."""
    statements = _statements(source)
    passed = [
        statement
        for statement in statements
        if statement.kind == "definition" and not _functions(statement).isdisjoint(entered)
    ]
    constants = [statement for statement in statements if statement.kind == "constant"]
    if not passed:  # it failed as it loaded
        return sorted(_names(constants) | {ENTRY})
    return sorted(_reachable([*passed, *constants], _names(passed)))


def parse(source: str) -> ast.Module:
    if len(source.encode(errors="replace")) > MAX_SOURCE:
        raise Rejected(f"it is longer than {MAX_SOURCE:,} bytes.")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
    except SyntaxError as error:
        raise Rejected(f"it is broken Python: {error.msg}, in line {error.lineno}.") from None
    except (ValueError, RecursionError, MemoryError):
        raise Rejected("it is broken Python.") from None
    level: list[ast.AST] = [tree]
    for _ in range(MAX_DEPTH):
        if not (level := [child for node in level for child in ast.iter_child_nodes(node)]):
            return tree
    raise Rejected(f"it is nested more than {MAX_DEPTH} deep.")


def _statements(source: str) -> list[Statement]:
    lines, statements, start = source.split("\n"), [], 0
    for position, node in enumerate(parse(source).body):
        if node.lineno <= start:  # `a; b` shares a line, which would be kept or dropped whole
            statements[-1] = statements[-1]._replace(text=ast.unparse(statements[-1].node))
        text = "\n".join(lines[start : node.end_lineno]).strip("\n") if node.lineno > start else ast.unparse(node)
        statements.append(Statement(*_classify(node, first=not position), node, text))
        start = node.end_lineno or start
    return statements


def _classify(node: ast.stmt, *, first: bool) -> tuple[str, tuple[str, ...]]:
    if isinstance(node, _DEFINITIONS):
        return "definition", (node.name,)
    if isinstance(node, ast.Import | ast.ImportFrom):
        return "import", tuple((alias.asname or alias.name).partition(".")[0] for alias in node.names)
    targets: list[ast.expr] = []
    if isinstance(node, ast.Assign):
        targets = node.targets
    elif isinstance(node, ast.AnnAssign):
        targets = [node.target]
    parts = [part for target in targets for part in (target.elts if isinstance(target, ast.Tuple) else [target])]
    if parts and all(isinstance(part, ast.Name) for part in parts):
        return "constant", tuple(map(ast.unparse, parts))
    is_text = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)
    return "docstring" if first and is_text else "other", ()


def _check_scope(old: list[Statement], fresh: list[Statement], allowed: Collection[str]) -> None:
    if stray := next((statement for statement in fresh if statement.kind == "other"), None):
        raise Rejected(f"line {stray.node.lineno} of the edit is no function, class, constant or import.")
    rebound = {
        name
        for statement in fresh
        for node in ast.walk(statement.node)
        if isinstance(node, ast.Global)
        for name in node.names
    }
    defined = _names(statement for statement in old if statement.kind != "import")
    if outside := sorted((_names(fresh) | rebound) & defined - set(allowed)):
        raise Rejected(f"it edits `{outside[0]}`, which is out of scope: no trace in its window passed through it.")
    if (count := sum(statement.kind == "definition" for statement in fresh)) > MAX_CHANGED:
        raise Rejected(f"it edits {count} functions, and the limit is {MAX_CHANGED}.")


def _put(statements: list[Statement], new: Statement) -> None:
    """Replace the statement that defines the same names, or else insert this one in its proper place."""
    same = [
        n
        for n, statement in enumerate(statements)
        if statement.names == new.names and statement.kind not in ("import", "other")
    ]
    if same:
        statements[same[-1]] = new
        return
    position = next(
        (n for n, statement in enumerate(statements) if statement.kind in _GOES_BEFORE.get(new.kind, ())),
        len(statements),
    )
    # Constants are computed as the file loads, so each comes after what it uses.
    users = [
        n for n, statement in enumerate(statements) if statement.kind == "constant" and statement.uses & set(new.names)
    ]
    needs = new.uses | set(new.names) if new.kind == "constant" else set()
    used = [n + 1 for n, statement in enumerate(statements) if needs & set(statement.names)]
    statements.insert(max([min([position, *users]), *used]), new)


def _join(statements: list[Statement]) -> str:
    text = statements[0].text
    for before, statement in pairwise(statements):
        if "definition" in (before.kind, statement.kind):
            text += "\n\n"
        elif before.kind != statement.kind:
            text += "\n"
        text += "\n" + statement.text
    return text + "\n"


def _names(statements: Iterable[Statement]) -> set[str]:
    return {name for statement in statements for name in statement.names}


def _functions(statement: Statement) -> set[str]:
    return {node.name for node in ast.walk(statement.node) if isinstance(node, _DEFINITIONS)}


def _reachable(statements: list[Statement], roots: Iterable[str]) -> set[str]:
    uses: dict[str, set[str]] = {}
    for statement in statements:
        for name in statement.names or ("",):
            uses.setdefault(name, set()).update(statement.uses)
    found, pending = set(), [*roots, ""]
    while pending:
        if (name := pending.pop()) in uses and name not in found:
            found.add(name)
            pending += uses[name]
    return found - {""}
