"""Whether an edit to a file of tests only adds tests. It catches the usual ways to weaken one, and not every way."""

import ast
import re
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from fleetable.core.errors import shorten

MAX_COMPARED = 500_000

_WITH_BRACKETS = (
    ".js",
    ".jsx",
    ".mjs",
    ".cjs",
    ".ts",
    ".tsx",
    ".mts",
    ".go",
    ".rs",
    ".java",
    ".kt",
    ".cs",
    ".c",
    ".cpp",
)
_HOOK = re.compile(
    r"pytestmark|pytest_\w+|__test__|load_tests|run|assert\w*|fail|(async_?)?(set_?up|tear_?down)\w*", re.I
)
_IMPORT = re.compile(r"\s*(import|use)\b|.*\brequire\(|\s*[\w$]+,?\s*$")
_STRING_OR_COMMENT = re.compile(
    r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|`[^`]*`|\\.|//[^\n]*|/\*.*?\*/""", re.DOTALL
)
_SWITCH = re.compile(
    r"\.(only|skip)\b|\bf(it|describe)\(|\.Skip|#\[(ignore|should_panic)|@(Disabled|Ignore)|\b[eE]xit\("
)
_RUST_TESTS = re.compile(r"^#\[cfg\(test\)\]\s*mod \w+ \{.*?^\}", re.MULTILINE | re.DOTALL)

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


def can_compare(path: str) -> bool:
    return PurePosixPath(path).suffix in (".py", *_WITH_BRACKETS)


def rust_tests(source: str) -> str:
    """The modules of tests that a Rust file keeps beside its code."""
    return "\n".join(_RUST_TESTS.findall(source))


def weakening(path: str, before: str, after: str) -> str:
    """Say how the new text of a file of tests does more than add to the old, or nothing if it doesn't."""
    if before == after or not (before or path.endswith(".py")):
        return ""
    if max(len(before), len(after)) > MAX_COMPARED:
        return "it is too long to compare"
    if not path.endswith(".py"):
        return next(_changed_lines(before, after), "")
    try:
        old, new = (ast.parse(text.lstrip("\ufeff")).body for text in (before, after))
        return next(_changed_statements(old, new), "")
    except (SyntaxError, ValueError, RecursionError):
        return "it can't be read as Python"


def _changed_statements(old: list[ast.stmt], new: list[ast.stmt]) -> Iterator[str]:
    """Compare the bodies of a module or a class."""
    imports = {name: source for statement in old for name, source in _imports(statement)}
    taken = {*imports, *(name for statement in old for name in _names(statement))}
    added = list(new)
    for statement in old:
        if _imports(statement) or _is_text(statement):
            continue
        twin = next((other for other in added if _is_twin(statement, other)), None)
        if twin is None:
            yield f"`{_title(statement)}` was changed or removed"
            continue
        added.remove(twin)
        if isinstance(statement, ast.ClassDef) and isinstance(twin, ast.ClassDef):
            yield from _changed_statements(statement.body, twin.body)
    for statement in added:
        names = [name for name, source in _imports(statement) if imports.get(name) != source] + _names(statement)
        is_inert = _imports(statement) or _names(statement) or _is_text(statement)
        is_automatic = "autouse" in ast.dump(statement) and not isinstance(statement, ast.ClassDef)
        if not is_inert or is_automatic or any(name in taken or _HOOK.fullmatch(name) for name in names):
            yield f"the new `{_title(statement)}` could change what the other tests do"


def _is_twin(old: ast.stmt, new: ast.stmt) -> bool:
    """Whether the new statement is the old one, apart from further cases, a class's members and a test's end."""
    if not (isinstance(old, Definition) and isinstance(new, Definition)):
        return _extends(old, new) if isinstance(old, ast.Assign | ast.AnnAssign) else ast.dump(old) == ast.dump(new)
    if old.name != new.name or not _all_extend(old.decorator_list, new.decorator_list):
        return False
    if isinstance(old, ast.ClassDef) or isinstance(new, ast.ClassDef):
        return isinstance(old, ast.ClassDef) and isinstance(new, ast.ClassDef) and _dump(old.bases) == _dump(new.bases)
    kept, further = new.body[: len(old.body)], new.body[len(old.body) :]
    if further and not (old.name.startswith("test") and all(map(_is_plain, further))):
        return False
    return _dump([old.args, *old.body]) == _dump([new.args, *kept])


def _is_plain(statement: ast.stmt) -> bool:
    """Whether a statement at the end of a test leaves what comes before it in force."""
    takes_over = ast.Yield | ast.YieldFrom | ast.Global | ast.Nonlocal
    return not any(isinstance(node, takes_over) for node in ast.walk(statement))


def _extends(old: Any, new: Any) -> bool:
    """Whether two trees are the same, but for further entries in their outermost lists."""
    if type(old) is not type(new):
        return False
    if isinstance(old, ast.List | ast.Tuple | ast.Set):
        return set(_dump(old.elts)) <= set(_dump(new.elts))
    if isinstance(old, ast.AST):
        return all(_extends(value, getattr(new, field)) for field, value in ast.iter_fields(old))
    return _all_extend(old, new) if isinstance(old, list) else old == new


def _all_extend(old: list[Any], new: list[Any]) -> bool:
    return len(old) == len(new) and all(map(_extends, old, new))


def _dump(nodes: Iterable[ast.AST]) -> list[str]:
    return [ast.dump(node) for node in nodes]


def _imports(statement: ast.stmt) -> list[tuple[str, str]]:
    """The names that an import binds, each with where it comes from."""
    if not isinstance(statement, ast.Import | ast.ImportFrom):
        return []
    module = statement.module if isinstance(statement, ast.ImportFrom) else ""
    return [(alias.asname or alias.name, f"{module} {alias.name}") for alias in statement.names]


def _names(statement: ast.stmt) -> list[str]:
    """The names that a definition or a plain assignment binds."""
    if isinstance(statement, Definition):
        return [statement.name]
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        names = [target.id for target in targets if isinstance(target, ast.Name)]
        return names if len(names) == len(targets) else []
    return []


def _is_text(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Pass) or (
        isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    )


def _title(statement: ast.stmt) -> str:
    return statement.name if isinstance(statement, Definition) else shorten(ast.unparse(statement).split("\n")[0], 80)


class _Line(NamedTuple):
    text: str
    code: str
    """The line without its strings."""
    depth: int
    """The number of brackets that are open at its start."""


def _changed_lines(before: str, after: str) -> Iterator[str]:
    """Every old line but an import must stay, in its order and at its depth, so that nothing is wrapped around it."""
    old, new = _lines(before), _lines(after)
    remaining = iter(new)
    for line in old:
        if _IMPORT.match(line.text):
            continue
        added = []
        for other in remaining:
            if (other.text, other.depth) == (line.text, line.depth):
                break
            added.append(other.code)
        else:
            yield f"the line `{shorten(line.text, 80)}` was changed, moved or removed"
        if _leaves_early(" ".join(added)):
            yield f"a `return` now comes before `{shorten(line.text, 80)}`"
    if _switches(new) + after.count("go:build") > _switches(old) + before.count("go:build"):
        yield "it skips tests, or runs only some"


def _lines(source: str) -> list[_Line]:
    """The lines that are left once comments are gone."""

    def blank(found: re.Match[str]) -> str:
        return "\n" * found[0].count("\n")

    texts = _STRING_OR_COMMENT.sub(lambda found: blank(found) if found[0][0] == "/" else found[0], source)
    codes = _STRING_OR_COMMENT.sub(blank, source)
    lines = []
    depth = 0
    for text, code in zip(texts.split("\n"), codes.split("\n"), strict=True):
        if text.strip():
            lines.append(_Line(text.strip().rstrip(","), code, depth))
        depth += sum(map(code.count, "({[")) - sum(map(code.count, ")}]"))
    return lines


def _switches(lines: list[_Line]) -> int:
    return sum(len(_SWITCH.findall(line.code)) for line in lines)


def _leaves_early(code: str) -> bool:
    """Whether it returns from code that was there before: it holds a `return`, but opens no function."""
    return bool(re.search(r"\breturn\b", code)) and not re.search(r"\b(function|func|fn|void|fun)\b|=>|->", code)
