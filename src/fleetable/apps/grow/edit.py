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


class Rejected(Exception):
    """A candidate is no good. The text completes "Rejected: …"."""


class Unit(NamedTuple):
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
    old, given = _units(source), _units(edit)
    known = {ast.dump(unit.node) for unit in old}
    fresh = [unit for unit in given if ast.dump(unit.node) not in known]
    _check_scope(old, fresh, editable(source, entered))
    new = list(old)
    for unit in fresh:
        _put(new, unit)
    # What the edit left without a caller goes, so that the harness stays readable.
    unused = (_reachable(old, [ENTRY]) | _names(fresh)) - _reachable(new, [ENTRY])
    new = [unit for unit in new if not (unit.kind in ("definition", "constant") and set(unit.names) <= unused)]
    changed = sorted(_names(unit for unit in fresh if unit.kind != "import" and unit in new))
    if not changed:
        raise Rejected(f"it changes nothing that `{ENTRY}` uses.")
    if not any(isinstance(unit.node, ast.FunctionDef) and unit.names == (ENTRY,) for unit in new):
        raise Rejected(f"`{ENTRY}` must stay a plain function.")
    merged = _join(new)
    _units(merged)
    return merged, changed


def editable(source: str, entered: Collection[str]) -> list[str]:
    """What the traces passed through, and the constants that it reads."""
    units = _units(source)
    passed = [unit for unit in units if unit.kind == "definition" and not _functions(unit).isdisjoint(entered)]
    constants = [unit for unit in units if unit.kind == "constant"]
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


def _units(source: str) -> list[Unit]:
    lines, units, start = source.split("\n"), [], 0
    for position, node in enumerate(parse(source).body):
        if node.lineno <= start:  # `a; b` shares a line, which would be kept or dropped whole
            units[-1] = units[-1]._replace(text=ast.unparse(units[-1].node))
        text = "\n".join(lines[start : node.end_lineno]).strip("\n") if node.lineno > start else ast.unparse(node)
        units.append(Unit(*_classify(node, first=not position), node, text))
        start = node.end_lineno or start
    return units


def _classify(node: ast.stmt, *, first: bool) -> tuple[str, tuple[str, ...]]:
    if isinstance(node, _DEFINITIONS):
        return "definition", (node.name,)
    if isinstance(node, ast.Import | ast.ImportFrom):
        return "import", tuple((alias.asname or alias.name).partition(".")[0] for alias in node.names)
    targets = node.targets if isinstance(node, ast.Assign) else [node.target] if isinstance(node, ast.AnnAssign) else []
    parts = [part for target in targets for part in (target.elts if isinstance(target, ast.Tuple) else [target])]
    if parts and all(isinstance(part, ast.Name) for part in parts):
        return "constant", tuple(map(ast.unparse, parts))
    is_text = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)
    return "docstring" if first and is_text else "other", ()


def _check_scope(old: list[Unit], fresh: list[Unit], allowed: Collection[str]) -> None:
    if stray := next((unit for unit in fresh if unit.kind == "other"), None):
        raise Rejected(f"line {stray.node.lineno} of the edit is no function, class, constant or import.")
    rebound = {
        name for unit in fresh for node in ast.walk(unit.node) if isinstance(node, ast.Global) for name in node.names
    }
    defined = _names(unit for unit in old if unit.kind != "import")
    if outside := sorted((_names(fresh) | rebound) & defined - set(allowed)):
        raise Rejected(f"it edits `{outside[0]}`, which is out of scope: no trace in its window passed through it.")
    if (count := sum(unit.kind == "definition" for unit in fresh)) > MAX_CHANGED:
        raise Rejected(f"it edits {count} functions, and the limit is {MAX_CHANGED}.")


def _put(units: list[Unit], new: Unit) -> None:
    same = [n for n, unit in enumerate(units) if unit.names == new.names and unit.kind not in ("import", "other")]
    if same:
        units[same[-1]] = new
        return
    later = {"docstring": ("import", "constant", "definition", "other"), "import": ("constant", "definition", "other")}
    later["constant"] = ("definition",)
    position = next((n for n, unit in enumerate(units) if unit.kind in later.get(new.kind, ())), len(units))
    # Constants are computed as the file loads, so each comes after what it uses.
    users = [n for n, unit in enumerate(units) if unit.kind == "constant" and unit.uses & set(new.names)]
    needs = new.uses | set(new.names) if new.kind == "constant" else set()
    used = [n + 1 for n, unit in enumerate(units) if needs & set(unit.names)]
    units.insert(max([min([position, *users]), *used]), new)


def _join(units: list[Unit]) -> str:
    text = units[0].text
    for before, unit in pairwise(units):
        text += "\n" * (3 if "definition" in (before.kind, unit.kind) else 1 + (before.kind != unit.kind)) + unit.text
    return text + "\n"


def _names(units: Iterable[Unit]) -> set[str]:
    return {name for unit in units for name in unit.names}


def _functions(unit: Unit) -> set[str]:
    return {node.name for node in ast.walk(unit.node) if isinstance(node, _DEFINITIONS)}


def _reachable(units: list[Unit], roots: Iterable[str]) -> set[str]:
    uses: dict[str, set[str]] = {}
    for unit in units:
        for name in unit.names or ("",):
            uses.setdefault(name, set()).update(unit.uses)
    found, pending = set(), [*roots, ""]
    while pending:
        if (name := pending.pop()) in uses and name not in found:
            found.add(name)
            pending += uses[name]
    return found - {""}
